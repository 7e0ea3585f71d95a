#include "server/directory/etcd/feed.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/directory/etcd/mirror.h"
#include "server/directory/etcd/session.h"
#include "server/directory/etcd/transactions.h"
#include "server/directory/validation.h"

namespace rdmad::etcd {
namespace {

using directory::Update;
using RangeResult = absl::StatusOr<wire::RangeResponse>;

constexpr size_t kMaxPagesInFlight = 8;
// Long, since a feed that breaks under load comes back to ask for everything again.
constexpr Patience kSnapshotPage{std::chrono::seconds(20), {}};

bool IsCompacted(const absl::Status& status) {
  return absl::StrContains(status.message(), "compacted");
}

// A group is watched first and listed second, and the events that the list covers are dropped. A
// watch that started in the past would wait for etcd's next catch-up, and could miss a delete that
// was made at a compacted revision.
class EtcdFeed final : public directory::Feed {
 public:
  EtcdFeed(Cluster& cluster, const Keys& keys, Reader& reader, History& history)
      : keys_(keys), reader_(reader), history_(history), session_(cluster) {
    session_.Post([this] {
      session_.Open([this](wire::WatchResponse& response) { Hear(response); }, [this] { Check(); });
      ReadEpoch();
    });
  }

  void Add(uint64_t watch, const std::string& group) override {
    session_.Post([this, watch, group] { Begin(watch, group); });
  }

  void Remove(uint64_t watch) override {
    session_.Post([this, watch] { End(watch); });
  }

  void Cancel() override {
    session_.Post([this] { session_.Break(absl::CancelledError("the feed was cancelled")); });
  }

  absl::StatusOr<Event> Next() override {
    while (session_.status().ok() && ready_.empty()) session_.Step();
    if (const absl::Status& status = session_.status(); !status.ok()) {
      history_.Disconnect();
      // An outage is reported by the lease's renewal, which a refusal may not touch.
      if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) {
        const std::string message(status.message());
        reader_.WarnOnce(message, "cannot watch the directory: " + message);
      }
      return status;
    }
    Event event = std::move(ready_.front());
    ready_.pop_front();
    return event;
  }

 private:
  struct Watch {
    uint64_t number = 0;  // The caller's. Listing again keeps it, and takes a new id in etcd.
    std::string group;
    std::optional<Pager> pager;  // Until the snapshot is whole.
    Mirror mirror;
    std::vector<wire::WatchResponse> early;
    int64_t revision = 0;
  };

  void ReadEpoch() {
    const History::Evidence evidence = history_.evidence();
    session_.Ask<wire::RangeResponse>(
        kRangeMethod, GetKey(keys_.Epoch()).range(), kSmallCall,
        [this, evidence](const RangeResult& epoch) {
          if (!epoch.ok()) return session_.Break(epoch.status());
          if (epoch->kvs().empty()) return CreateEpoch();
          if (evidence.written == 0 || epoch->header().revision() < evidence.revision) {
            return Start(*epoch, epoch->header().revision() < evidence.revision);
          }
          LookForWrite(*epoch, evidence, evidence.written);
        });
  }

  void CreateEpoch() {
    const wire::Operation create =
        CreateKey(keys_.Epoch(), absl::StrCat(NewIncarnation()), 0, directory::Takeover::kNever);
    session_.Ask<wire::TxnResponse>(kTxnMethod, create.txn(), kSmallCall,
                                    [this](const auto& /*created*/) { ReadEpoch(); });
  }

  // etcd's guide has a restore skip revisions and mark them as compacted, so a compaction proves
  // nothing. Then the write must still be the key's latest. A false alarm costs only a new lease.
  void LookForWrite(const wire::RangeResponse& epoch, const History::Evidence& evidence,
                    int64_t revision) {
    wire::RangeRequest request;
    request.set_key(evidence.key);
    request.set_revision(revision);
    session_.Ask<wire::RangeResponse>(
        kRangeMethod, request, kSmallCall, [=, this](const RangeResult& found) {
          if (IsCompacted(found.status()) && revision != 0) return LookForWrite(epoch, evidence, 0);
          Start(epoch, !found.ok() || found->kvs().empty() ||
                           found->kvs(0).mod_revision() != evidence.written);
        });
  }

