#include "server/routing/router.h"

#include <spdlog/spdlog.h>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/rc/rc_connector.h"

namespace rdmad::resources {
namespace {

using RouteKind = engine::PeerRoute::Kind;
using State = CachedHandle::State;

// An engine moves no traffic while it runs a command.
constexpr size_t kChangesPerCommand = 512;
constexpr size_t kMaxExpired = 65'536;
constexpr std::chrono::seconds kRetryWithoutRoute{1};
constexpr std::chrono::milliseconds kRefillInterval{500};

engine::PeerRoute RouteOf(const CachedHandle& cached) {
  if (cached.state == State::kReady) return {RouteKind::kDevice, cached.handle};
  if (cached.state != State::kFailed) return {};
  return {.kind = RouteKind::kUnreachable, .retry_at = cached.retry_at};
}

engine::PeerSpec SpecOf(const Entry& entry) {
  return {entry.id,        entry.address, entry.port,  entry.no_pair.ok(),
          /*moved=*/false, entry.name,    entry.hosts, entry.hidden()};
}

// That our port has only RC and the peer's only UD shows when a link is asked for.
absl::Status CheckCommonLink(const Port& port, const Address& peer) {
  if (!IsRcOnly(peer.qpn)) return absl::OkStatus();
  if (peer.qkey != kTransportQkey) {
    return absl::FailedPreconditionError(
        absl::StrCat("the port at ", ToIpString(peer.gid),
                     " is used with RC alone, and takes no datagrams; ", "use messages"));
  }
  if (port.info.has_rc && !port.info.rc_over_tcp) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(port.name(), " is used with UD alone and the port at ", ToIpString(peer.gid),
                   " with RC alone; give them a kind of link in common with --link or --device"));
}

// An entry, as yet without an id, for the best pair of the table's ports and the peer's.
Entry Paired(const AddressTable& table, const std::string& name, const Address& address,
             std::span<const PortAddress> ports) {
  Entry entry{.name = name, .address = address, .ports = {ports.begin(), ports.end()}};
  entry.port = table.ports.front()->index;
  if (ports.empty() && table.ports.size() == 1) {
    entry.no_pair = CheckCommonLink(*table.ports.front(), address);
    return entry;
  }
  const PortAddress only{address};
  const auto pairs =
      RankPairs(ForPairing(table.ports), ports.empty() ? std::span(&only, 1) : ports);
  entry.no_pair = pairs.status();
  if (!pairs.ok()) return entry;
  for (const Pairing& pair : *pairs) {
    const Port& port = *table.ports[pair.local];
    const absl::Status common = CheckCommonLink(port, pair.address);
    if (&pair == &pairs->front() || (common.ok() && entry.hosts.empty())) {
      entry.address = pair.address;
      entry.port = port.index;
      entry.no_pair = common;
    }
    if (!common.ok()) continue;
    entry.hosts.push_back(HostOf(pair.address, port));
  }
  if (entry.hosts.size() < 2 || address.qkey != kTransportQkey)
    entry.hosts = std::vector<transport::Host>();
  return entry;
}

}  // namespace

Router::Router(runtime::Threads& threads)
    : threads_(threads), cache_(threads, std::bind_front(&Router::OnHandleChanged, this)) {}

std::shared_ptr<AddressTable> Router::NewTable(std::shared_ptr<device::ProtectionDomain> domain,
                                               const Port& port, access::Charge charge,
                                               uint64_t inherited_id) {
  auto* table = new AddressTable{
      .id = inherited_id != 0 ? inherited_id : engine::MakeHandle(runtime::NextGeneration(), 0),
      .owner = charge.identity().owner,
      .domain = std::move(domain),
      .ports = {&port}};
  table->entries.SetCharge(std::move(charge));
  tables_[table->id] = table;
  return {table, [this](AddressTable* dead) {
            threads_.AssertOnControl();
            for (auto& [id, entry] : dead->entries.all()) Unroute(*dead, entry);
            tables_.erase(dead->id);
            incomplete_.erase(dead->id);
            delete dead;
          }};
}

AddressTable* Router::Find(uint64_t id) const {
  threads_.AssertOnControl();
  const auto found = tables_.find(id);
  return found != tables_.end() ? found->second : nullptr;
}

