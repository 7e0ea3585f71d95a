#include "server/directory/etcd/etcd_backend.h"

#include <algorithm>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/etcd/cluster.h"
#include "server/directory/etcd/feed.h"
#include "server/directory/etcd/roster.h"
#include "server/directory/etcd/transactions.h"
#include "server/directory/validation.h"
#include "server/directory/viewer.h"

namespace rdmad::etcd {
namespace {

using directory::GroupSummary;
using directory::Lease;
using directory::Member;
using directory::Takeover;

// Groups up to this size are counted from their records, and the rest of a larger one by its keys.
constexpr int kGroupScanKeys = 1000;
constexpr std::chrono::seconds kRelayLease{6};
constexpr size_t kLeaveBatch = 1000;
constexpr size_t kSmallestPage = 100;  // Or a run of foreign keys would take a call for each.

class EtcdBackend final : public directory::Backend {
 public:
  EtcdBackend(Urls urls, std::shared_ptr<tls::WatchedFiles> tls, Keys keys)
      : cluster_(std::move(urls), std::move(tls)), keys_(std::move(keys)) {}

  // If two members both grant one, the spare lease ends by itself.
  absl::StatusOr<Lease> Grant(std::chrono::milliseconds period) override {
    RDMAD_RETURN_IF_ERROR(directory::ValidateLeasePeriod(period));
    wire::GrantRequest request;
    request.set_ttl(std::chrono::ceil<std::chrono::seconds>(period).count());
    RDMAD_ASSIGN_OR_RETURN(const auto granted,
                           cluster_.Call<wire::LeaseResponse>(kGrantMethod, request, kSmallCall));
    history_.SawLease(std::chrono::seconds(granted.ttl()));
    return Lease{static_cast<uint64_t>(granted.id()), std::chrono::seconds(granted.ttl())};
  }

  absl::StatusOr<Lease> Renew(uint64_t lease) override {
    if (history_.Trust(lease)) {
      RDMAD_ASSIGN_OR_RETURN(const auto renewed, CallOnLease(kRenewMethod, lease, kRenewal));
      if (renewed.ttl() > 0) {
        roster_.Maintain();
        return Lease{lease, std::chrono::seconds(renewed.ttl())};
      }
    }
    history_.Forget(lease);
    return directory::LeaseEnded();
  }

