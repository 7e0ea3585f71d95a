#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "server/directory/directory.h"
#include "server/rpc/support/paging.h"

namespace rdmad::rpc {

// A source for FillPage that leaves out the groups in which a caller sees nobody. It filters before
// the page is cut, so pages stay full and no token names a hidden group.
template <typename Source>
struct VisibleGroups {
  absl::StatusOr<std::vector<directory::GroupSummary>> ListGroups(std::string after,
                                                                  size_t limit) const {
    std::vector<directory::GroupSummary> visible;
    for (size_t batch = limit;; batch = std::max(limit, kMaxPageSize)) {
      RDMAD_ASSIGN_OR_RETURN(const auto groups, source.ListGroups(after, batch));
      for (directory::GroupSummary group : groups) {
        RDMAD_RETURN_IF_ERROR(count_visible(group));
        if (group.members != 0) visible.push_back(group);
        if (visible.size() == limit) return visible;
      }
      if (groups.size() < batch) return visible;
      after = groups.back().name;
    }
  }

  Source& source;
  // Lowers the number of members to those that the caller sees.
  absl::FunctionRef<absl::Status(directory::GroupSummary&)> count_visible;
};

}  // namespace rdmad::rpc
