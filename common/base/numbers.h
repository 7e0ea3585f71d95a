// Numbers as they are typed on a command line.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace rdmad {

// Decimal, or hexadecimal after 0x. A leading zero does not mean octal.
absl::StatusOr<uint64_t> ParseNumber(const std::string& text);

// A number of bytes, with an optional unit: k, M, G or T, alone or with iB or B, in either case.
// All are powers of 1024.
absl::StatusOr<uint64_t> ParseSize(const std::string& text);

}  // namespace rdmad
