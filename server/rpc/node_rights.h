// What the holder of a node certificate may do in the Registry. An admin passes every check.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "server/access/group_rules.h"
#include "server/directory/backend.h"

namespace rdmad::rpc {

// For registering and for reading.
absl::Status CheckGroupUse(const access::GroupRules& rules, const access::Principal& caller,
                           const std::string& group);

absl::Status CheckOwnNode(const access::Principal& caller, const std::string& node);

// Keeps each node to its own leases. A node that asks about another's is told that it has
// ended. Safe from any thread.
class NodeLeases {
 public:
  static constexpr size_t kMaxPerNode = 64;

  absl::StatusOr<directory::Lease> Grant(directory::Backend& backend,
                                         const access::Principal& caller,
                                         std::chrono::milliseconds period);
  absl::StatusOr<directory::Lease> Renew(directory::Backend& backend,
                                         const access::Principal& caller, uint64_t lease);
  absl::Status Revoke(directory::Backend& backend, const access::Principal& caller, uint64_t lease);
  bool Holds(const access::Principal& caller, uint64_t lease);
  // `backend` must be in this process, since it is read whole.
  void RemoveForbiddenMembers(directory::Backend& backend, const access::GroupRules& rules);

  void Carry(Archive& archive) {
    const std::lock_guard lock(mutex_);
    archive(deadlines_);
  }

 private:
  std::mutex mutex_;
  // By node, then lease: when it is due to end.
  std::map<std::string, std::map<uint64_t, directory::TimePoint>> deadlines_;
};

}  // namespace rdmad::rpc
