#include "server/directory/group_view.h"

#include <string_view>
#include <unordered_set>
#include <utility>

namespace rdmad::directory {

std::shared_ptr<const Update> GroupView::Apply(const std::shared_ptr<const Update>& update,
                                               TimePoint now) {
  connected_ = true;
  for (const Change& change : update->changes)
    has_had_private_keys_ |= IsPrivate(change.member.name);
  if (!std::exchange(has_snapshot_, true)) {
    for (const Change& change : update->changes) {
      members_.emplace_hint(members_.end(), change.member.name, change.member);
    }
    cursor_ = update->cursor;
    return update;
  }
  std::vector<Change> news;
  if (update->snapshot) RemoveMissing(*update, now, news);
  for (const Change& change : update->changes) ApplyChange(change, news);
  cursor_ = update->cursor;
  return Delta(std::move(news));
}

std::shared_ptr<const Update> GroupView::Expire(TimePoint now) {
  if (const std::optional<TimePoint> due = deadline(); !due || now < *due) return nullptr;
  std::vector<Change> news;
  for (const std::string& name : std::exchange(unconfirmed_, {})) {
    news.push_back(
        {Change::Kind::kLeft, std::move(members_.extract(name).mapped()), /*expired=*/true});
  }
  return Delta(std::move(news));
}

std::optional<TimePoint> GroupView::deadline() const {
  if (!connected_ || unconfirmed_.empty()) return std::nullopt;
  return grace_end_;
}

Update GroupView::Snapshot() const {
  Update snapshot{.snapshot = true, .cursor = cursor_};
  snapshot.changes.reserve(members_.size());
  for (const auto& [name, member] : members_) {
    snapshot.changes.push_back({Change::Kind::kJoined, member});
  }
  return snapshot;
}

void GroupView::ApplyChange(const Change& change, std::vector<Change>& news) {
  const std::string& name = change.member.name;
  unconfirmed_.erase(name);
  if (change.kind == Change::Kind::kLeft) {
    if (members_.erase(name) != 0) news.push_back(change);
  } else if (Member& known = members_[name]; known != change.member) {
    // Those who saw the last holder may not see this one.
    if (!known.name.empty() && known.owner != change.member.owner)
      news.push_back({Change::Kind::kLeft, known, /*expired=*/true});
    known = change.member;
    news.push_back(change);
  }
}

void GroupView::RemoveMissing(const Update& snapshot, TimePoint now, std::vector<Change>& news) {
  const bool new_epoch = snapshot.cursor.epoch != cursor_.epoch;
  if (new_epoch) grace_end_ = now + grace_;
  std::unordered_set<std::string_view> present(snapshot.changes.size());
  for (const Change& change : snapshot.changes) present.insert(change.member.name);

  for (auto known = members_.begin(); known != members_.end();) {
    if (new_epoch) unconfirmed_.insert(known->first);
    if (present.contains(known->first) || unconfirmed_.contains(known->first)) {
      ++known;
    } else {
      // Whether it asked to leave was in the changes that we missed.
      news.push_back({Change::Kind::kLeft, std::move(known->second), /*expired=*/true});
      known = members_.erase(known);
    }
  }
}

std::shared_ptr<const Update> GroupView::Delta(std::vector<Change> news) const {
  if (news.empty()) return nullptr;
  return std::make_shared<const Update>(Update{.changes = std::move(news), .cursor = cursor_});
}

}  // namespace rdmad::directory
