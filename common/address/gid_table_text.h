#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/address/gid_choice.h"

namespace rdmad {

// Reads the saved output of `show_gids` or `ibv_devinfo -v`: one table for each port, named
// "DEV:PORT", in order of appearance. Prompts and titles are passed over. A damaged row, or text
// with nothing to judge, is an error.
absl::StatusOr<std::vector<GidTable>> ParseGidTables(std::string_view text);

}  // namespace rdmad
