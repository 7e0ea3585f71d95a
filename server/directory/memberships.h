#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "server/directory/directory.h"

namespace rdmad::directory {

// Records which owner, a session or the operator, joined what, so that only it can remove those
// members and they leave when it goes. Safe from any thread; no lock is held over the network.
class Memberships {
 public:
  explicit Memberships(Directory& directory) : directory_(directory) {}

  // Owner ids are never reused.
  void AddOwner(uint64_t owner);
  // All its members leave, also those of a Join that is still in progress.
  void RemoveOwner(uint64_t owner);

  // One result for each member, all of which are untrusted. Incarnations must not be zero.
  // Only `own_endpoints`, whose addresses the daemon made, may have the transport's Q_Key.
  std::vector<absl::Status> Join(uint64_t owner, const std::string& group,
                                 std::span<const Member> members, bool own_endpoints = false);

  // One result for each member. Only names and incarnations are read, and zero matches any.
  std::vector<absl::Status> Leave(uint64_t owner, const std::string& group,
                                  std::span<const Member> members);
  absl::Status Leave(uint64_t owner, const std::string& group, const std::string& name,
                     uint64_t incarnation);

 private:
  using Incarnations = absl::flat_hash_map<std::string, uint64_t>;  // By member name.
  using Groups = absl::flat_hash_map<std::string, Incarnations>;

  bool HasOwner(uint64_t owner);
  // False if the owner has gone.
  bool Record(uint64_t owner, const std::string& group, std::span<const Member> members);

  Directory& directory_;
  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, Groups> owners_;
};

// Checks the name of a group that a client wants to join, and refuses kNodesGroup.
absl::Status ValidateClientGroup(const std::string& group);

}  // namespace rdmad::directory
