#include "server/rpc/node_rights.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/validation.h"

namespace rdmad::rpc {

absl::Status CheckGroupUse(const access::GroupRules& rules, const access::Principal& caller,
                           const std::string& group) {
  RDMAD_RETURN_IF_ERROR(directory::ValidateStoredGroup(group));
  if (caller.admin() || group.starts_with(directory::kSharedPrefix)) return absl::OkStatus();
  if (group.starts_with(directory::kHiddenPrefix)) return CheckOwnNode(caller, group.substr(1));
  return rules.CheckNode(caller.certificate, group);
}

absl::Status CheckOwnNode(const access::Principal& caller, const std::string& node) {
  if (caller.admin() || node == caller.certificate) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat(ToString(caller), " cannot act for node ", Quote(node),
                   "; leave --node out, or use a certificate issued under that name"));
}

absl::StatusOr<directory::Lease> NodeLeases::Grant(directory::Backend& backend,
                                                   const access::Principal& caller,
                                                   std::chrono::milliseconds period) {
  if (caller.admin()) return backend.Grant(period);
  const std::lock_guard lock(mutex_);
  auto& deadlines = deadlines_[caller.certificate];
  const directory::TimePoint now = std::chrono::steady_clock::now();
  // Only at the limit, since the store lengthens leases when this process has been frozen.
  if (deadlines.size() >= kMaxPerNode) {
    std::erase_if(deadlines, [&](const auto& lease) {
      return lease.second <= now && backend.Revoke(lease.first).ok();
    });
  }
  if (deadlines.size() >= kMaxPerNode) {
    return absl::ResourceExhaustedError(
        absl::StrCat("node ", Quote(caller.certificate), " holds ", kMaxPerNode,
                     " leases, its limit; give each daemon its own certificate, or wait for some "
                     "of them to end"));
  }
  RDMAD_ASSIGN_OR_RETURN(const directory::Lease lease, backend.Grant(period));
  deadlines[lease.id] = now + lease.period;
  return lease;
}

absl::StatusOr<directory::Lease> NodeLeases::Renew(directory::Backend& backend,
                                                   const access::Principal& caller,
                                                   uint64_t lease) {
  if (caller.admin()) return backend.Renew(lease);
  const std::lock_guard lock(mutex_);
  auto& deadlines = deadlines_[caller.certificate];
  if (!deadlines.contains(lease)) return directory::LeaseEnded();
  absl::StatusOr<directory::Lease> renewed = backend.Renew(lease);
  if (renewed.ok()) deadlines[lease] = std::chrono::steady_clock::now() + renewed->period;
  if (absl::IsNotFound(renewed.status())) deadlines.erase(lease);
  return renewed;
}

absl::Status NodeLeases::Revoke(directory::Backend& backend, const access::Principal& caller,
                                uint64_t lease) {
  if (!caller.admin()) {
    const std::lock_guard lock(mutex_);
    if (deadlines_[caller.certificate].erase(lease) == 0) return absl::OkStatus();
  }
  return backend.Revoke(lease);
}

bool NodeLeases::Holds(const access::Principal& caller, uint64_t lease) {
  const std::lock_guard lock(mutex_);
  return caller.admin() || deadlines_[caller.certificate].contains(lease);
}

void NodeLeases::RemoveForbiddenMembers(directory::Backend& backend,
                                        const access::GroupRules& rules) {
  const std::lock_guard lock(mutex_);
  const auto groups = backend.ListGroups("", SIZE_MAX);
  if (!groups.ok()) return;
  for (const directory::GroupSummary& group : *groups) {
    const auto rule = rules.Find(group.name);
    if (rule == nullptr || rule->nodes == access::GroupRule().nodes) continue;
    std::map<std::string, std::vector<directory::Member>> by_node;
    const auto members = backend.ListMembers(group.name, "", SIZE_MAX);
    if (!members.ok()) continue;
    for (const directory::Member& member : *members) by_node[member.node].push_back(member);
    for (const auto& [node, its_members] : by_node) {
      if (rules.CheckNode(node, group.name).ok() || !deadlines_.contains(node)) continue;
      for (const auto& [lease, deadline] : deadlines_.at(node))
        backend.Leave(lease, group.name, its_members).IgnoreError();
    }
  }
}

}  // namespace rdmad::rpc
