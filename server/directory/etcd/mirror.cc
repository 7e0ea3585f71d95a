#include "server/directory/etcd/mirror.h"

namespace rdmad::etcd {

void Mirror::Load(const wire::KeyValue& stored) {
  if (absl::StatusOr<directory::Member> member = reader_.Read(stored); member.ok()) {
    members_.insert(members_.end(), *std::move(member));
  }
}

std::vector<directory::Change> Mirror::Snapshot() const {
  std::vector<directory::Change> changes;
  changes.reserve(members_.size());
  for (const directory::Member& member : members_) {
    changes.push_back({directory::Change::Kind::kJoined, member});
  }
  return changes;
}

void Mirror::Apply(const wire::Event& event, std::vector<directory::Change>& changes) {
  const wire::KeyValue& stored = event.kv();
  const bool put = event.type() == wire::Event::PUT;
  if (stored.key() == marker_ || !stored.key().starts_with(marker_)) {
    if (put) marked_ = stored.mod_revision();
    return;
  }
  const auto known = members_.find(std::string_view(stored.key()).substr(marker_.size()));
  if (put) {
    if (absl::StatusOr<directory::Member> member = reader_.Read(stored); member.ok()) {
      if (known != members_.end()) {
        if (*known == *member) return;  // It has moved to another lease.
        members_.erase(known);
      }
      members_.insert(*member);
      changes.push_back({directory::Change::Kind::kJoined, *std::move(member)});
      return;
    }
  }
  if (known == members_.end()) return;
  changes.push_back({directory::Change::Kind::kLeft, std::move(members_.extract(known).value()),
                     /*expired=*/stored.mod_revision() != marked_});
}

}  // namespace rdmad::etcd
