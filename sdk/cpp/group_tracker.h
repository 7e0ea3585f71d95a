#pragma once

#include <chrono>
#include <deque>
#include <set>
#include <string>
#include <utility>

#include "rdmad/groups.h"

namespace rdmad::sdk {

// Turns the pages of any number of Watch calls into one series of events. It has no lock and no
// clock.
class GroupTracker {
 public:
  explicit GroupTracker(std::chrono::milliseconds grace) : grace_(grace) {}

  void Apply(const v1::WatchResponse& page, Deadline now);
  void Disconnect(absl::Status problem);
  // Lets lapse the members whose grace is over.
  void Expire(Deadline now);
  // When Expire will have work. Never during an outage, since they may have returned unseen.
  Deadline deadline() const;

  std::deque<GroupEvent> TakeEvents() { return std::exchange(events_, {}); }
  bool synced() const { return link_ == Link::kSynced; }

 private:
  enum class Link { kOpening, kSynced, kDisconnected };

  void Add(const v1::Member& member);
  void Remove(const std::string& name, bool lapsed);
  void EndSnapshot(uint64_t epoch, Deadline now);

  std::chrono::milliseconds grace_;
  Link link_ = Link::kOpening;
  bool in_snapshot_ = false;
  uint64_t epoch_ = 0;
  GroupWatch::Members members_;
  std::set<std::string> unlisted_;  // Those of members_ that this snapshot has not had yet.
  std::set<std::string> awaited_;   // Those of members_ that this epoch has not had yet.
  Deadline grace_end_;
  std::deque<GroupEvent> events_;
};

}  // namespace rdmad::sdk