  void Start(const wire::RangeResponse& epoch, bool rewound) {
    epoch_ = history_.Settle(epoch.header().cluster_id(), epoch.kvs(0).value(), rewound);
    for (const auto& [id, watch] : watches_) Create(id, watch.group);
  }

  void Begin(uint64_t number, const std::string& group) {
    if (const absl::Status valid = directory::ValidateStoredGroup(group); !valid.ok()) {
      ready_.push_back(
          {number, std::make_shared<const Update>(Update{.snapshot = true, .refusal = valid})});
      return;
    }
    const int64_t id = next_id_++;
    if (!ids_.try_emplace(number, id).second) return;
    watches_.emplace(id, Watch{number, group, Pager(keys_, group, ""),
                               Mirror(reader_, keys_.LeaveMarker(group))});
    if (epoch_) Create(id, group);
  }

  void Create(int64_t id, const std::string& group) {
    wire::WatchRequest request;
    wire::WatchRequest::Create& create = *request.mutable_create();
    create.set_watch_id(id);
    create.set_key(directory::IsChannel(group) ? keys_.Channel(group) : keys_.LeaveMarker(group));
    if (!directory::IsChannel(group)) create.set_range_end(keys_.GroupEnd(group));
    // No `fragment`: etcd takes quadratic time to fill each, which is over 40 s instead of 2 s when
    // a lease of 100,000 members ends. The channel takes a response of any size instead.
    session_.Write(request);
  }

  void End(uint64_t number) {
    const auto entry = ids_.extract(number);
    if (entry.empty()) return;
    watches_.erase(entry.mapped());
    if (!epoch_) return;
    wire::WatchRequest request;
    request.mutable_cancel()->set_watch_id(entry.mapped());
    session_.Write(request);
  }

  void ListAgain(int64_t id) {
    const auto found = watches_.find(id);
    if (found == watches_.end()) return;
    const uint64_t number = found->second.number;
    const std::string group = found->second.group;
    End(number);
    Begin(number, group);
  }

  void Hear(wire::WatchResponse& response) {
    const int64_t id = response.watch_id();
    const auto found = watches_.find(id);
    if (response.compact_revision() != 0) return ListAgain(id);
    // A watch that is refused comes back without its id.
    if (response.canceled() && (response.created() || found != watches_.end())) {
      return session_.Break(absl::PermissionDeniedError(
          absl::StrCat("etcd ended a watch (", Quote(response.cancel_reason()),
                       "); give this daemon's user a role with readwrite on --etcd-prefix")));
    }
    if (found == watches_.end()) return;
    if (directory::IsChannel(found->second.group)) return DeliverMessages(found->second, response);
    if (response.created()) {
      unlisted_.push_back(id);
      return RequestPages();
    }
    if (response.events().empty()) return;
    const int64_t first = response.events(0).kv().mod_revision();
    unchecked_since_ = unchecked_.empty() ? first : std::min(unchecked_since_, first);
    unchecked_.insert(id);
    if (found->second.pager) {
      found->second.early.push_back(std::move(response));
    } else {
      Deliver(found->second, response);
    }
  }

  void DeliverMessages(const Watch& watch, const wire::WatchResponse& response) {
    if (response.created()) Emit(watch, /*snapshot=*/true, {});
    for (const wire::Event& event : response.events()) {
      Update update{.message = DecodeMessage(watch.group, event.kv().value())};
      if (update.message)
        ready_.push_back({watch.number, std::make_shared<const Update>(std::move(update))});
    }
  }

  void Deliver(Watch& watch, const wire::WatchResponse& response) {
    std::vector<directory::Change> changes;
    changes.reserve(response.events_size());
    const int64_t known = watch.revision;
    for (const wire::Event& event : response.events()) {
      if (event.kv().mod_revision() <= known) continue;
      // Not the header's, which is ahead while etcd catches a watch up.
      watch.revision = event.kv().mod_revision();
      if (event.type() == wire::Event::PUT) history_.SawWrite(event.kv().key(), watch.revision);
      watch.mirror.Apply(event, changes);
    }
    if (!changes.empty()) Emit(watch, /*snapshot=*/false, std::move(changes));
  }