absl::StatusOr<Entry*> Router::Insert(AddressTable& table, const NewEntry& entry) {
  RDMAD_RETURN_IF_ERROR(ValidateDestination(entry.address));
  // Only the engine sends with the transport's Q_Key, and only to a message endpoint.
  const bool for_messages = entry.address.qkey == kTransportQkey && entry.address.incarnation != 0;
  if (!for_messages) RDMAD_RETURN_IF_ERROR(ValidateClientQkey(entry.address.qkey));
  if (!entry.name.empty()) RDMAD_RETURN_IF_ERROR(ValidateName("entry name", entry.name));
  if (for_messages && table.entries.WasReplaced(entry.address.incarnation)) {
    return absl::AbortedError(
        "another endpoint has taken that one's name; look the name up to reach the new one");
  }

  if (entry.flow_label != 0 && entry.name.empty()) {
    Entry labelled = Paired(table, "", entry.address, {});
    labelled.flow_label = entry.flow_label;
    return Add(table, labelled);
  }
  Entry* present = entry.name.empty() ? nullptr : table.entries.Find(entry.name);
  if (present == nullptr) present = table.entries.Find(entry.address);
  if (present == nullptr) return Add(table, Paired(table, entry.name, entry.address, {}));
  const Address& held = present->address;
  const bool same_port =
      held.gid == entry.address.gid && (!held.gid.IsZero() || held.lid == entry.address.lid);
  // A member's own word on its Q_Key beats the default that a raw address carries.
  if ((for_messages ? held.incarnation == entry.address.incarnation
                    : same_port && held.qpn == entry.address.qpn) &&
      (present->followed || held.qkey == entry.address.qkey) &&
      (entry.name.empty() || entry.name == present->name)) {
    // Only its users know where an endpoint outside the group is, and the latest knows best.
    if (for_messages && !present->followed)
      Renew(table, *present, Paired(table, "", entry.address, {}));
    return present;
  }
  return absl::AlreadyExistsError(
      absl::StrCat("the vector already has ", ToString(held),
                   present->name.empty() ? "" : " under the name " + Quote(present->name),
                   "; remove that entry first"));
}

absl::StatusOr<Entry*> Router::InsertHidden(AddressTable& table, const Address& address,
                                            const RouteOptions& options) {
  RDMAD_RETURN_IF_ERROR(ValidateDestination(address));
  RDMAD_RETURN_IF_ERROR(ValidateClientQkey(address.qkey));
  Entry entry = Paired(table, "", address, {});
  entry.handle_options = std::make_shared<RouteOptions>(options);
  return Add(table, entry);
}

void Router::Carry(Archive& archive, AddressTable& table) {
  archive(table.group_tags);
  size_t count = archive.Count(table.entries.all().size());
  for (auto& [id, entry] : table.entries.all()) archive(entry);
  for (; archive.loading() && count != 0; --count) {
    Entry entry = archive.Value(Entry());
    Entry paired = Paired(table, "", entry.address, entry.ports);
    entry.address = paired.address;
    entry.port = paired.port;
    entry.hosts = std::move(paired.hosts);
    entry.no_pair.Update(paired.no_pair);
    // Only a queue pair's own table is in an engine by now.
    const absl::Status added = table.queue_pairs_by_engine.empty()
                                   ? table.entries.Add(std::move(entry)).status()
                                   : Add(table, entry).status();
    if (!added.ok()) return archive.Fail(std::string(added.message()));
  }
  table.entries.CarryRest(archive);
  Publish(table);
}

bool Router::HoldUpdates() {
  if (!held_updates_) held_updates_.emplace();
  return std::ranges::all_of(tables_,
                             [](const auto& each) { return each.second->updates.empty(); });
}

void Router::ReleaseUpdates() {
  auto held = std::exchange(held_updates_, std::nullopt);
  if (!held) return;
  for (auto& [id, update] : *held) Follow(id, std::move(update));
}

void Router::SetSource(uint64_t id, std::shared_ptr<GroupSource> source) {
  if (AddressTable* table = Find(id)) table->source = std::move(source);
}

