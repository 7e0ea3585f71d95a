// Numbers and times as they are typed on a command line.
#pragma once

#include <string>

#include "common/base/numbers.h"

namespace rdmad::cli {

// "2.5", or a time with its unit, such as "500ms". From 0 to a year.
absl::StatusOr<double> ParseSeconds(const std::string& text);

}  // namespace rdmad::cli
