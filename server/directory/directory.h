#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/address/pairing.h"
#include "common/base/archive.h"
#include "common/config/group_rule.h"
#include "server/directory/relay.h"

namespace rdmad::directory {

// Every daemon joins this group under its node name. Clients may watch it but not join it.
using config::kNodesGroup;
inline constexpr size_t kMaxBlobBytes = 1024;
// For each daemon.
inline constexpr size_t kMaxJoinedMembers = 1'000'000;
inline constexpr size_t kMaxJoinedGroups = 10'000;
inline constexpr size_t kMaxWatchedGroups = 10'000;
// A node has vanished if its lease ended before it left kNodesGroup. A week outlasts a holiday.
inline constexpr std::chrono::days kVanishedMemory{7};
inline constexpr size_t kMaxVanished = 4096;

struct Member {
  std::string name;  // In a Directory and a Backend it is a key; see viewer.h.
  Address address;   // Its incarnation tells one holder of the name from the next.
  std::string blob;  // Opaque.
  std::string node;  // The daemon that registered it; Join fills it in.
  // Every way to reach it, `address` first; or empty if that is the only one and has no rail.
  std::vector<PortAddress> ports;
  uint64_t host = 0;    // Whose loopback its loopback addresses mean; Join fills it in.
  std::string problem;  // Why its address is withheld from this host. Never stored.
  std::string owner;    // Who joined it, as in "uid:1000" or "cert:front-1"; empty for an admin.

  void Carry(Archive& archive) { archive(name, address, blob, node, ports, host, owner); }
  friend bool operator==(const Member&, const Member&) = default;
};

// A position in a directory's history. The epoch changes when a directory starts afresh.
struct Cursor {
  uint64_t epoch = 0;
  uint64_t revision = 0;
};

struct Change {
  enum class Kind : uint8_t { kJoined, kLeft };
  Kind kind = Kind::kJoined;  // kJoined for a name that is present replaces that member.
  Member member;
  bool expired = false;  // It left without asking to, as when its lease ended.
};

struct Update {
  bool snapshot = false;  // The changes are the whole group, and replace all that came before.
  std::vector<Change> changes;
  Cursor cursor;
  absl::Status refusal;  // If set, the group may not be watched, and this is an empty snapshot.
  std::optional<RelayMessage> message;  // On a channel, in place of changes.
};

// Called for one update at a time, in order, on any thread. It must be quick, and must not call the
// directory.
using Watcher = std::function<void(const std::shared_ptr<const Update>&)>;

// Destroying it ends the watch, and waits for a call in progress but never for the network.
class Subscription {
 public:
  virtual ~Subscription() = default;
};

struct Viewer;

struct GroupSummary {
  std::string name;
  uint64_t members = 0;
};

// A daemon's view of the directory, wherever that is held. What it joins is under the daemon's one
// lease. Safe from any thread. Calls other than Subscribe may wait a few seconds for the network.
class Directory {
 public:
  virtual ~Directory() = default;

  // Create-if-absent, with one result for each member. Incarnations must not be zero.
  virtual std::vector<absl::Status> Join(const std::string& group,
                                         std::span<const Member> members) = 0;

  // Joins kNodesGroup. A dead daemon that had the name loses it, with all its members, after a few
  // seconds. ALREADY_EXISTS means that a live one has it. One thread at a time.
  virtual absl::Status ClaimNode(const Member& member) = 0;

  // Gives new addresses to a member that this daemon joined with the same name and incarnation, if
  // there is one. Watchers see it join again. If the directory is away, that happens when it
  // returns.
  virtual void Replace(const std::string& group, const Member& member) = 0;

  // Removes those of `members` that this daemon joined with the same name and incarnation. If the
  // directory is away, they go when it returns or when the lease ends.
  virtual void Leave(const std::string& group, std::span<const Member> members) = 0;

  // NOT_FOUND if there is no such member. It sees every Join that has returned, on any daemon.
  virtual absl::StatusOr<Member> Resolve(const std::string& group, const std::string& name) = 0;

  // In name order, starting after `after`. Fewer than `limit` means that there are no more.
  virtual absl::StatusOr<std::vector<GroupSummary>> ListGroups(const std::string& after,
                                                               size_t limit) = 0;
  virtual absl::StatusOr<std::vector<Member>> ListMembers(const std::string& group,
                                                          const std::string& after,
                                                          size_t limit) = 0;

  // The nodes that have vanished and not returned, in name order.
  virtual absl::StatusOr<std::vector<std::string>> ListVanished() = 0;
  // Passes over those that have not vanished.
  virtual absl::Status ForgetVanished(std::span<const std::string> nodes) = 0;

  // The first update is a snapshot, which may come before this returns. The watch outlasts outages.
  virtual std::unique_ptr<Subscription> Subscribe(const std::string& group, Watcher watcher) = 0;
  // The same, for what that viewer sees of the group.
  virtual std::unique_ptr<Subscription> SubscribeAs(const Viewer& viewer, const std::string& group,
                                                    Watcher watcher) = 0;

  // `callback` hears of each member whose name another has taken during an outage. The member stays
  // joined, and returns when the name is free. The callback must be quick, and must not call the
  // directory. Setting another waits for a call in progress.
  virtual void OnDisplaced(
      std::function<void(const std::string& group, const Member&)> callback) = 0;

  // Agrees on one secret with the directory's other daemons: theirs, or else `proposal`. `adopt`
  // gets it, and any that follows. If the directory answers, that happens before this returns.
  virtual std::unique_ptr<Subscription> ShareSecret(
      std::string proposal, std::function<void(const std::string&)> adopt) = 0;

  virtual Relay& relay() = 0;

  // Hands the lease and the members to a successor, which must have joined nothing. That leaves
  // them alone until TakeOver, which gives this node's own member, if it had been claimed.
  virtual void Carry(Archive& /*archive*/) {}
  virtual std::optional<Member> TakeOver() { return std::nullopt; }

  // OK, or why the directory cannot be used now.
  virtual absl::Status health() const = 0;

  // What Join puts in Member::node.
  virtual std::string node() const { return {}; }
};

}  // namespace rdmad::directory