void Router::Follow(uint64_t id, GroupUpdate update) {
  if (held_updates_) return held_updates_->push_back({id, std::move(update)});
  AddressTable* table = Find(id);
  if (table == nullptr) return;
  table->updates.push_back(std::move(update));
  if (table->updates.size() == 1) ApplyUpdates(*table);
}

void Router::ApplyUpdates(AddressTable& table) {
  while (!table.updates.empty() && !AskEngines(table)) ApplyFirstUpdate(table, {});
}

bool Router::AskEngines(AddressTable& table) {
  if (!table.carries_messages) return false;
  std::vector<uint64_t> leaving;
  for (const MemberChange& change : table.updates.front().changes) {
    const Entry* entry = change.address ? nullptr : table.entries.Find(change.name);
    if (entry != nullptr) leaving.push_back(entry->id);
  }
  if (leaving.empty()) return false;
  // The last command to finish drops it, which brings the answer back.
  const auto answered = [this, id = table.id](Contacts* answers) {
    threads_.control.Post([this, id, owned = std::shared_ptr<Contacts>(answers)] {
      AddressTable* asker = Find(id);
      if (asker == nullptr) return;
      ApplyFirstUpdate(*asker, *owned);
      ApplyUpdates(*asker);
    });
  };
  const std::shared_ptr<Contacts> contacts(new Contacts, answered);
  for (const uint64_t peer : leaving) (*contacts)[peer];
  for (const auto& [engine, count] : table.queue_pairs_by_engine) {
    threads_.engines[engine].Post([contacts, id = table.id](engine::Loop& loop) {
      for (auto& [peer_id, contact] : *contacts) {
        const engine::Peer* peer = loop.vector(id).Find(peer_id);
        if (peer != nullptr && peer->in_touch) contact.in_touch = true;
        if (peer != nullptr && peer->heard) contact.heard = true;
      }
    });
  }
  return true;
}

void Router::ApplyFirstUpdate(AddressTable& table, const Contacts& contacts) {
  const GroupUpdate update = std::move(table.updates.front());
  table.updates.pop_front();
  if (update.snapshot) {
    absl::flat_hash_set<absl::string_view> members;
    for (const MemberChange& change : update.changes) members.insert(change.name);
    auto& all = table.entries.all();
    for (auto next = all.begin(); next != all.end();) {
      Entry& entry = (next++)->second;
      if (entry.followed && !members.contains(entry.name)) Erase(table, entry);
    }
  }
  absl::Status overflow;
  for (const MemberChange& change : update.changes) {
    if (change.address) {
      overflow.Update(Admit(table, change));
    } else if (Entry* present = table.entries.Find(change.name)) {
      Depart(table, *present, change.expired, contacts);
    }
  }
  Publish(table);
  if (overflow.ok()) {
    if (update.snapshot) incomplete_.erase(table.id);
  } else if (incomplete_.insert(table.id).second) {
    spdlog::warn("a table lacks members of group {} until there is room: {}", Quote(table.group),
                 std::string(overflow.message()));
    refill_.RunWithin(kRefillInterval);
  }
}

absl::Status Router::CheckComplete(AddressTable& table) const {
  return incomplete_.contains(table.id) ? table.entries.CheckRoom() : absl::OkStatus();
}

void Router::RefillIncomplete() {
  for (const uint64_t id : incomplete_) {
    AddressTable& table = *tables_.at(id);
    if (table.source != nullptr && table.entries.CheckRoom().ok()) table.source->Resend();
    refill_.RunWithin(kRefillInterval);
  }
}

void Router::SetGroupTags(uint64_t id, const transport::GroupTags& tags) {
  AddressTable* table = Find(id);
  if (table == nullptr) return;
  table->group_tags = tags;
  OnQueuePairsOf(*table, [tags](engine::QueuePair& queue) { queue.OnGroupChanged(tags); });
}

void Router::FailQueuePairs(uint64_t id, rings::Failure failure) {
  if (const AddressTable* table = Find(id))
    OnQueuePairsOf(*table, [failure](engine::QueuePair& queue) { queue.Fail(failure); });
}

void Router::OnQueuePairsOf(const AddressTable& table,
                            const std::function<void(engine::QueuePair&)>& action) {
  for (const auto& [engine, count] : table.queue_pairs_by_engine) {
    threads_.engines[engine].Post(
        [id = table.id, action](engine::Loop& loop) { loop.ForEachQueuePairOf(id, action); });
  }
}

