#include "server/resources/router.h"

#include <spdlog/spdlog.h>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace rdmad::resources {
namespace {

using RouteKind = engine::PeerRoute::Kind;
using State = CachedHandle::State;

// An engine moves no traffic while it runs a command.
constexpr size_t kChangesPerCommand = 512;
constexpr size_t kMaxLapsed = 65'536;
constexpr std::chrono::seconds kRetryWithoutRoute{1};

engine::PeerRoute RouteOf(const CachedHandle& cached) {
  if (cached.state == State::kReady) return {RouteKind::kDevice, cached.handle};
  if (cached.state != State::kFailed) return {};
  return {.kind = RouteKind::kUnreachable, .retry_at = cached.retry_at};
}

engine::PeerSpec SpecOf(const Entry& entry) {
  return {entry.id, entry.address, entry.port, entry.no_pair.ok(), /*moved=*/false, entry.name};
}

Entry OnBestPorts(const Vector& vector, const std::string& name, const Address& address,
                  std::span<const PortAddress> ports) {
  Entry entry{.name = name, .address = address};
  entry.port = vector.ports.front()->index;
  if (ports.empty() && vector.ports.size() == 1) return entry;

  const PortAddress only{address};
  if (ports.empty()) ports = {&only, 1};
  const absl::StatusOr<Pairing> pairing = PairPorts(ForPairing(vector.ports), ports);
  entry.no_pair = pairing.status();
  if (pairing.ok()) {
    entry.address = ports[pairing->remote].address;
    entry.port = vector.ports[pairing->local]->index;
  }
  return entry;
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

// An entry, as yet without an id, for the best pair of the vector's ports and the peer's.
Entry Paired(const Vector& vector, const std::string& name, const Address& address,
             std::span<const PortAddress> ports) {
  Entry entry = OnBestPorts(vector, name, address, ports);
  for (const Port* port : vector.ports) {
    if (port->index == entry.port) entry.no_pair.Update(CheckCommonLink(*port, entry.address));
  }
  return entry;
}

std::string Describe(const EntryKey& key) {
  if (const auto* name = std::get_if<std::string>(&key)) return "named " + Quote(*name);
  if (const auto* address = std::get_if<Address>(&key)) return "for " + ToString(*address);
  const auto* sender = std::get_if<SenderId>(&key);
  return absl::StrCat("with peer id ", sender != nullptr ? sender->id : std::get<uint64_t>(key));
}

}  // namespace

Router::Router(const ObjectTable& objects, engine::EngineGroup& engines, Executor& control,
               Reaper& reaper)
    : objects_(objects),
      engines_(engines),
      cache_(control, reaper, [this](const CachedHandle& cached) { OnHandleChanged(cached); }) {}

std::vector<absl::StatusOr<EntryInfo>> Router::Insert(Vector& vector,
                                                      std::span<const NewEntry> entries) {
  std::vector<absl::StatusOr<EntryInfo>> results;
  for (const NewEntry& entry : entries) {
    const absl::StatusOr<Entry*> added = InsertOne(vector, entry);
    results.push_back(added.ok() ? absl::StatusOr<EntryInfo>(InfoOf(**added)) : added.status());
  }
  Publish(vector);
  return results;
}

absl::StatusOr<Entry*> Router::InsertOne(Vector& vector, const NewEntry& entry) {
  RDMAD_RETURN_IF_ERROR(ValidateDestination(entry.address));
  // Only the engine sends with the transport's Q_Key, and only to a message endpoint.
  const bool for_messages = entry.address.qkey == kTransportQkey && entry.address.incarnation != 0;
  if (!for_messages) RDMAD_RETURN_IF_ERROR(ValidateClientQkey(entry.address.qkey));
  if (!entry.name.empty()) RDMAD_RETURN_IF_ERROR(ValidateName("entry name", entry.name));
  if (for_messages && vector.entries.WasReplaced(entry.address.incarnation)) {
    return absl::AbortedError(
        "another endpoint has taken that one's name; look the name up to reach the new one");
  }

  if (entry.flow_label != 0 && entry.name.empty()) {
    Entry labelled = Paired(vector, "", entry.address, {});
    labelled.flow_label = entry.flow_label;
    return Add(vector, labelled);
  }
  Entry* present = entry.name.empty() ? nullptr : vector.entries.Find(entry.name);
  if (present == nullptr) present = vector.entries.Find(entry.address);
  if (present == nullptr) return Add(vector, Paired(vector, entry.name, entry.address, {}));
  const Address& held = present->address;
  const bool same_port =
      held.gid == entry.address.gid && (!held.gid.IsZero() || held.lid == entry.address.lid);
  // A member's own word on its Q_Key beats the default that a raw address carries.
  if ((for_messages ? held.incarnation == entry.address.incarnation
                    : same_port && held.qpn == entry.address.qpn) &&
      (present->followed || held.qkey == entry.address.qkey) &&
      (entry.name.empty() || entry.name == present->name)) {
    return present;
  }
  return absl::AlreadyExistsError(
      absl::StrCat("the vector already has ", ToString(held),
                   present->name.empty() ? "" : " under the name " + Quote(present->name),
                   "; remove that entry first"));
}

std::vector<absl::StatusOr<EntryInfo>> Router::Remove(Vector& vector,
                                                      std::span<const EntryKey> keys) {
  std::vector<absl::StatusOr<EntryInfo>> results;
  for (const EntryKey& key : keys) {
    absl::StatusOr<EntryInfo>& result = results.emplace_back(Lookup(vector, key));
    if (!result.ok()) continue;
    if (!result->followed) {
      if (Entry* entry = vector.entries.Find(result->id)) Erase(vector, *entry);
      continue;
    }
    result = absl::FailedPreconditionError(
        absl::StrCat("entry ", Quote(result->name), " comes from group ", Quote(vector.info.group),
                     "; it goes when that member leaves"));
  }
  Publish(vector);
  return results;
}

void Router::Follow(Vector& vector, bool snapshot, std::span<const MemberChange> changes) {
  if (snapshot) {
    absl::flat_hash_set<absl::string_view> members;
    for (const MemberChange& change : changes) members.insert(change.name);
    auto& all = vector.entries.all();
    for (auto next = all.begin(); next != all.end();) {
      Entry& entry = (next++)->second;
      if (entry.followed && !members.contains(entry.name)) Erase(vector, entry);
    }
  }
  absl::Status overflow;
  std::vector<Departure> departures;
  for (const MemberChange& change : changes) {
    if (change.address) {
      Depart(vector, std::exchange(departures, {}));  // It may be one of those, come back.
      overflow.Update(Admit(vector, change));
    } else if (Entry* present = vector.entries.Find(change.name)) {
      if (present->address.qkey == kTransportQkey) {
        departures.push_back({present->id, change.lapsed});
      } else {
        Erase(vector, *present);
      }
    }
  }
  Depart(vector, departures);
  if (!overflow.ok()) spdlog::error("{} misses members: {}", Describe(vector), overflow.ToString());
  Publish(vector);
}

absl::Status Router::Admit(Vector& vector, const MemberChange& member) {
  Entry paired = Paired(vector, member.name, *member.address, member.ports);
  paired.followed = true;
  if (!member.problem.empty()) paired.no_pair = absl::FailedPreconditionError(member.problem);
  if (Entry* present = vector.entries.Find(member.name)) {
    if (present->address.incarnation == paired.address.incarnation &&
        present->address.qkey == paired.address.qkey) {
      Renew(vector, *present, paired);
      return absl::OkStatus();
    }
    if (present->address.qkey == kTransportQkey) vector.entries.RememberDeparture(*present);
    Erase(vector, *present);
  }
  if (const Entry* replaced = vector.entries.Succeed(paired)) CutOff(vector, replaced->address);
  return Add(vector, paired).status();
}

// Its daemon may be dead, so its messages would otherwise wait for their time-out.
void Router::CutOff(Vector& vector, const Address& replaced) {
  while (Entry* inserted = vector.entries.Find(replaced)) Erase(vector, *inserted);
  Publish(vector);  // First, so that no new stream can start afterwards.
  for (const auto& [handle, user] : vector.users) {
    if (user->kind() != Kind::kQueuePair) continue;
    const auto& queue = static_cast<const QueuePair&>(*user);
    engines_[queue.completions->info.engine].Run(
        [&](engine::Loop& loop) { loop.FailPeer(queue.info.handle, replaced.incarnation); });
  }
}

// The same member is back, or has moved. It keeps its peer id.
void Router::Renew(Vector& vector, Entry& entry, const Entry& paired) {
  const bool returned = vector.entries.lapsed().erase(entry.id) != 0;
  const bool moved = entry.address != paired.address || entry.port != paired.port ||
                     entry.no_pair != paired.no_pair;
  entry.followed = true;
  if (moved) {
    Unroute(vector, entry);
    vector.entries.SetAddress(entry, paired.address);
    entry.port = paired.port;
    entry.no_pair = paired.no_pair;
  }
  if (!returned && !moved) return;
  unpublished_.push_back({SpecOf(entry)});
  unpublished_.back().peer.moved = moved;
}

// Of message endpoints. One that was heard keeps its name for the messages that have arrived. One
// in touch that has only lapsed stays usable: being cut off from the directory must not end its
// traffic.
void Router::Depart(Vector& vector, std::span<const Departure> departures) {
  if (departures.empty()) return;
  Publish(vector);  // The engines must first hear of any that had returned.
  absl::flat_hash_set<uint64_t> in_touch;
  absl::flat_hash_set<uint64_t> heard;
  for (size_t done = 0; done < departures.size(); done += kChangesPerCommand) {
    const auto batch =
        departures.subspan(done, std::min(departures.size() - done, kChangesPerCommand));
    for (const auto& [engine, count] : vector.queue_pairs_by_engine) {
      engines_[engine].Run([&](engine::Loop& loop) {
        for (const Departure& each : batch) {
          engine::PeerTable& peers = loop.vector(vector.info.handle);
          if (peers.Lapse(each.id)) in_touch.insert(each.id);
          const engine::Peer* peer = peers.Find(each.id);
          if (peer != nullptr && peer->heard) heard.insert(each.id);
        }
      });
    }
  }
  std::set<uint64_t>& lapsed = vector.entries.lapsed();
  for (const Departure& each : departures) {
    Entry* entry = vector.entries.Find(each.id);
    if (entry == nullptr) continue;
    if (heard.contains(each.id) || in_touch.contains(each.id))
      vector.entries.RememberDeparture(*entry);
    if (in_touch.contains(each.id) && each.lapsed) {
      lapsed.insert(each.id);
    } else {
      Erase(vector, *entry);
    }
  }
  while (lapsed.size() > kMaxLapsed) Erase(vector, *vector.entries.Find(*lapsed.begin()));
}

void Router::LapsedPeerLost(uint64_t vector_handle, uint64_t peer) {
  auto* vector = objects_.At<Vector>(vector_handle);
  if (vector == nullptr || !vector->entries.lapsed().contains(peer)) return;
  Erase(*vector, *vector->entries.Find(peer));
  Publish(*vector);
}

void Router::Clear(Vector& vector) {
  for (auto& [id, entry] : vector.entries.all()) Unroute(vector, entry);
}

absl::StatusOr<EntryInfo> Router::Lookup(Vector& vector, const EntryKey& key) {
  if (const Entry* entry = vector.entries.Find(key)) return InfoOf(*entry);
  if (const auto* sender = std::get_if<SenderId>(&key)) {
    if (const Entry* departed = vector.entries.FindDeparted(sender->id)) return InfoOf(*departed);
  }
  return absl::NotFoundError(absl::StrCat(Describe(vector), " has no entry ", Describe(key),
                                          "; `rdmactl av show ", vector.info.name,
                                          "` lists its entries"));
}

EntryInfo Router::InfoOf(const Entry& entry) {
  EntryInfo info{entry.id, entry.name, entry.address, entry.followed};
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

void Router::AddQueuePair(const QueuePair& queue) {
  const Port* port = queue.completions->port;
  if (port->info.returns_receives && queue.device != nullptr) {
    local_[{port, queue.info.address.qpn}] = &queue;
  }
  const size_t engine = queue.completions->info.engine;
  if (queue.vector == nullptr || queue.vector->queue_pairs_by_engine[engine]++ != 0) return;
  std::vector<PeerChange> all;
  for (const auto& [id, entry] : queue.vector->entries.all()) all.push_back({SpecOf(entry)});
  SendChanges(engine, queue.vector->info.handle, all);
}

void Router::RemoveQueuePair(const QueuePair& queue) {
  local_.erase({queue.completions->port, queue.info.address.qpn});
  const size_t engine = queue.completions->info.engine;
  if (queue.vector == nullptr || --queue.vector->queue_pairs_by_engine[engine] != 0) return;
  queue.vector->queue_pairs_by_engine.erase(engine);
  engines_[engine].Run([&](engine::Loop& loop) { loop.RemoveVector(queue.vector->info.handle); });
}

void Router::RouteWanted(size_t engine, uint64_t vector_handle, uint64_t peer) {
  auto* vector = objects_.At<Vector>(vector_handle);
  Entry* entry = vector != nullptr ? vector->entries.Find(peer) : nullptr;
  // If either has gone, the engine has been told since it asked.
  if (entry == nullptr || !vector->queue_pairs_by_engine.contains(engine)) return;
  const std::optional<engine::PeerRoute> route = Resolve(*vector, *entry);
  if (!route) return;
  // Another engine may be waiting for, or holding, a handle that the entry has just let go of.
  for (const auto& [holder, count] : vector->queue_pairs_by_engine) {
    engines_[holder].Run(
        [&](engine::Loop& loop) { loop.vector(vector_handle).SetRoute(peer, *route); });
  }
}

std::optional<engine::PeerRoute> Router::Resolve(const Vector& vector, Entry& entry) {
  const Port& port = *vector.domain->port;
  RouteOptions options = vector.info.options;
  if (entry.flow_label != 0) options.flow_label = entry.flow_label;
  absl::StatusOr<Route> route = PlanRoute(port.state.gids, entry.address, options, port.netdev);
  for (const absl::Status& check :
       {port.problem, entry.no_pair, ValidateClientQkey(entry.address.qkey)}) {
    if (!check.ok()) route = check;
  }
  if (!route.ok()) {
    Unroute(vector, entry);
    entry.no_route = route.status();
    return {{.kind = RouteKind::kUnreachable, .retry_at = os::Clock::now() + kRetryWithoutRoute}};
  }
  const auto local = local_.find({&port, entry.address.qpn});
  if (local != local_.end() && local->second->info.address.gid == entry.address.gid) {
    Unroute(vector, entry);
    entry.local = true;
    return {{.kind = RouteKind::kLocal,
             .local_queue = local->second->info.handle,
             .local_engine = local->second->completions->info.engine}};
  }
  CachedHandle& cached = cache_.Find(vector.domain->device, port, *route);
  if (entry.cached != &cached) {
    Unroute(vector, entry);
    cached.users.emplace(vector.info.handle, entry.id);
    entry.cached = &cached;
  }
  cache_.Want(cached);
  if (cached.state == State::kCreating) return std::nullopt;
  return RouteOf(cached);
}

void Router::OnHandleChanged(const CachedHandle& cached) {
  std::map<size_t, std::vector<HandleUser>> by_engine;
  for (const HandleUser& user : cached.users) {
    for (const auto& [engine, count] : objects_.At<Vector>(user.first)->queue_pairs_by_engine) {
      by_engine[engine].push_back(user);
    }
  }
  const engine::PeerRoute route = RouteOf(cached);
  for (const auto& batch : by_engine) {
    engines_[batch.first].Run([&](engine::Loop& loop) {
      for (const auto& [vector, peer] : batch.second) loop.vector(vector).SetRoute(peer, route);
    });
  }
}

absl::StatusOr<Entry*> Router::Add(Vector& vector, const Entry& paired) {
  RDMAD_ASSIGN_OR_RETURN(Entry * added, vector.entries.Add(paired));
  unpublished_.push_back({SpecOf(*added)});
  return added;
}

void Router::Erase(Vector& vector, Entry& entry) {
  const Address address = entry.address;
  Unroute(vector, entry);
  unpublished_.push_back({{entry.id}, /*removed=*/true});
  vector.entries.Remove(entry.id);
  // Datagrams from that address now belong to another entry that has it too.
  if (const Entry* twin = vector.entries.Find(address)) {
    unpublished_.push_back({SpecOf(*twin)});
  }
}

void Router::Unroute(const Vector& vector, Entry& entry) {
  if (entry.cached != nullptr) cache_.RemoveUser(*entry.cached, {vector.info.handle, entry.id});
  entry.cached = nullptr;
  entry.local = false;
  entry.no_route = absl::OkStatus();
}

void Router::Publish(Vector& vector) {
  vector.info.size = vector.entries.size();
  const std::vector<PeerChange> changes = std::exchange(unpublished_, {});
  for (const auto& [engine, count] : vector.queue_pairs_by_engine) {
    SendChanges(engine, vector.info.handle, changes);
  }
}

void Router::SendChanges(size_t engine, uint64_t vector, std::span<const PeerChange> changes) {
  while (!changes.empty()) {
    const auto batch = changes.first(std::min(changes.size(), kChangesPerCommand));
    changes = changes.subspan(batch.size());
    engines_[engine].Run([&](engine::Loop& loop) {
      engine::PeerTable& peers = loop.vector(vector);
      std::vector<uint64_t> moved;
      for (const auto& [peer, removed] : batch) {
        if (removed) {
          peers.Remove(peer.id);
        } else {
          peers.Add(peer);
        }
        if (peer.moved && peer.reachable) moved.push_back(peer.id);
      }
      if (!moved.empty()) loop.FollowPeers(vector, moved);
    });
  }
}

}  // namespace rdmad::resources
