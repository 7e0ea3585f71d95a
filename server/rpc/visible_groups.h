#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "server/directory/directory.h"
#include "server/rpc/paging.h"

namespace rdmad::rpc {

// A source for FillPage that leaves out the groups that a caller may not watch. It filters before
// the page is cut, so pages stay full and no token names a hidden group.
template <typename Source>
struct VisibleGroups {
  absl::StatusOr<std::vector<directory::GroupSummary>> ListGroups(std::string after,
                                                                  size_t limit) const {
    std::vector<directory::GroupSummary> visible;
    for (size_t batch = limit;; batch = std::max(limit, kMaxPageSize)) {
      RDMAD_ASSIGN_OR_RETURN(const auto groups, source.ListGroups(after, batch));
      for (const directory::GroupSummary& group : groups) {
        if (check(group.name).ok()) visible.push_back(group);
        if (visible.size() == limit) return visible;
      }
      if (groups.size() < batch) return visible;
      after = groups.back().name;
    }
  }

  Source& source;
  absl::FunctionRef<absl::Status(const std::string& group)> check;
};

}  // namespace rdmad::rpc