absl::Status Router::Admit(AddressTable& table, const MemberChange& member) {
  Entry paired = Paired(table, member.name, *member.address, member.ports);
  // A client may have been given its address before the directory told us of it.
  if (paired.address.qkey == kTransportQkey && member.problem.empty()) {
    for (Entry* inserted : table.entries.InsertedFor(paired.address))
      if (inserted->name.empty()) Renew(table, *inserted, paired);
  }
  paired.followed = true;
  paired.withheld = !member.problem.empty();
  if (paired.withheld) paired.no_pair = absl::FailedPreconditionError(member.problem);
  if (Entry* present = table.entries.Find(member.name)) {
    if (present->address.incarnation == paired.address.incarnation &&
        present->address.qkey == paired.address.qkey) {
      Renew(table, *present, paired);
      return absl::OkStatus();
    }
    if (present->address.incarnation != paired.address.incarnation)
      Report(table, *present, PeerEvent::Kind::kRestarted);
    if (present->address.qkey == kTransportQkey) table.entries.RememberDeparture(*present);
    Erase(table, *present);
  }
  if (const Entry* replaced = table.entries.Succeed(paired)) CutOff(table, replaced->address);
  return Add(table, paired).status();
}

// Its daemon may be dead, so its messages would otherwise wait for their time-out.
void Router::CutOff(AddressTable& table, const Address& replaced) {
  while (Entry* inserted = table.entries.Find(replaced)) Erase(table, *inserted);
  Publish(table);  // First, so that no new stream can start afterwards.
  OnQueuePairsOf(table, [incarnation = replaced.incarnation](engine::QueuePair& queue) {
    queue.OnPeerReplaced(incarnation);
  });
}

// The same member is back, or has moved. It keeps its peer id.
void Router::Renew(AddressTable& table, Entry& entry, const Entry& paired) {
  const bool returned = table.entries.expired().erase(entry.id) != 0;
  entry.followed = paired.followed;
  entry.ports = paired.ports;
  entry.withheld = paired.withheld;
  if (!Move(table, entry, paired) && returned) unpublished_.push_back({SpecOf(entry)});
}

bool Router::Move(AddressTable& table, Entry& entry, const Entry& paired) {
  if (entry.address == paired.address && entry.port == paired.port && entry.hosts == paired.hosts &&
      entry.no_pair == paired.no_pair) {
    return false;
  }
  Unroute(table, entry);
  table.entries.SetAddress(entry, paired.address);
  entry.port = paired.port;
  entry.hosts = paired.hosts;
  entry.no_pair = paired.no_pair;
  unpublished_.push_back({SpecOf(entry)});
  unpublished_.back().peer.moved = true;
  return true;
}

void Router::PairAgain(const Port& port) {
  ForEachTable([&](AddressTable& table) {
    if (std::ranges::count(table.ports, &port) == 0) return;
    for (auto& [id, entry] : table.entries.all()) {
      if (!entry.withheld && Move(table, entry, Paired(table, "", entry.address, entry.ports)) &&
          table.entries.expired().contains(id)) {
        unpublished_.push_back({{id}, PeerChange::Kind::kExpired});
      }
    }
    Publish(table);
  });
}

void Router::ForEachTable(absl::FunctionRef<void(AddressTable&)> visit) {
  threads_.AssertOnControl();
  for (const auto& [id, table] : tables_) visit(*table);
}

// A message endpoint that was heard keeps its name for the messages that have arrived. One in touch
// that has only expired stays usable: being cut off from the directory must not end its traffic.
void Router::Depart(AddressTable& table, Entry& entry, bool expired, const Contacts& contacts) {
  if (expired) Report(table, entry, PeerEvent::Kind::kExpired);
  const auto found = contacts.find(entry.id);
  const bool in_touch = found != contacts.end() && found->second.in_touch;
  if (in_touch || (found != contacts.end() && found->second.heard))
    table.entries.RememberDeparture(entry);
  if (!in_touch || !expired) return Erase(table, entry);
  std::set<uint64_t>& kept = table.entries.expired();
  kept.insert(entry.id);
  unpublished_.push_back({{entry.id}, PeerChange::Kind::kExpired});
  if (kept.size() > kMaxExpired) Erase(table, *table.entries.Find(*kept.begin()));
}

