#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "server/access/group_rules.h"
#include "server/objects/addresses.h"

namespace rdmad::endpoints {

// Keeps one address table filled with what its owner sees of a group. Safe from any thread.
class Follower final : public resources::GroupSource {
 public:
  Follower(resources::Addresses& addresses, directory::Directory& directory,
           const access::GroupRules& rules, uint64_t table, access::Principal who,
           std::string group, std::shared_ptr<void> group_hold)
      : addresses_(addresses),
        directory_(directory),
        rules_(rules),
        table_(table),
        who_(std::move(who)),
        group_(std::move(group)),
        group_hold_(std::move(group_hold)) {}

  uint64_t table() const { return table_; }
  const access::Principal& who() const { return who_; }
  const std::string& group() const { return group_; }
  // Ready when the table has been given the first members, or the directory has refused them.
  const std::shared_future<void>& filled() const { return filled_; }
  // OK, or why the directory refuses the group now.
  absl::Status refusal() {
    const std::lock_guard lock(refusal_mutex_);
    return refusal_;
  }
  absl::StatusOr<directory::Viewer> viewer() const { return rules_.Admit(who_, group_, false); }

  // Starts to follow, or acts on a change of the group's rule. If its owner may not watch the
  // group, the table is emptied and its queue pairs are stopped.
  void ApplyRules();
  void Resend() override;

 private:
  void Subscribe();  // Needs `mutex_`.
  void OnUpdate(const std::shared_ptr<const directory::Update>& update);

  resources::Addresses& addresses_;
  directory::Directory& directory_;
  const access::GroupRules& rules_;
  const uint64_t table_;
  const access::Principal who_;
  const std::string group_;
  const std::shared_ptr<void> group_hold_;
  std::promise<void> first_;
  const std::shared_future<void> filled_ = first_.get_future();
  std::mutex refusal_mutex_;
  absl::Status refusal_;
  std::once_flag first_set_;
  std::mutex mutex_;
  std::optional<access::GroupRule> rule_;  // That was last applied. Without one, its name is empty.
  std::unique_ptr<directory::Subscription> subscription_;
};

}  // namespace rdmad::endpoints
