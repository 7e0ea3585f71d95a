#include "server/directory/embedded/store.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/queued_feed.h"
#include "server/directory/validation.h"

namespace rdmad::directory {

Store::Store(Clock clock, StoreLimits limits)
    : clock_(std::move(clock)), limits_(limits), cursor_{.epoch = NewIncarnation()} {}

absl::StatusOr<Lease> Store::Grant(std::chrono::milliseconds period) {
  RDMAD_RETURN_IF_ERROR(ValidateLeasePeriod(period));
  const uint64_t id = NewIncarnation();
  const std::lock_guard lock(mutex_);
  if (leases_.size() >= limits_.leases) {
    return absl::ResourceExhaustedError(absl::StrCat("the directory serves ", limits_.leases,
                                                     " leases, its limit; move it to etcd"));
  }
  Extend(id, leases_[id] = LeaseState{.period = period});
  if (period < shortest_period_ || !timer_due_) {
    shortest_period_ = std::min(shortest_period_, period);
    timer_.RunSoon();
  }
  return Lease{id, period};
}

absl::StatusOr<Lease> Store::Renew(uint64_t lease) {
  const std::lock_guard lock(mutex_);
  const auto found = leases_.find(lease);
  if (found == leases_.end()) return LeaseEnded();
  Extend(lease, found->second);
  return Lease{lease, found->second.period};
}

absl::Status Store::Revoke(uint64_t lease) {
  const std::lock_guard lock(mutex_);
  if (leases_.contains(lease)) EndLease(lease);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<absl::Status>> Store::Join(uint64_t lease, const std::string& group,
                                                      std::span<const Member> members,
                                                      Takeover takeover) {
  if (group != kSecretGroup) RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
  const std::lock_guard lock(mutex_);
  const auto holder = leases_.find(lease);
  if (holder == leases_.end()) return LeaseEnded();

  std::vector<Change> changes;
  const auto join = [&](const Member& member) -> absl::Status {
    RDMAD_RETURN_IF_ERROR(ValidateMember(member));
    RDMAD_RETURN_IF_ERROR(ValidateName("node name", member.node));
    if (!GroupOrEmpty(group).contains(member.name)) RDMAD_RETURN_IF_ERROR(CheckRoom(group));
    const auto [found, is_new] = groups_[group].try_emplace(member.name, Record{member, lease});
    Record& record = found->second;
    if (is_new) {
      ++members_;
      changes.push_back({Change::Kind::kJoined, member});
    } else if (takeover == Takeover::kIfEqual && record.member == member) {
      Detach(group, record);
      record.lease = lease;
    } else if (takeover == Takeover::kIfOwn && record.lease == lease &&
               record.member.node == member.node) {
      if (std::exchange(record.member, member) != member)
        changes.push_back({Change::Kind::kJoined, member});
    } else {
      return NameTaken(group, record.member);
    }
    holder->second.names[group].insert(member.name);
    return absl::OkStatus();
  };
  std::vector<absl::Status> results;
  results.reserve(members.size());
  for (const Member& member : members) results.push_back(join(member));
  Commit(group, std::move(changes));
  return results;
}

absl::Status Store::Leave(uint64_t lease, const std::string& group,
                          std::span<const Member> members) {
  const std::lock_guard lock(mutex_);
  const auto records = groups_.find(group);
  if (records == groups_.end()) return absl::OkStatus();
  std::vector<Change> changes;
  for (const Member& member : members) {
    const auto found = records->second.find(member.name);
    if (found == records->second.end() || found->second.lease != lease ||
        found->second.member.address.incarnation != member.address.incarnation) {
      continue;
    }
    Detach(group, found->second);
    changes.push_back({Change::Kind::kLeft, std::move(found->second.member)});
    records->second.erase(found);
    --members_;
  }
  Commit(group, std::move(changes));
  return absl::OkStatus();
}

absl::Status Store::Evict(const std::string& node, uint64_t incarnation) {
  const std::lock_guard lock(mutex_);
  const Group& nodes = GroupOrEmpty(kNodesGroup);
  const auto found = nodes.find(node);
  if (found != nodes.end() && found->second.member.address.incarnation == incarnation) {
    EndLease(found->second.lease);
  }
  return absl::OkStatus();
}

absl::StatusOr<Member> Store::Resolve(const std::string& group, const std::string& name) {
  const std::lock_guard lock(mutex_);
  const Group& records = GroupOrEmpty(group);
  if (const auto found = records.find(name); found != records.end()) return found->second.member;
  return NoSuchMember(group, name, !records.empty());
}

absl::StatusOr<std::vector<GroupSummary>> Store::ListGroups(const std::string& after,
                                                            size_t limit) {
  const std::lock_guard lock(mutex_);
  std::vector<GroupSummary> page;
  for (auto it = groups_.upper_bound(after); it != groups_.end() && page.size() < limit; ++it) {
    if (it->first.starts_with(kHiddenPrefix)) break;  // They sort after all others.
    page.push_back({it->first, it->second.size()});
  }
  return page;
}

absl::StatusOr<std::vector<Member>> Store::ListMembers(const std::string& group,
                                                       const std::string& after, size_t limit) {
  const std::lock_guard lock(mutex_);
  const Group& records = GroupOrEmpty(group);
  std::vector<Member> page;
  for (auto it = records.upper_bound(after); it != records.end() && page.size() < limit; ++it) {
    page.push_back(it->second.member);
  }
  return page;
}

absl::StatusOr<std::vector<std::string>> Store::ListVanished() {
  const std::lock_guard lock(mutex_);
  return vanished_.List(clock_());
}

absl::Status Store::ForgetVanished(std::span<const std::string> nodes) {
  const std::lock_guard lock(mutex_);
  for (const std::string& node : nodes) vanished_.Forget(node);
  return absl::OkStatus();
}

absl::Status Store::Relay(std::span<const RelayMessage> messages) {
  for (const RelayMessage& message : messages) RDMAD_RETURN_IF_ERROR(ValidateRelayMessage(message));
  const std::lock_guard lock(mutex_);
  for (const RelayMessage& message : messages) {
    if (const auto listeners = watchers_.find(message.channel); listeners != watchers_.end())
      listeners->second.Publish(std::make_shared<const Update>(Update{.message = message}));
  }
  return absl::OkStatus();
}

std::unique_ptr<Feed> Store::OpenFeed() {
  return std::make_unique<QueuedFeed>(std::bind_front(&Store::Subscribe, this));
}

void Store::HoldLeases(bool held) {
  const std::lock_guard lock(mutex_);
  leases_held_ = held;
  for (auto& [id, lease] : leases_) Extend(id, lease);
}

void Store::Carry(Archive& archive) {
  const std::lock_guard lock(mutex_);
  archive(cursor_, groups_, members_, leases_, shortest_period_, vanished_);
  if (!archive.loading()) return;
  leases_held_ = true;
  for (const auto& [group, records] : groups_) {
    for (const auto& [name, record] : records) {
      std::set<std::string>& names = leases_[record.lease].names[group];
      names.insert(names.end(), name);
    }
  }
}

void Store::ExpireLeases() {
  const std::lock_guard lock(mutex_);
  EndDueLeases();
}

std::unique_ptr<Subscription> Store::Subscribe(const std::string& group, Watcher watcher) {
  const std::lock_guard lock(mutex_);
  Fanout& fanout = watchers_[group];
  const uint64_t id = fanout.Add(std::move(watcher));
  fanout.SendSnapshot(id, [&] {
    const Group& records = GroupOrEmpty(group);
    Update snapshot{.snapshot = true, .cursor = cursor_};
    snapshot.changes.reserve(records.size());
    for (const auto& [name, record] : records) {
      snapshot.changes.push_back({Change::Kind::kJoined, record.member});
    }
    return snapshot;
  });
  return std::make_unique<ScopedSubscription>([this, group, id] {
    const std::lock_guard lock(mutex_);
    watchers_[group].Remove(id);
    if (watchers_[group].empty()) watchers_.erase(group);
  });
}

void Store::OnTimer() {
  using std::chrono::steady_clock;
  const std::lock_guard lock(mutex_);
  steady_clock::duration nap = shortest_period_ / 4;
  // If this process was frozen, nobody could renew: that outage must not empty the directory.
  if (timer_due_ && steady_clock::now() - *timer_due_ > nap) {
    for (auto& [id, lease] : leases_) Extend(id, lease);
  }
  EndDueLeases();
  if (!leases_held_ && !deadlines_.empty())
    nap = std::min(deadlines_.begin()->first - clock_(), nap);
  timer_due_ = steady_clock::now() + nap;
  timer_.RunWithin(nap);
}

void Store::Extend(uint64_t id, LeaseState& lease) {
  deadlines_.erase({lease.deadline, id});
  lease.deadline = clock_() + lease.period;
  deadlines_.emplace(lease.deadline, id);
}

absl::Status Store::CheckRoom(const std::string& group) const {
  const auto full = [](size_t limit, const char* what) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the directory holds ", limit, " ", what, ", its limit; remove some, or move it to etcd"));
  };
  if (members_ >= limits_.members) return full(limits_.members, "members");
  if (groups_.size() >= limits_.groups && !groups_.contains(group)) {
    return full(limits_.groups, "groups");
  }
  return absl::OkStatus();
}

void Store::EndLease(uint64_t id) {
  const LeaseState lease = std::move(leases_.extract(id).mapped());
  deadlines_.erase({lease.deadline, id});
  for (const auto& [group, names] : lease.names) {
    Group& records = groups_.at(group);
    std::vector<Change> changes;
    changes.reserve(names.size());
    for (const std::string& name : names) {
      changes.push_back({Change::Kind::kLeft, std::move(records.extract(name).mapped().member),
                         /*expired=*/true});
    }
    members_ -= names.size();
    Commit(group, std::move(changes));
  }
}

void Store::EndDueLeases() {
  const TimePoint now = clock_();
  while (!leases_held_ && !deadlines_.empty() && deadlines_.begin()->first <= now) {
    EndLease(deadlines_.begin()->second);
  }
}

void Store::Detach(const std::string& group, const Record& record) {
  auto& names = leases_.at(record.lease).names;
  names[group].erase(record.member.name);
  if (names[group].empty()) names.erase(group);
}

void Store::Commit(const std::string& group, std::vector<Change> changes) {
  if (changes.empty()) return;
  ++cursor_.revision;
  if (group == kNodesGroup) vanished_.Apply(changes, clock_());
  if (groups_.at(group).empty()) groups_.erase(group);
  if (const auto fanout = watchers_.find(group); fanout != watchers_.end()) {
    fanout->second.Publish(
        std::make_shared<const Update>(Update{.changes = std::move(changes), .cursor = cursor_}));
  }
}

const Store::Group& Store::GroupOrEmpty(const std::string& group) const {
  static const Group& empty = *new Group;
  const auto found = groups_.find(group);
  return found == groups_.end() ? empty : found->second;
}

}  // namespace rdmad::directory