void Router::ExpiredPeerLost(uint64_t id, uint64_t peer) {
  AddressTable* table = Find(id);
  if (table == nullptr || !table->entries.expired().contains(peer)) return;
  Erase(*table, *table->entries.Find(peer));
  Publish(*table);
}

void Router::PeerFailed(uint64_t id, uint64_t peer, transport::Result result) {
  AddressTable* table = Find(id);
  const Entry* entry = table != nullptr ? table->entries.Find(peer) : nullptr;
  if (entry == nullptr) return;
  Report(*table, *entry,
         result == transport::Result::kTimedOut ? PeerEvent::Kind::kTimedOut
                                                : PeerEvent::Kind::kUnreachable);
}

void Router::Report(const AddressTable& table, const Entry& entry, PeerEvent::Kind kind) const {
  if (on_peer_event_)
    on_peer_event_(
        {kind, entry.followed ? table.group : "", entry.name, entry.address, table.owner});
}

EntryInfo Router::InfoOf(const Entry& entry) {
  EntryInfo info{entry.id, entry.name, entry.address, entry.followed};
  info.port = entry.port;
  const State state = entry.cached != nullptr ? entry.cached->state : State::kAbsent;
  absl::Status problem = entry.no_pair;
  problem.Update(state == State::kFailed ? entry.cached->problem : entry.no_route);
  if (!problem.ok()) {
    info.state = EntryState::kUnreachable;
    info.problem = std::string(problem.message());
  } else if (entry.local) {
    info.state = EntryState::kLocal;
  } else if (state == State::kCreating) {
    info.state = EntryState::kResolving;
  } else if (state == State::kReady) {
    info.state = EntryState::kReady;
    info.route = entry.cached->route;
    info.udp_source_port = entry.cached->handle->udp_source_port();
  }
  return info;
}

void Router::AddQueuePair(const QueuePairSite& queue) {
  const bool messages = queue.address->qkey == kTransportQkey;
  if (queue.port->info.returns_receives && !messages)
    local_[{queue.port, queue.address->qpn}] = queue;
  queue.table->carries_messages |= messages;
  if (queue.table->queue_pairs_by_engine[queue.engine]++ != 0) return;
  std::vector<PeerChange> all;
  for (const auto& [id, entry] : queue.table->entries.all()) all.push_back({SpecOf(entry)});
  for (const uint64_t id : queue.table->entries.expired())
    all.push_back({{id}, PeerChange::Kind::kExpired});
  SendChanges(queue.engine, queue.table->id, all);
}

void Router::RemoveQueuePair(const QueuePairSite& queue) {
  local_.erase({queue.port, queue.address->qpn});
  if (--queue.table->queue_pairs_by_engine[queue.engine] != 0) return;
  queue.table->queue_pairs_by_engine.erase(queue.engine);
  threads_.engines[queue.engine].Post(
      [id = queue.table->id](engine::Loop& loop) { loop.RemoveVector(id); });
}

void Router::RouteWanted(size_t engine, uint64_t id, uint64_t peer) {
  AddressTable* table = Find(id);
  Entry* entry = table != nullptr ? table->entries.Find(peer) : nullptr;
  // If either has gone, the engine has been told since it asked.
  if (entry == nullptr || !table->queue_pairs_by_engine.contains(engine)) return;
  const std::optional<engine::PeerRoute> route = Resolve(*table, *entry);
  if (!route) return;
  // Another engine may be waiting for, or holding, a handle that the entry has just let go of.
  for (const auto& [each, count] : table->queue_pairs_by_engine) {
    threads_.engines[each].Post(
        [=](engine::Loop& loop) { loop.vector(id).SetRoute(peer, *route); });
  }
}

