// Results go to standard output, and all else to standard error.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace rdmad::cli {

// For a write to standard output that has just failed.
absl::Status OutputError();

// A reader that has gone, as `head` does, is no error: what is written is dropped.
absl::Status Write(std::string_view bytes);

// One line on standard error, made safe for a terminal.
void Note(const std::string& text);

}  // namespace rdmad::cli