  void Emit(const Watch& watch, bool snapshot, std::vector<directory::Change> changes) {
    history_.SawRevision(watch.revision);
    const directory::Cursor cursor{*epoch_, static_cast<uint64_t>(watch.revision)};
    ready_.push_back({watch.number, std::make_shared<const Update>(
                                        Update{snapshot, std::move(changes), cursor})});
  }

  // Groups take turns page by page, and deltas flow meanwhile, so a large one holds back no other.
  void RequestPages() {
    for (; pages_in_flight_ < kMaxPagesInFlight && !unlisted_.empty(); unlisted_.pop_front()) {
      const int64_t id = unlisted_.front();
      const auto found = watches_.find(id);
      if (found == watches_.end() || !found->second.pager) continue;
      ++pages_in_flight_;
      session_.Ask<wire::RangeResponse>(kRangeMethod, found->second.pager->Request(), kSnapshotPage,
                                        [this, id](const RangeResult& page) {
                                          --pages_in_flight_;
                                          TakePage(id, page);
                                          RequestPages();
                                        });
    }
  }

  void TakePage(int64_t id, const RangeResult& page) {
    const auto found = watches_.find(id);
    if (found == watches_.end()) return;
    if (!page.ok()) return ListAgain(id);
    Watch& watch = found->second;
    for (const wire::KeyValue& stored : page->kvs()) {
      history_.SawWrite(stored.key(), stored.mod_revision());
      watch.mirror.Load(stored);
    }
    if (watch.pager->Advance(*page)) return unlisted_.push_back(id);

    watch.revision = watch.pager->revision();
    watch.pager.reset();
    Emit(watch, /*snapshot=*/true, watch.mirror.Snapshot());
    for (const wire::WatchResponse& response : std::exchange(watch.early, {})) {
      Deliver(watch, response);
    }
  }

  // One cheap read answers two questions. Is the member alive, now that other calls have left it?
  // And has compaction overtaken events that we have only just heard? Then a watch was lagging, and
  // if it had stopped exactly at the compacted revision, etcd skipped the deletes there in silence.
  void Check() {
    const bool shared = session_.IsShared();
    if (checks_in_flight_ > (shared ? 0 : 1) || (shared && unchecked_.empty())) return;
    wire::RangeRequest request;
    request.set_key(keys_.Epoch());
    request.set_serializable(true);
    request.set_count_only(true);
    if (!unchecked_.empty()) request.set_revision(unchecked_since_);
    ++checks_in_flight_;
    session_.Ask<wire::RangeResponse>(
        kRangeMethod, request, shared ? kSnapshotPage : kRenewal,
        [this, ids = std::exchange(unchecked_, {})](const RangeResult& result) {
          --checks_in_flight_;
          if (result.ok()) return;
          for (const int64_t id : ids) ListAgain(id);
        });
  }

  const Keys& keys_;
  Reader& reader_;
  History& history_;
  std::optional<uint64_t> epoch_;  // No watch is created before it is known.
  std::map<int64_t, Watch> watches_;
  std::map<uint64_t, int64_t> ids_;
  int64_t next_id_ = 1;  // Zero would ask etcd to choose.
  std::deque<int64_t> unlisted_;
  size_t pages_in_flight_ = 0;
  std::set<int64_t> unchecked_;  // The watches that have heard events since the last Check.
  int64_t unchecked_since_ = 0;
  int checks_in_flight_ = 0;
  std::deque<Event> ready_;
  Session session_;
};

}  // namespace

std::unique_ptr<directory::Feed> NewFeed(Cluster& cluster, const Keys& keys, Reader& reader,
                                         History& history) {
  return std::make_unique<EtcdFeed>(cluster, keys, reader, history);
}

}  // namespace rdmad::etcd
