#pragma once

// What the parsers of this folder share: text as people paste and save it.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace rdmad {

inline constexpr std::string_view kFieldSeparators = " \t\r\n,;|\"'`";

// Drops byte-order marks, and makes line ends, no-break spaces and typographic quotes plain.
std::string Normalize(std::string_view text);

// Drops a terminal's control sequences.
std::string WithoutColours(std::string_view text);

// Whether a normalized line starts as a shell's prompt does: "$", "user@host:~$", "[root@host ~]#"
// or "PS C:\>".
bool IsPrompt(std::string_view line);

// The normalized lines of a file, blank ones included. Prompts become blank lines.
absl::StatusOr<std::vector<std::string>> SplitLines(std::string_view text);

// The non-empty runs between kFieldSeparators.
std::vector<std::string> SplitFields(const std::string& text);

// Nothing but digits of `base`.
std::optional<uint64_t> ParseDigits(std::string_view text, int base);

// Starts the message with "line N: ".
absl::Status AtLine(size_t line, const absl::Status& status);

}  // namespace rdmad
