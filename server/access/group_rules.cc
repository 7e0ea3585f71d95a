#include "server/access/group_rules.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/directory.h"

namespace rdmad::access {
namespace {

bool Matches(const std::string& glob, const std::string& name) {
  return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

bool Admits(const std::vector<CallerPattern>& patterns, const Principal& caller) {
  return caller.admin() ||
         std::any_of(patterns.begin(), patterns.end(), [&](const CallerPattern& pattern) {
           if (pattern.uid) return pattern.uid == caller.uid;
           if (pattern.certificate.empty()) return true;
           return !caller.certificate.empty() && Matches(pattern.certificate, caller.certificate);
         });
}

bool AdmitsNode(const GroupRule& rule, const std::string& node) {
  return std::ranges::any_of(rule.nodes, [&](const auto& glob) { return Matches(glob, node); });
}

absl::Status Refuse(const Principal& caller, const char* action, const std::string& group,
                    const GroupRule& rule, const std::string& node) {
  return absl::PermissionDeniedError(
      absl::StrCat(ToString(caller), " may not ", action, " group ", Quote(group), "; add ",
                   Quote(PatternOf(caller)), " to `", action, "` of the rule ", Quote(rule.name),
                   " in the config of node ", Quote(node)));
}

}  // namespace

absl::StatusOr<directory::Viewer> GroupRules::Admit(const Principal& caller,
                                                    const std::string& group, bool joins) const {
  const std::shared_ptr<const GroupRule> rule = Find(group);
  RDMAD_RETURN_IF_ERROR(Check(caller, group, rule.get(), joins));
  directory::Viewer viewer{OwnerOf(caller), rule != nullptr || group == directory::kNodesGroup};
  if (rule == nullptr) return viewer;
  viewer.admits = [rule](const std::string& owner) {
    // A certificate's name has no wildcard, so it reads as the pattern for itself.
    const CallerPattern named = config::ParseCallerPattern(owner).value_or(CallerPattern());
    return Admits(rule->join, {.uid = named.uid, .certificate = named.certificate});
  };
  return viewer;
}

absl::StatusOr<directory::Viewer> GroupRules::AdmitObserver(const Principal& caller,
                                                            const std::string& group) const {
  RDMAD_ASSIGN_OR_RETURN(directory::Viewer viewer, Admit(caller, group, /*joins=*/false));
  viewer.sees_all = caller.admin() || caller.node();
  return viewer;
}

absl::Status GroupRules::Check(const Principal& caller, const std::string& group,
                               const GroupRule* rule, bool joins) const {
  RDMAD_RETURN_IF_ERROR(CheckNode(own_node_, group, rule));
  if (caller.node()) RDMAD_RETURN_IF_ERROR(CheckNode(caller.certificate, group, rule));
  if (rule == nullptr || Admits(rule->join, caller) || (!joins && Admits(rule->watch, caller))) {
    return absl::OkStatus();
  }
  return Refuse(caller, joins ? "join" : "watch", group, *rule, own_node_);
}

absl::Status GroupRules::CheckNode(const std::string& node, const std::string& group) const {
  return CheckNode(node, group, Find(group).get());
}

absl::Status GroupRules::CheckNode(const std::string& node, const std::string& group,
                                   const GroupRule* rule) const {
  RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
  // A rule for "*" must not take the daemons out of their own cluster.
  if (rule == nullptr || group == directory::kNodesGroup || AdmitsNode(*rule, node)) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(absl::StrCat(
      "node ", Quote(node), " may not use group ", Quote(group), "; add it to `nodes` of the rule ",
      Quote(rule->name), " in the config of node ", Quote(own_node_)));
}

bool GroupRules::Binds(const std::string& node) const {
  return !std::ranges::all_of(Current(), [&](const auto& rule) { return AdmitsNode(rule, node); });
}

bool GroupRules::Replace(std::vector<GroupRule> rules) {
  const std::lock_guard lock(shared_->mutex);
  if (*shared_->rules == rules) return false;
  shared_->rules = std::make_shared<List>(std::move(rules));
  ++shared_->version;
  return true;
}

std::shared_ptr<const GroupRule> GroupRules::Find(const std::string& group) const {
  if (group.size() > kMaxNameBytes) return nullptr;  // CheckNode refuses it.
  std::unique_lock lock(shared_->mutex);
  const std::shared_ptr<const List> rules = shared_->rules;
  lock.unlock();
  const auto found = std::find_if(rules->begin(), rules->end(),
                                  [&](const GroupRule& rule) { return Matches(rule.name, group); });
  if (found == rules->end()) return nullptr;
  return {rules, &*found};
}

}  // namespace rdmad::access
