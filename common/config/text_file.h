#pragma once

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"

namespace rdmad::config {

inline constexpr size_t kMaxFileBytes = size_t{256} << 20;  // A full vector, with long names.
// Of brackets, and of the parts of a dotted key.
inline constexpr int kMaxNesting = 16;

// The file's text without what a terminal or a web page adds, if it is within the limits that make
// it safe to parse as TOML.
absl::StatusOr<std::string> ReadText(const std::string& path);

// How an error about that line starts.
std::string Place(const std::string& path, size_t line);

}  // namespace rdmad::config
