#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "server/access/group_rules.h"
#include "server/resources/manager.h"

namespace rdmad::endpoints {

// Keeps one address vector filled with what its owner sees of a group. Safe from any thread.
class Follower {
 public:
  Follower(resources::Manager& manager, directory::Directory& directory,
           const access::GroupRules& rules, uint64_t vector, access::Principal who,
           std::string group, std::shared_ptr<void> group_hold)
      : manager_(manager),
        directory_(directory),
        rules_(rules),
        vector_(vector),
        who_(std::move(who)),
        group_(std::move(group)),
        group_hold_(std::move(group_hold)) {}

  // Once. It has the directory's refusal or OK, when the vector has been given the first members.
  std::future<absl::Status> filled() { return first_.get_future(); }
  absl::StatusOr<directory::Viewer> viewer() const { return rules_.Admit(who_, group_, false); }

  // Starts to follow, or acts on a change of the group's rule. If its owner may not watch the
  // group, the vector is emptied and its queue pairs are stopped.
  void ApplyRules();

 private:
  void OnUpdate(const std::shared_ptr<const directory::Update>& update);

  resources::Manager& manager_;
  directory::Directory& directory_;
  const access::GroupRules& rules_;
  const uint64_t vector_;
  const access::Principal who_;
  const std::string group_;
  const std::shared_ptr<void> group_hold_;
  std::promise<absl::Status> first_;
  std::once_flag first_set_;
  std::mutex mutex_;
  std::optional<access::GroupRule> rule_;  // That was last applied. Without one, its name is empty.
  std::unique_ptr<directory::Subscription> subscription_;
};

}  // namespace rdmad::endpoints
