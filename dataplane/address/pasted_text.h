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

// The normalized lines of a file, blank ones included.
absl::StatusOr<std::vector<std::string>> SplitLines(std::string_view text);

// The non-empty runs between kFieldSeparators.
std::vector<std::string> SplitFields(const std::string& text);

// Nothing but digits of `base`.
std::optional<uint64_t> ParseDigits(std::string_view text, int base);

// Starts the message with "line N: ".
absl::Status AtLine(size_t line, const absl::Status& status);

}  // namespace rdmad