  absl::Status Revoke(uint64_t lease) override {
    absl::Status status = CallOnLease(kRevokeMethod, lease, kLargeCall).status();
    if (!status.ok() && !absl::IsNotFound(status)) return status;
    history_.Forget(lease);
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<absl::Status>> Join(uint64_t lease, const std::string& group,
                                                 std::span<const Member> members,
                                                 Takeover takeover) override {
    if (group != directory::kSecretGroup) RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
    if (lease == 0) return directory::LeaseEnded();  // To etcd it means for ever.
    std::vector<absl::Status> results(members.size());
    // etcd refuses a transaction that puts a key twice, so only the first of a name goes there.
    std::unordered_map<std::string_view, size_t> firsts;
    std::vector<std::pair<size_t, size_t>> repeats;
    for (size_t next = 0; next < members.size();) {
      Batch batch;
      std::vector<absl::Status*> pending;
      std::vector<std::string> keys;
      for (; next < members.size() && !batch.full(); ++next) {
        const Member& member = members[next];
        results[next] = directory::ValidateMember(member);
        results[next].Update(ValidateName("node name", member.node));
        if (!results[next].ok()) continue;
        if (const auto [first, is_new] = firsts.try_emplace(member.name, next); !is_new) {
          repeats.emplace_back(next, first->second);
          continue;
        }
        keys.push_back(keys_.Member(group, member.name));
        batch.Add(CreateKey(keys.back(), EncodeRecord(group, member), lease, takeover));
        pending.push_back(&results[next]);
      }
      if (!pending.empty()) RDMAD_RETURN_IF_ERROR(Create(group, batch, keys, pending));
    }
    for (const auto& [repeat, first] : repeats) {
      results[repeat] = results[first];
      if (takeover == Takeover::kNever || members[repeat] != members[first]) {
        results[repeat].Update(directory::NameTaken(group, members[first]));
      }
    }
    // Only a put makes etcd look at the lease.
    if (std::none_of(results.begin(), results.end(), [](const auto& each) { return each.ok(); })) {
      RDMAD_ASSIGN_OR_RETURN(const auto left, CallOnLease(kTimeToLiveMethod, lease, kSmallCall));
      if (left.ttl() < 0) return directory::LeaseEnded();
    }
    if (group == directory::kNodesGroup) roster_.AfterJoin(members, results);
    return results;
  }

  absl::Status Leave(uint64_t lease, const std::string& group,
                     std::span<const Member> members) override {
    if (!directory::ValidateStoredGroup(group).ok()) return absl::OkStatus();
    if (group == directory::kNodesGroup) RDMAD_RETURN_IF_ERROR(roster_.BeforeLeave(members));
    for (size_t done = 0; done < members.size(); done += kLeaveBatch) {
      const absl::Status status = LeaveBatch(
          lease, group, members.subspan(done, std::min(kLeaveBatch, members.size() - done)));
      if (absl::IsNotFound(status)) break;  // They have all gone with the lease.
      RDMAD_RETURN_IF_ERROR(status);
    }
    return absl::OkStatus();
  }

  absl::Status Evict(const std::string& node, uint64_t incarnation) override {
    RDMAD_ASSIGN_OR_RETURN(const auto found, Get(directory::kNodesGroup, node));
    if (found.kvs().empty()) return absl::OkStatus();
    RDMAD_ASSIGN_OR_RETURN(const Member holder, reader_.Read(found.kvs(0)));
    if (holder.address.incarnation != incarnation) return absl::OkStatus();
    return Revoke(found.kvs(0).lease());
  }

  absl::StatusOr<Member> Resolve(const std::string& group, const std::string& name) override {
    RDMAD_ASSIGN_OR_RETURN(const auto found, Get(group, name));
    if (!found.kvs().empty()) return reader_.Read(found.kvs(0));
    RDMAD_ASSIGN_OR_RETURN(const std::vector<Member> others, ListMembers(group, "", 1));
    return directory::NoSuchMember(group, name, !others.empty());
  }

  absl::StatusOr<std::vector<GroupSummary>> ListGroups(const std::string& after,
                                                       size_t limit) override {
    std::vector<GroupSummary> groups;
    std::string start = keys_.GroupEnd(after);
    while (groups.size() < limit && start < keys_.Hidden()) {
      RDMAD_ASSIGN_OR_RETURN(start, ScanGroups(start, groups));
    }
    if (groups.size() > limit) groups.resize(limit);
    return groups;
  }

  absl::StatusOr<std::vector<Member>> ListMembers(const std::string& group,
                                                  const std::string& after, size_t limit) override {
    if (!directory::ValidateStoredGroup(group).ok()) return std::vector<Member>();
    for (int tries = 0; tries < 3; ++tries) {
      absl::StatusOr<std::vector<Member>> members = ListAtOneRevision(group, after, limit);
      if (!absl::IsOutOfRange(members.status())) return members;
    }
    return absl::UnavailableError(
        "etcd compacts its history faster than the group can be read; have it keep some minutes");
  }

  absl::StatusOr<std::vector<std::string>> ListVanished() override {
    return roster_.ListVanished();
  }

  absl::Status ForgetVanished(std::span<const std::string> nodes) override {
    return roster_.ForgetVanished(nodes);
  }

  absl::Status Relay(std::span<const directory::RelayMessage> messages) override {
    for (const auto& message : messages)
      RDMAD_RETURN_IF_ERROR(directory::ValidateRelayMessage(message));
    const absl::Status status = PutMessages(messages, /*new_lease=*/false);
    return absl::IsNotFound(status) ? PutMessages(messages, /*new_lease=*/true) : status;
  }

  bool MayHoldStaleMembers() override { return history_.InDoubt(); }

  std::unique_ptr<directory::Feed> OpenFeed() override {
    return NewFeed(cluster_, keys_, reader_, history_);
  }

 private:
  absl::StatusOr<wire::LeaseResponse> CallOnLease(const char* method, uint64_t lease,
                                                  Patience patience) {
    wire::LeaseRequest request;
    request.set_id(lease);
    return cluster_.Call<wire::LeaseResponse>(method, request, patience);
  }

  // A short lease clears the keys away. The messages of a few seconds share one.
  absl::Status PutMessages(std::span<const directory::RelayMessage> messages, bool new_lease) {
    std::unique_lock lock(relay_mutex_);
    if (const auto now = std::chrono::steady_clock::now(); new_lease || now >= relay_lease_stale_) {
      RDMAD_ASSIGN_OR_RETURN(const Lease granted, Grant(kRelayLease));
      relay_lease_ = granted.id;
      relay_lease_stale_ = now + kRelayLease / 2;
    }
    const uint64_t lease = relay_lease_;
    lock.unlock();
    while (!messages.empty()) {
      Batch batch;
      std::unordered_set<std::string_view> channels;  // A transaction cannot put a key twice.
      for (; !messages.empty() && !batch.full() && channels.insert(messages.front().channel).second;
           messages = messages.subspan(1)) {
        batch.Add(PutKey(keys_.Channel(messages.front().channel), EncodeMessage(messages.front()),
                         lease));
      }
      RDMAD_RETURN_IF_ERROR(
          cluster_.Call<wire::TxnResponse>(kTxnMethod, batch.Pack(), kLargeCall).status());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<wire::RangeResponse> Range(const wire::RangeRequest& request) {
    return cluster_.Call<wire::RangeResponse>(
        kRangeMethod, request, request.range_end().empty() ? kSmallCall : kLargeCall);
  }

  absl::StatusOr<wire::RangeResponse> Get(const std::string& group, const std::string& name) {
    if (!directory::ValidateStoredGroup(group).ok() || !directory::ValidateKey(name).ok()) {
      return wire::RangeResponse();
    }
    return Range(GetKey(keys_.Member(group, name)).range());
  }

  absl::Status Create(const std::string& group, Batch& batch, const std::vector<std::string>& keys,
                      const std::vector<absl::Status*>& results) {
    // A second copy that was held up could bring a member back after its Leave.
    RDMAD_ASSIGN_OR_RETURN(const auto response,
                           cluster_.Call<wire::TxnResponse>(kTxnMethod, batch.Pack(), kAtMostOnce));
    RDMAD_ASSIGN_OR_RETURN(const auto outcomes, batch.Unpack(response));
    for (size_t i = 0; i < outcomes.size(); ++i) {
      if (const wire::KeyValue* stored = Found(*outcomes[i])) {
        const absl::StatusOr<Member> holder = reader_.Read(*stored);
        *results[i] = holder.ok() ? directory::NameTaken(group, *holder) : holder.status();
      } else {
        history_.SawWrite(keys[i], response.header().revision());
      }
    }
    return absl::OkStatus();
  }

  // etcd cannot compare a part of a value, so the records are read first.
  absl::Status LeaveBatch(uint64_t lease, const std::string& group,
                          std::span<const Member> members) {
    Batch reads;
    std::vector<uint64_t> incarnations;
    for (const Member& member : members) {
      if (!directory::ValidateKey(member.name).ok()) continue;
      reads.Add(GetKey(keys_.Member(group, member.name)));
      incarnations.push_back(member.address.incarnation);
    }
    const Patience patience = members.size() == 1 ? kSmallCall : kLargeCall;
    RDMAD_ASSIGN_OR_RETURN(const auto response,
                           cluster_.Call<wire::TxnResponse>(kTxnMethod, reads.Pack(), patience));
    RDMAD_ASSIGN_OR_RETURN(const auto outcomes, reads.Unpack(response));

    const std::string marker = keys_.LeaveMarker(group);
    Batch writes;
    writes.Add(PutKey(marker, "", lease));
    std::unordered_set<std::string_view> leaving;
    for (size_t i = 0; i < outcomes.size(); ++i) {
      const wire::KeyValue* stored = Found(*outcomes[i]);
      if (stored == nullptr || static_cast<uint64_t>(stored->lease()) != lease) continue;
      const absl::StatusOr<Member> holder = reader_.Read(*stored);
      if (holder.ok() && holder->address.incarnation == incarnations[i] &&
          leaving.insert(stored->key()).second) {
        writes.Add(DeleteIfStill(*stored));
      }
    }
    if (leaving.empty()) return absl::OkStatus();
    // A transaction cannot delete what it puts, so each clears away the marker of the one before.
    if (const std::string last = ExchangeMarker(marker); !last.empty() && last != marker) {
      writes.Add(DeleteKey(last));
    }
    RDMAD_ASSIGN_OR_RETURN(const auto written,
                           cluster_.Call<wire::TxnResponse>(kTxnMethod, writes.Pack(), patience));
    history_.SawWrite(marker, written.header().revision());
    return absl::OkStatus();
  }

  std::string ExchangeMarker(const std::string& marker) {
    const std::lock_guard lock(mutex_);
    return std::exchange(last_marker_, marker);
  }

  // Adds the groups that begin in one page of keys, and says where the next page starts.
  absl::StatusOr<std::string> ScanGroups(const std::string& start,
                                         std::vector<GroupSummary>& groups) {
    wire::RangeRequest request;
    request.set_key(start);
    request.set_range_end(keys_.Hidden());
    request.set_limit(kGroupScanKeys);
    RDMAD_ASSIGN_OR_RETURN(const wire::RangeResponse page, Range(request));
    const size_t before = groups.size();
    for (const wire::KeyValue& stored : page.kvs()) {
      const std::string group(keys_.Split(stored.key()).first);
      if (stored.key() == keys_.LeaveMarker(group) || !reader_.Read(stored).ok()) continue;
      if (groups.size() == before || groups.back().name != group) groups.push_back({group});
      ++groups.back().members;
    }
    if (!page.more() || page.kvs().empty()) return keys_.Hidden();

    std::string rest = After(page.kvs().rbegin()->key());
    if (groups.size() == before || keys_.GroupEnd(groups.back().name) < rest) return rest;
    // The page ends within a group. Unless that had the page to itself, the next starts with it.
    const std::string cut = groups.back().name;
    if (groups.size() > before + 1) {
      groups.pop_back();
      return keys_.LeaveMarker(cut);
    }
    request.set_key(rest);
    request.set_range_end(keys_.GroupEnd(cut));
    request.set_limit(0);
    request.set_count_only(true);
    RDMAD_ASSIGN_OR_RETURN(const wire::RangeResponse counted, Range(request));
    groups.back().members += counted.count();
    return keys_.GroupEnd(cut);
  }

  absl::StatusOr<std::vector<Member>> ListAtOneRevision(const std::string& group,
                                                        const std::string& after, size_t limit) {
    std::vector<Member> members;
    Pager pager(keys_, group, after);
    for (bool more = true; more && members.size() < limit;) {
      RDMAD_ASSIGN_OR_RETURN(const wire::RangeResponse page,
                             Range(pager.Request(std::max(kSmallestPage, limit - members.size()))));
      for (const wire::KeyValue& stored : page.kvs()) {
        if (members.size() == limit) break;
        if (auto member = reader_.Read(stored); member.ok()) members.push_back(*std::move(member));
      }
      more = pager.Advance(page);
    }
    return members;
  }

  Cluster cluster_;
  const Keys keys_;
  Reader reader_{keys_};
  History history_;
  Roster roster_{cluster_, keys_};
  std::mutex mutex_;
  std::string last_marker_;
  std::mutex relay_mutex_;
  uint64_t relay_lease_ = 0;
  directory::TimePoint relay_lease_stale_;
};

}  // namespace

absl::Status Validate(const Options& options) {
  RDMAD_RETURN_IF_ERROR(ParseUrls(options.urls).status());
  return Keys::Under(options.prefix).status();
}

absl::StatusOr<std::unique_ptr<directory::Backend>> NewBackend(const Options& options) {
  RDMAD_ASSIGN_OR_RETURN(Urls urls, ParseUrls(options.urls));
  RDMAD_ASSIGN_OR_RETURN(Keys keys, Keys::Under(options.prefix));
  if (urls.https && options.tls == nullptr) {
    return absl::InvalidArgumentError(
        "--directory names etcd by https, which needs certificates; give --etcd-tls-dir "
        "a folder with ca.crt, tls.crt and tls.key");
  }
  return std::make_unique<EtcdBackend>(std::move(urls), options.tls, std::move(keys));
}

}  // namespace rdmad::etcd
