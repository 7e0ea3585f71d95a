// Which nodes are there, and which should be. Safe from any thread.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/directory/directory.h"

namespace rdmad::directory {

struct AbsentNode {
  std::string node;
  const char* kind;    // "vanished" or "missing".
  const char* reason;  // It reads on from the node's name.
  const char* remedy;
};

struct Census {
  std::vector<Member> present;  // In name order.
  std::vector<AbsentNode> absent;
};

// All of kNodesGroup, in name order.
absl::StatusOr<std::vector<Member>> ListNodes(Directory& directory);

// `expected` is untrusted. Nodes are usually named after their hosts, so a name that no node has
// also means one that differs only in letter case, or in having a domain.
absl::StatusOr<Census> TakeCensus(Directory& directory, const std::set<std::string>& expected);

// Forgets those vanished nodes, or all if there are no names, and returns them. If one has not
// vanished it forgets none.
absl::StatusOr<std::vector<std::string>> ForgetNodes(Directory& directory,
                                                     const std::set<std::string>& names);

}  // namespace rdmad::directory
