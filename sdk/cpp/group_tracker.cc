#include "sdk/cpp/group_tracker.h"

namespace rdmad::sdk {

void GroupTracker::Apply(const v1::WatchResponse& page, Deadline now) {
  if (page.snapshot_begin()) {
    in_snapshot_ = true;
    unlisted_.clear();
    for (const auto& known : members_) unlisted_.insert(unlisted_.end(), known.first);
  }
  for (const v1::WatchResponse::Change& change : page.changes()) {
    unlisted_.erase(change.member().name());
    awaited_.erase(change.member().name());
    if (change.kind() == v1::WatchResponse::Change::KIND_JOINED) Add(change.member());
    if (change.kind() == v1::WatchResponse::Change::KIND_LEFT) {
      Remove(change.member().name(), change.lapsed());
    }
  }
  if (page.snapshot_end()) EndSnapshot(page.cursor().epoch(), now);
  if (!in_snapshot_) epoch_ = page.cursor().epoch();
}

void GroupTracker::Disconnect(absl::Status problem) {
  if (std::exchange(link_, Link::kDisconnected) == Link::kDisconnected) return;
  events_.push_back({.kind = GroupEvent::Kind::kDisconnected, .problem = std::move(problem)});
}

void GroupTracker::Expire(Deadline now) {
  if (now < deadline()) return;
  for (const std::string& name : std::exchange(awaited_, {})) Remove(name, /*lapsed=*/true);
}

Deadline GroupTracker::deadline() const {
  return synced() && !in_snapshot_ && !awaited_.empty() ? grace_end_ : kNoDeadline;
}

void GroupTracker::Add(const v1::Member& member) {
  if (const auto known = members_.find(member.name()); known != members_.end()) {
    if (known->second.SerializeAsString() == member.SerializeAsString()) return;
    // The same incarnation has only moved, as when its daemon is upgraded.
    if (known->second.address().incarnation() != member.address().incarnation())
      Remove(member.name(), /*lapsed=*/true);
  }
  members_[member.name()] = member;
  events_.push_back({.kind = GroupEvent::Kind::kJoined, .member = member});
}

void GroupTracker::Remove(const std::string& name, bool lapsed) {
  const auto known = members_.extract(name);
  if (known.empty()) return;
  events_.push_back(
      {.kind = GroupEvent::Kind::kLeft, .member = std::move(known.mapped()), .lapsed = lapsed});
}

void GroupTracker::EndSnapshot(uint64_t epoch, Deadline now) {
  in_snapshot_ = false;
  if (epoch != epoch_) {
    awaited_ = unlisted_;
    grace_end_ = now + grace_;
  }
  for (const std::string& name : std::exchange(unlisted_, {})) {
    // Whether it asked to leave was in the changes that we missed.
    if (!awaited_.contains(name)) Remove(name, /*lapsed=*/true);
  }
  if (std::exchange(link_, Link::kSynced) != Link::kSynced) {
    events_.push_back({.kind = GroupEvent::Kind::kSynced});
  }
}

}  // namespace rdmad::sdk
