#include "server/directory/etcd/roster.h"

#include <algorithm>
#include <set>

#include "common/base/names.h"
#include "common/base/status.h"
#include "server/directory/etcd/transactions.h"

namespace rdmad::etcd {
namespace {

constexpr std::chrono::minutes kRosterRenewal{10};

wire::Operation GetKeysIn(const std::string& start, const std::string& end) {
  wire::Operation operation = GetKey(start);
  operation.mutable_range()->set_range_end(end);
  operation.mutable_range()->set_keys_only(true);
  return operation;
}

}  // namespace

void Roster::AfterJoin(std::span<const directory::Member> nodes,
                       std::span<const absl::Status> results) {
  const std::lock_guard lock(mutex_);
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (results[i].ok()) {
      ours_[nodes[i].name] = {nodes[i].address.incarnation};
    } else {
      ours_.erase(nodes[i].name);  // The key is now that of the daemon which has the name.
    }
  }
  WriteDueKeys();
}

absl::Status Roster::BeforeLeave(std::span<const directory::Member> nodes) {
  const std::lock_guard lock(mutex_);
  for (const directory::Member& node : nodes) {
    const auto found = ours_.find(node.name);
    if (found == ours_.end() || found->second.incarnation != node.address.incarnation) continue;
    ours_.erase(found);
    RDMAD_RETURN_IF_ERROR(RemoveKey(node.name));
  }
  return absl::OkStatus();
}

void Roster::Maintain() {
  // The renewal of the daemon's lease must not wait for another thread's write.
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock.owns_lock()) WriteDueKeys();
}

absl::StatusOr<std::vector<std::string>> Roster::ListVanished() {
  const std::string roster = keys_.Roster("");
  const std::string members = keys_.Member(directory::kNodesGroup, "");
  Batch reads;  // At one revision.
  reads.Add(GetKeysIn(roster, keys_.RosterEnd()));
  reads.Add(GetKeysIn(members, keys_.GroupEnd(directory::kNodesGroup)));
  RDMAD_ASSIGN_OR_RETURN(const auto response,
                         cluster_.Call<wire::TxnResponse>(kTxnMethod, reads.Pack(), kLargeCall));
  RDMAD_ASSIGN_OR_RETURN(const auto outcomes, reads.Unpack(response));
  std::set<std::string> present;
  for (const wire::KeyValue& stored : outcomes[1]->range().kvs()) present.insert(stored.key());
  std::vector<std::string> vanished;
  for (const wire::KeyValue& stored : outcomes[0]->range().kvs()) {
    if (vanished.size() == directory::kMaxVanished) break;
    // Without a lease, or a valid name, the key is not one of ours.
    if (stored.lease() == 0 || !stored.key().starts_with(roster)) continue;
    std::string node = stored.key().substr(roster.size());
    if (IsValidName(node) && !present.contains(members + node)) vanished.push_back(std::move(node));
  }
  return vanished;
}

absl::Status Roster::ForgetVanished(std::span<const std::string> nodes) {
  RDMAD_ASSIGN_OR_RETURN(const std::vector<std::string> vanished, ListVanished());
  for (const std::string& node : nodes) {
    if (std::ranges::binary_search(vanished, node)) RDMAD_RETURN_IF_ERROR(RemoveKey(node));
  }
  return absl::OkStatus();
}

void Roster::WriteDueKeys() {
  const directory::TimePoint now = std::chrono::steady_clock::now();
  for (auto& [node, entry] : ours_) {
    if (entry.renewal_due <= now && WriteKey(node).ok()) entry.renewal_due = now + kRosterRenewal;
  }
}

// It keeps a predecessor's lease, so that a daemon which crashes again and again leaves only one.
absl::Status Roster::WriteKey(const std::string& node) {
  RDMAD_ASSIGN_OR_RETURN(const wire::LeaseRequest lease, LeaseOf(node));
  if (lease.id() != 0) {
    RDMAD_ASSIGN_OR_RETURN(const auto renewed,
                           cluster_.Call<wire::LeaseResponse>(kRenewMethod, lease, kRenewal));
    if (renewed.ttl() > 0) return absl::OkStatus();
  }
  wire::GrantRequest grant;
  grant.set_ttl(std::chrono::seconds(directory::kVanishedMemory).count());
  RDMAD_ASSIGN_OR_RETURN(const auto granted,
                         cluster_.Call<wire::LeaseResponse>(kGrantMethod, grant, kRenewal));
  Batch write;
  write.Add(PutKey(keys_.Roster(node), "", granted.id()));
  return cluster_.Call<wire::TxnResponse>(kTxnMethod, write.Pack(), kRenewal).status();
}

absl::Status Roster::RemoveKey(const std::string& node) {
  RDMAD_ASSIGN_OR_RETURN(const wire::LeaseRequest lease, LeaseOf(node));
  if (lease.id() == 0) return absl::OkStatus();
  const auto revoked = cluster_.Call<wire::LeaseResponse>(kRevokeMethod, lease, kSmallCall);
  return absl::IsNotFound(revoked.status()) ? absl::OkStatus() : revoked.status();
}

absl::StatusOr<wire::LeaseRequest> Roster::LeaseOf(const std::string& node) {
  RDMAD_ASSIGN_OR_RETURN(const auto found,
                         cluster_.Call<wire::RangeResponse>(
                             kRangeMethod, GetKey(keys_.Roster(node)).range(), kRenewal));
  wire::LeaseRequest lease;
  if (!found.kvs().empty()) lease.set_id(found.kvs(0).lease());
  return lease;
}

}  // namespace rdmad::etcd
