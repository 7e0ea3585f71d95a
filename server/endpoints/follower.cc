#include "server/endpoints/follower.h"

#include "server/rc/keyring.h"

namespace rdmad::endpoints {

void Follower::ApplyRules() {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<const access::GroupRule> rule = rules_.Find(group_);
  if (std::exchange(rule_, rule != nullptr ? *rule : access::GroupRule()) == rule_) return;
  Subscribe();
}

void Follower::Resend() {
  const std::lock_guard lock(mutex_);
  Subscribe();
}

void Follower::Subscribe() {
  // It keeps the daemon's copy of the group, which the directory may be unable to send again now.
  const auto hold =
      subscription_ != nullptr ? directory_.Subscribe(group_, [](const auto&) {}) : nullptr;
  subscription_ = nullptr;
  const absl::StatusOr<directory::Viewer> admitted = viewer();
  if (!admitted.ok()) {
    return OnUpdate(std::make_shared<directory::Update>(
        directory::Update{.snapshot = true, .refusal = admitted.status()}));
  }
  addresses_.SetGroupTags(table_, {resources::TagOf(group_ + "/" + admitted->owner),
                                   admitted->shared ? resources::TagOf(group_) : 0});
  subscription_ =
      directory_.SubscribeAs(*admitted, group_, std::bind_front(&Follower::OnUpdate, this));
}

void Follower::OnUpdate(const std::shared_ptr<const directory::Update>& update) {
  if (absl::IsPermissionDenied(update->refusal))
    addresses_.FailQueuePairs(table_, rings::Failure::kNotAllowed);
  std::vector<resources::MemberChange> changes;
  changes.reserve(update->changes.size());
  for (const auto& [kind, member, expired] : update->changes) {
    const bool joined = kind == directory::Change::Kind::kJoined;
    changes.push_back({member.name, joined ? std::optional(member.address) : std::nullopt,
                       member.ports, member.problem, expired});
  }
  addresses_.Follow(table_, {update->snapshot, std::move(changes)});
  const std::lock_guard lock(refusal_mutex_);
  refusal_ = update->refusal;
  std::call_once(first_set_, [&] { first_.set_value(); });
}

}  // namespace rdmad::endpoints
