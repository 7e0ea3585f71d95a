// Who is in a group, as calls and as events, and a place in one for a program's own queue pair.
// All of it works with local and remote clients.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/address/address.h"
#include "rdmad/client.h"

namespace rdmad {

// These three are safe from any thread, and fail with UNAVAILABLE if the daemon dies.

// In name order. It sees every join that has returned.
absl::StatusOr<std::vector<v1::Member>> ListMembers(const Client& client, std::string_view group,
                                                    Deadline deadline = After(kCallTimeout));
// `path` is "GROUP/NAME". NOT_FOUND if there is no such member.
absl::StatusOr<v1::Member> ResolveMember(const Client& client, std::string_view path,
                                         Deadline deadline = After(kCallTimeout));
// Waits until the group has at least `count` members, and gives them in name order.
absl::StatusOr<std::vector<v1::Member>> WaitForMembers(const Client& client, std::string_view group,
                                                       size_t count,
                                                       Deadline deadline = kNoDeadline);

struct GroupEvent {
  enum class Kind {
    kJoined,
    kLeft,          // A restart is kLeft and then kJoined.
    kSynced,        // members() is now the whole group. It comes again after each kDisconnected.
    kDisconnected,  // The daemon is away. The members stay, and the watch resumes by itself.
  };
  Kind kind = Kind::kSynced;
  v1::Member member;     // With kJoined and kLeft.
  bool lapsed = false;   // With kLeft: it is not known to have asked to, and may be alive.
  absl::Status problem;  // With kDisconnected.
};

struct WatchOptions {
  // A directory that has started afresh is empty until its members return. Those that it lacks are
  // kept for this long, and then lapse. The default is the daemons' default --lease.
  std::chrono::milliseconds grace = std::chrono::seconds(10);
};

// Follows one group on a thread of its own, across restarts of the daemon.
//
// One thread at a time, except for Interrupt() and descriptor(). If the caller stops reading, so
// does the watch; one that falls far behind is told only the difference from what it knew.
class GroupWatch {
 public:
  using Members = std::map<std::string, v1::Member, std::less<>>;

  // It does not wait. The first events are kJoined for each present member, and then kSynced.
  static absl::StatusOr<std::unique_ptr<GroupWatch>> Open(const Client& client,
                                                          std::string_view group,
                                                          const WatchOptions& options = {});

  GroupWatch(const GroupWatch&) = delete;
  GroupWatch& operator=(const GroupWatch&) = delete;
  // It waits for an attempt to reconnect, if one is under way.
  ~GroupWatch();

  // DEADLINE_EXCEEDED and CANCELLED lose nothing. Any other error, such as PERMISSION_DENIED, has
  // ended the watch, and is given again.
  absl::StatusOr<GroupEvent> Next(Deadline deadline = kNoDeadline);

  // As of the last event that Next returned.
  const Members& members() const { return members_; }

  // For epoll: readable while Next has an event or the final error. Never read it.
  int descriptor() const;

  // Ends the present Next or the next with CANCELLED. Safe from any thread and from a signal
  // handler.
  void Interrupt() noexcept;

 private:
  class Follower;

  GroupWatch();

  std::unique_ptr<Follower> follower_;
  Members members_;
};

// Direct mode: a name in a group for a queue pair that the program owns. When the daemon restarts,
// a thread of its own joins again, with the same incarnation, since the queue pair has survived.
// If another has taken the name by then, it joins when the name is free.
//
// Safe from any thread.
class Membership {
 public:
  // `path` is "GROUP/NAME", and `address` needs a QPN. The client needs a session. ALREADY_EXISTS
  // if the name is taken.
  static absl::StatusOr<std::unique_ptr<Membership>> Join(const Client& client,
                                                          std::string_view path,
                                                          const Address& address,
                                                          std::string_view blob = {});
  // For a member with several ports.
  static absl::StatusOr<std::unique_ptr<Membership>> Join(const Client& client,
                                                          std::string_view group,
                                                          v1::Member member);

  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  // Leaves the group. It waits for an attempt to reconnect, if one is under way.
  ~Membership();

  // Asks the directory whether it is registered now. UNAVAILABLE while the daemon or the directory
  // is away, ALREADY_EXISTS if another has the name, and NOT_FOUND if it has lapsed.
  absl::Status CheckRegistered(Deadline deadline = After(kCallTimeout)) const;

  // As it was given, with its name and incarnation.
  const v1::Member& member() const;

 private:
  class Keeper;

  Membership();

  std::unique_ptr<Keeper> keeper_;
};

}  // namespace rdmad
