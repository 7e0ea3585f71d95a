#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/directory/directory.h"

namespace rdmad::directory {

using TimePoint = std::chrono::steady_clock::time_point;

inline constexpr std::chrono::seconds kDefaultLeasePeriod{10};

struct Lease {
  uint64_t id = 0;                     // Never zero.
  std::chrono::milliseconds period{};  // As granted, which may be longer than was asked.
};

// What Join may do with a name that is present.
enum class Takeover : uint8_t {
  kNever,
  kIfEqual,  // Moves a member that is equal in every field to the caller's lease, unseen by
             // watchers.
  kIfOwn,    // Replaces one that is under the caller's lease.
};

// The watches of any number of groups, over one connection. Each gives a whole snapshot, then
// deltas, and another snapshot whenever it has fallen behind.
class Feed {
 public:
  struct Event {
    uint64_t watch = 0;
    std::shared_ptr<const Update> update;
  };

  virtual ~Feed() = default;

  // These three are safe from any thread and never wait for the network. The caller numbers its
  // watches, and reuses no number. Events may still come for a watch that has been removed.
  virtual void Add(uint64_t watch, const std::string& group) = 0;
  virtual void Remove(uint64_t watch) = 0;
  virtual void Cancel() = 0;

  // One thread only. Waits for an event. After an error, which Cancel causes too, the feed is dead.
  virtual absl::StatusOr<Event> Next() = 0;
};

// Where the members are kept. It neither retries nor remembers anything for its caller. Safe from
// any thread, and every call returns within a few seconds for each thousand members. A write that
// fails with UNAVAILABLE may have been applied, or may be applied later.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual absl::StatusOr<Lease> Grant(std::chrono::milliseconds period) = 0;
  // NOT_FOUND if the lease has ended.
  virtual absl::StatusOr<Lease> Renew(uint64_t lease) = 0;
  // Its members leave. OK also if it has ended already.
  virtual absl::Status Revoke(uint64_t lease) = 0;

  // Create-if-absent, with one result for each member. NOT_FOUND if the lease has ended.
  virtual absl::StatusOr<std::vector<absl::Status>> Join(uint64_t lease, const std::string& group,
                                                         std::span<const Member> members,
                                                         Takeover takeover) = 0;
  // Removes those that match in name, incarnation and lease. Only these changes are not `expired`.
  virtual absl::Status Leave(uint64_t lease, const std::string& group,
                             std::span<const Member> members) = 0;

  // Revokes the lease of that member of kNodesGroup. OK also if it has gone, or has another
  // incarnation and so stays.
  virtual absl::Status Evict(const std::string& node, uint64_t incarnation) = 0;

  // As in Directory.
  virtual absl::StatusOr<Member> Resolve(const std::string& group, const std::string& name) = 0;
  virtual absl::StatusOr<std::vector<GroupSummary>> ListGroups(const std::string& after,
                                                               size_t limit) = 0;
  virtual absl::StatusOr<std::vector<Member>> ListMembers(const std::string& group,
                                                          const std::string& after,
                                                          size_t limit) = 0;
  virtual absl::StatusOr<std::vector<std::string>> ListVanished() = 0;
  virtual absl::Status ForgetVanished(std::span<const std::string> nodes) = 0;

  // As Relay::Send, with the nodes filled in.
  virtual absl::Status Relay(std::span<const RelayMessage> messages) = 0;

  // Whether it may have been restored from a backup so lately that it holds members who have gone.
  virtual bool MayHoldStaleMembers() { return false; }

  // Does not wait for the network. The feed must not outlive the back end.
  virtual std::unique_ptr<Feed> OpenFeed() = 0;
};

}  // namespace rdmad::directory
