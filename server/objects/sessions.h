#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/base/archive.h"

namespace rdmad::resources {

// An owner is a session, or one of these two, which last as long as the daemon. Ids never recur.
using OwnerId = uint64_t;
inline constexpr OwnerId kOperator = 1;
inline constexpr OwnerId kDaemon = 2;

struct Session {
  OwnerId owner = 0;
  std::string token;

  void Carry(Archive& archive) { archive(owner, token); }
};

// Maps secret tokens to owners. Safe from any thread.
class Sessions {
 public:
  Session Add();
  // For a predecessor's.
  void Inherit(const Session& session);
  // Only the next id: an object may remember a holder that has gone.
  void Carry(Archive& archive);
  void Remove(const Session& session);
  absl::StatusOr<OwnerId> Find(const std::string& token) const;
  size_t size() const;

 private:
  mutable std::mutex mutex_;
  absl::flat_hash_map<std::string, OwnerId> owners_;
  OwnerId next_owner_ = kDaemon + 1;
};

}  // namespace rdmad::resources