std::optional<engine::PeerRoute> Router::Resolve(const AddressTable& table, Entry& entry) {
  const Port& port = *table.ports.front();
  RouteOptions options = entry.hidden() ? *entry.handle_options : table.options;
  if (entry.flow_label != 0) options.flow_label = entry.flow_label;
  absl::StatusOr<Route> route = PlanRoute(port.state.gids, entry.address, options, port.netdev);
  for (const absl::Status& check :
       {port.problem, entry.no_pair, ValidateClientQkey(entry.address.qkey)}) {
    if (!check.ok()) route = check;
  }
  if (!route.ok()) {
    Unroute(table, entry);
    entry.no_route = route.status();
    return {{.kind = RouteKind::kUnreachable, .retry_at = os::Clock::now() + kRetryWithoutRoute}};
  }
  const auto local = local_.find({&port, entry.address.qpn});
  if (local != local_.end() && local->second.address->gid == entry.address.gid) {
    Unroute(table, entry);
    entry.local = true;
    return {{.kind = RouteKind::kLocal,
             .local_queue = local->second.handle,
             .local_engine = local->second.engine}};
  }
  CachedHandle& cached = cache_.Find(table.domain, port, *route);
  if (entry.cached != &cached) {
    Unroute(table, entry);
    cached.users.emplace(table.id, entry.id);
    entry.cached = &cached;
  }
  cache_.Want(cached);
  if (cached.state == State::kCreating) return std::nullopt;
  return RouteOf(cached);
}

void Router::OnHandleChanged(const CachedHandle& cached) {
  std::map<size_t, std::vector<HandleUser>> by_engine;
  for (const HandleUser& user : cached.users) {
    for (const auto& [engine, count] : tables_.at(user.first)->queue_pairs_by_engine) {
      by_engine[engine].push_back(user);
    }
  }
  const engine::PeerRoute route = RouteOf(cached);
  for (const auto& batch : by_engine) {
    threads_.engines[batch.first].Post([route, users = batch.second](engine::Loop& loop) {
      for (const auto& [table, peer] : users) loop.vector(table).SetRoute(peer, route);
    });
  }
}

absl::StatusOr<Entry*> Router::Add(AddressTable& table, const Entry& paired) {
  RDMAD_ASSIGN_OR_RETURN(Entry * added, table.entries.Add(paired));
  unpublished_.push_back({SpecOf(*added)});
  return added;
}

void Router::Erase(AddressTable& table, Entry& entry) {
  const Address address = entry.address;
  Unroute(table, entry);
  unpublished_.push_back({{entry.id}, PeerChange::Kind::kRemoved});
  table.entries.Remove(entry.id);
  // Datagrams from that address now belong to another entry that has it too.
  if (const Entry* twin = table.entries.Find(address)) {
    unpublished_.push_back({SpecOf(*twin)});
    if (table.entries.expired().contains(twin->id))
      unpublished_.push_back({{twin->id}, PeerChange::Kind::kExpired});
  }
}

void Router::Unroute(const AddressTable& table, Entry& entry) {
  if (entry.cached != nullptr) cache_.RemoveUser(*entry.cached, {table.id, entry.id});
  entry.cached = nullptr;
  entry.local = false;
  entry.no_route = absl::OkStatus();
}

void Router::Publish(const AddressTable& table) {
  threads_.AssertOnControl();
  const std::vector<PeerChange> changes = std::exchange(unpublished_, {});
  for (const auto& [engine, count] : table.queue_pairs_by_engine) {
    SendChanges(engine, table.id, changes);
  }
}

void Router::SendChanges(size_t engine, uint64_t table, std::span<const PeerChange> changes) {
  while (!changes.empty()) {
    const auto batch = changes.first(std::min(changes.size(), kChangesPerCommand));
    changes = changes.subspan(batch.size());
    threads_.engines[engine].Post([id = table, batch = std::vector(batch.begin(), batch.end())](
                                      engine::Loop& loop) {
      engine::PeerTable& peers = loop.vector(id);
      for (const auto& [spec, kind] : batch) {
        if (kind == PeerChange::Kind::kPresent) peers.Add(spec);
        if (kind == PeerChange::Kind::kRemoved) peers.Remove(spec.id);
        engine::Peer* peer = peers.Find(spec.id);
        if (peer == nullptr) continue;
        peer->expired = kind == PeerChange::Kind::kExpired;
        // Messages on their way to a peer that has moved follow it.
        if (spec.moved && spec.reachable)
          loop.ForEachQueuePairOf(id, [&](engine::QueuePair& queue) { queue.OnPeerMoved(*peer); });
      }
    });
  }
}

}  // namespace rdmad::resources
