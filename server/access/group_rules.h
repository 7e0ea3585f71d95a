// Who may join and watch which groups.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/config/group_rule.h"
#include "server/access/principal.h"
#include "server/directory/viewer.h"

namespace rdmad::access {

using config::CallerPattern;
using config::GroupRule;

// The first rule that matches a group decides, and in a group with none each owner is alone. Group
// names are untrusted. Copies share their rules. Safe from any thread.
class GroupRules {
 public:
  GroupRules() = default;
  GroupRules(std::string own_node, std::vector<GroupRule> rules) : own_node_(std::move(own_node)) {
    Replace(std::move(rules));
  }

  // Says whether they differ from those before.
  bool Replace(std::vector<GroupRule> rules);
  std::vector<GroupRule> Current() const {
    const std::lock_guard lock(shared_->mutex);
    return *shared_->rules;
  }
  // Grows with each change, which tells a long call when to check again.
  uint64_t version() const { return shared_->version; }

  // For this daemon's callers, who can do no more than its node may.
  // It gives what the caller then sees and reaches there.
  absl::StatusOr<directory::Viewer> Admit(const Principal& caller, const std::string& group,
                                          bool joins) const;
  // For one who only looks. Admins see every owner's members, and so do nodes.
  absl::StatusOr<directory::Viewer> AdmitObserver(const Principal& caller,
                                                  const std::string& group) const;
  // Null if there is none.
  std::shared_ptr<const GroupRule> Find(const std::string& group) const;

  // Whether that daemon may register members in the group, and watch it.
  absl::Status CheckNode(const std::string& node, const std::string& group) const;
  // Whether there is any group in which it may not.
  bool Binds(const std::string& node) const;

 private:
  using List = std::vector<GroupRule>;
  struct Shared {
    std::mutex mutex;
    std::shared_ptr<const List> rules = std::make_shared<List>();
    std::atomic<uint64_t> version = 0;
  };

  absl::Status Check(const Principal& caller, const std::string& group, const GroupRule* rule,
                     bool joins) const;
  absl::Status CheckNode(const std::string& node, const std::string& group,
                         const GroupRule* rule) const;

  std::string own_node_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace rdmad::access
