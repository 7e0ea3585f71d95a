// A sample of a daemon's activity, laid out for people.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "rdmad/v1/monitor.pb.h"

namespace rdmad::cli {

// At most `rows` lines, of at most `columns` printable ASCII characters. Less room leaves out the
// least busy endpoints and the least important columns first.
std::vector<std::string> LayOutActivity(const v1::Activity& activity, size_t rows, size_t columns);

// Safe for a terminal, one column for each byte, and cut to `columns`.
std::string FitText(const std::string& text, size_t columns);

// Whether the line names a table's columns.
bool IsTableHeading(const std::string& line);

}  // namespace rdmad::cli
