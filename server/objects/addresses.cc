#include "server/objects/addresses.h"

#include <spdlog/spdlog.h>

#include <future>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "dataplane/device/queue_limits.h"

namespace rdmad::resources {

namespace {

std::string Describe(const EntryKey& key) {
  if (const auto* name = std::get_if<std::string>(&key)) return "named " + Quote(*name);
  if (const auto* address = std::get_if<Address>(&key)) return "for " + ToString(*address);
  const auto* sender = std::get_if<SenderId>(&key);
  return absl::StrCat("with peer id ", sender != nullptr ? sender->id : std::get<uint64_t>(key));
}

}  // namespace

absl::StatusOr<EntryInfo> FindEntry(Vector& vector, const EntryKey& key) {
  Entries& entries = vector.table->entries;
  if (const Entry* entry = entries.Find(key); entry != nullptr && vector.Has(*entry))
    return Router::InfoOf(*entry);
  if (const auto* sender = std::get_if<SenderId>(&key)) {
    if (const Entry* departed = entries.FindDeparted(sender->id)) return Router::InfoOf(*departed);
  }
  return absl::NotFoundError(absl::StrCat(Describe(vector), " has no entry ", Describe(key),
                                          "; `rdmactl av show ", vector.info.name,
                                          "` lists its entries"));
}

void ForgetHandlePeers(Router& router, QueuePair& queue, std::optional<uint64_t> handle) {
  auto& peers = queue.handle_peers;
  auto next = peers.lower_bound({handle.value_or(0), 0, 0});
  while (next != peers.end() && (!handle || std::get<0>(next->first) == *handle)) {
    router.Erase(*queue.table, *queue.table->entries.Find(next->second));
    next = peers.erase(next);
  }
  router.Publish(*queue.table);
}

absl::StatusOr<AddressHandleInfo> Addresses::CreateAddressHandle(
    const Caller& caller, const std::string& name, const Ref& domain, const Address& destination,
    const RouteOptions& options, uint64_t inherited_handle) {
  Ref pinned;
  CachedHandle* cached = nullptr;
  std::promise<void> settled;
  auto handle = std::make_unique<AddressHandle>();
  handle->info.handle = inherited_handle;
  RDMAD_RETURN_IF_ERROR(threads_.Call([&]() -> absl::Status {
    RDMAD_RETURN_IF_ERROR(table_.CheckNew(caller.owner, AddressHandle::kKind, name));
    RDMAD_ASSIGN_OR_RETURN(const Domain* parent, table_.FindOwn<Domain>(caller, domain));
    const Port& port = *parent->port;
    RDMAD_RETURN_IF_ERROR(port.problem);
    RDMAD_RETURN_IF_ERROR(device::CheckHasUd(port.info));
    RDMAD_ASSIGN_OR_RETURN(const Route route,
                           PlanRoute(port.state.gids, destination, options, port.netdev));
    handle->charge = table_.NewCharge(caller.owner);
    RDMAD_RETURN_IF_ERROR(handle->charge.Add(access::Quota::kAddressHandles));
    pinned.handle = parent->info.handle;
    cached = &router_.cache().Find(parent->device, port, route);
    router_.cache().Pin(*cached, [&] { settled.set_value(); });
    return absl::OkStatus();
  }));
  settled.get_future().wait();

  const auto commit = [&]() -> absl::StatusOr<AddressHandleInfo> {
    if (cached->handle == nullptr) {
      RDMAD_RETURN_IF_ERROR(cached->problem);
      return absl::AbortedError("the port's GID table changed meanwhile; try again");
    }
    RDMAD_ASSIGN_OR_RETURN(Domain * parent, table_.FindOwn<Domain>(caller, pinned));
    handle->parts = {parent};
    handle->cached = cached;
    handle->info.domain = parent->info.name;
    handle->info.route = cached->route;
    handle->info.destination = destination;
    handle->info.options = options;
    RDMAD_ASSIGN_OR_RETURN(AddressHandle * added,
                           table_.Add(caller.owner, name, std::move(handle)));
    added->release = [this, added, parent] {
      if (added->sent_through) {
        for (const auto& [id, user] : parent->users) {
          if (auto* queue = table_.At<QueuePair>(id))
            ForgetHandlePeers(router_, *queue, added->info.handle);
        }
      }
      router_.cache().Unpin(*added->cached);
    };
    return added->info;
  };
  return threads_.Call([&] {
    absl::StatusOr<AddressHandleInfo> result = commit();
    if (!result.ok()) router_.cache().Unpin(*cached);
    return result;
  });
}

absl::StatusOr<VectorInfo> Addresses::CreateVector(const Caller& caller, const std::string& name,
                                                   const Ref& domain, const std::string& group,
                                                   const RouteOptions& options,
                                                   const Heritage* heritage) {
  if (!group.empty()) RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
  return threads_.Call([&]() -> absl::StatusOr<VectorInfo> {
    auto vector = std::make_unique<Vector>();
    RDMAD_ASSIGN_OR_RETURN(vector->domain, table_.FindOwn<Domain>(caller, domain));
    const Port& port = *vector->domain->port;
    RDMAD_RETURN_IF_ERROR(ValidateRouteOptions(options, port.state.gids.link_layer));
    if (options.gid_index) RDMAD_RETURN_IF_ERROR(port.FindGid(*options.gid_index).status());
    vector->table = router_.NewTable(vector->domain->device, port, table_.NewCharge(caller.owner),
                                     heritage != nullptr ? heritage->engine_name : 0);
    if (heritage != nullptr) vector->info.handle = heritage->handle;
    vector->table->group = group;
    vector->table->options = options;
    vector->parts = {vector->domain};
    vector->info.options = options;
    vector->info.domain = vector->domain->info.name;
    vector->info.group = group;
    RDMAD_ASSIGN_OR_RETURN(const Vector* added, table_.Add(caller.owner, name, std::move(vector)));
    return added->Report();
  });
}

Addresses::LackedPorts Addresses::LackedBy(const AddressTable& table) const {
  LackedPorts lacked;
  if (!table.takes_all_ports) return lacked;
  for (const Port* port : ports_.usable()) {
    if (std::ranges::count(table.ports, port) != 0 ||
        table.ports.size() + lacked.size() == kMaxPorts)
      continue;
    if (const absl::StatusOr<Path> path = port->SelectPath(std::nullopt, {}); path.ok())
      lacked[port->index] = {port, path->address};
  }
  return lacked;
}

bool Addresses::OpenMessagePort(const Port& port, const Address& address, size_t engine) {
  const absl::Status opened = message_ports_.Open(port, engine, address).status();
  if (!opened.ok() && threads_.Call([&] { return unopened_.insert(&port).second; })) {
    spdlog::warn("endpoints do without port {} for now: {}", port.name(),
                 std::string(opened.message()));
  }
  return opened.ok();
}

void Addresses::AddMessagePorts(uint64_t vector, size_t engine) {
  const auto lacked = threads_.Call([&] {
    auto* found = table_.At<Vector>(vector);
    if (found != nullptr) found->table->takes_all_ports = true;
    return found != nullptr ? LackedBy(*found->table) : LackedPorts();
  });
  for (const auto& [index, each] : lacked) {
    if (!OpenMessagePort(*each.first, each.second, engine)) continue;
    threads_.Call([&, port = each.first] {
      auto* found = table_.At<Vector>(vector);
      if (found != nullptr && std::ranges::count(found->table->ports, port) == 0)
        found->table->ports.push_back(port);
    });
  }
}

bool Addresses::TakeUpPorts() {
  LackedPorts lacked;
  threads_.Call([&] {
    // One with no queue pair is still being set up, and will have its turn next time.
    router_.ForEachTable([&](AddressTable& table) {
      if (!table.queue_pairs_by_engine.empty()) lacked.merge(LackedBy(table));
    });
  });
  bool any = false;
  for (const auto& [index, each] : lacked) {
    // On every engine, since a table can gain an endpoint on any.
    bool opened = true;
    for (size_t engine = 0; engine < threads_.engines.size(); ++engine)
      opened = opened && OpenMessagePort(*each.first, each.second, engine);
    if (!opened) continue;
    any = true;
    threads_.Call([this, port = each.first] {
      router_.ForEachTable([&](AddressTable& table) {
        if (LackedBy(table).contains(port->index)) table.ports.push_back(port);
      });
      router_.PairAgain(*port);
    });
  }
  return any;
}

EntryResults Addresses::Insert(const Caller& caller, const Ref& vector,
                               std::span<const NewEntry> entries) {
  return threads_.Call([&]() -> EntryResults {
    RDMAD_ASSIGN_OR_RETURN(Vector * found, table_.FindOwn<Vector>(caller, vector));
    std::vector<absl::StatusOr<EntryInfo>> results;
    for (const NewEntry& entry : entries) {
      const absl::StatusOr<Entry*> added = router_.Insert(*found->table, entry);
      if (!added.ok()) {
        results.emplace_back(added.status());
        continue;
      }
      results.emplace_back(Router::InfoOf(**added));
      if (found->Has(**added)) continue;
      found->insertions.insert((*added)->id);
      ++(*found->all_insertions)[(*added)->id];
    }
    router_.Publish(*found->table);
    return results;
  });
}

EntryResults Addresses::Remove(const Caller& caller, const Ref& vector,
                               std::span<const EntryKey> keys) {
  return threads_.Call([&]() -> EntryResults {
    RDMAD_ASSIGN_OR_RETURN(Vector * found, table_.FindOwn<Vector>(caller, vector));
    std::vector<absl::StatusOr<EntryInfo>> results;
    for (const EntryKey& key : keys) {
      absl::StatusOr<EntryInfo>& result = results.emplace_back(FindEntry(*found, key));
      if (!result.ok()) continue;
      if (!result->followed) {
        RemoveInserted(*found, result->id);
        continue;
      }
      result = absl::FailedPreconditionError(
          absl::StrCat("entry ", Quote(result->name), " comes from group ",
                       Quote(found->info.group), "; it goes when that member leaves"));
    }
    router_.Publish(*found->table);
    return results;
  });
}

void Addresses::RemoveInserted(Vector& vector, uint64_t id) {
  if (vector.insertions.erase(id) != 0) {
    if (--vector.all_insertions->at(id) != 0) return;
    vector.all_insertions->erase(id);
  }
  if (Entry* entry = vector.table->entries.Find(id); entry != nullptr && !entry->followed)
    router_.Erase(*vector.table, *entry);
}

EntryResults Addresses::Lookup(const Caller& caller, const Ref& vector,
                               std::span<const EntryKey> keys) {
  return threads_.Call([&]() -> EntryResults {
    RDMAD_ASSIGN_OR_RETURN(Vector * found, table_.Find<Vector>(caller, vector));
    std::vector<absl::StatusOr<EntryInfo>> results;
    for (const EntryKey& key : keys) {
      absl::StatusOr<EntryInfo>& entry = results.emplace_back(FindEntry(*found, key));
      if (entry.ok() && entry->problem.empty()) {
        absl::Status problem = connector_.ProblemWith(entry->address);
        if (entry->address.qkey == kTransportQkey)
          problem.Update(message_ports_.ProblemWith(entry->port, entry->address));
        entry->problem = std::string(problem.message());
      }
    }
    return results;
  });
}

absl::StatusOr<std::vector<EntryInfo>> Addresses::ListEntries(const Caller& caller,
                                                              const Ref& vector, uint64_t after,
                                                              size_t limit) {
  return threads_.Call([&]() -> absl::StatusOr<std::vector<EntryInfo>> {
    RDMAD_ASSIGN_OR_RETURN(Vector * found, table_.Find<Vector>(caller, vector));
    const auto& all = found->table->entries.all();
    std::vector<EntryInfo> page;
    for (auto at = all.upper_bound(after); at != all.end() && page.size() < limit; ++at) {
      if (found->Has(at->second) && !found->table->entries.expired().contains(at->first))
        page.push_back(Router::InfoOf(at->second));
    }
    return page;
  });
}

absl::Status Addresses::CheckComplete(uint64_t vector) {
  return threads_.Call([&] {
    const auto* found = table_.At<Vector>(vector);
    return found != nullptr ? router_.CheckComplete(*found->table) : absl::OkStatus();
  });
}

std::shared_ptr<GroupSource> Addresses::FollowGroup(
    uint64_t vector, const std::optional<std::string>& viewer,
    const std::function<std::shared_ptr<GroupSource>(uint64_t)>& make) {
  return threads_.Call([&]() -> std::shared_ptr<GroupSource> {
    auto* found = table_.At<Vector>(vector);
    if (found == nullptr) return nullptr;
    // The engines already know the table of a vector that has users.
    if (viewer && found->users.empty()) {
      Share(*found, {found->info.group, found->charge.account().get(), *viewer, found->table->ports,
                     found->table->takes_all_ports});
    }
    if (found->table->source == nullptr) found->table->source = make(found->table->id);
    return found->table->source;
  });
}

void Addresses::SetSource(uint64_t table, std::shared_ptr<GroupSource> source) {
  threads_.control.Post(
      [this, table, source = std::move(source)] { router_.SetSource(table, source); });
}

void Addresses::ShareInherited(Vector& vector, const Vector* sibling) {
  const Vector& first = sibling != nullptr ? *sibling : vector;
  SharingKey key{vector.info.group, vector.charge.account().get(), first.viewer, first.table->ports,
                 first.table->takes_all_ports};
  // Two tables whose ports differed may now be alike, and still have peer ids of their own.
  if (sibling == nullptr && shared_.contains(key))
    absl::StrAppend(&std::get<2>(key), vector.table->id);
  Share(vector, key);
  for (const uint64_t id : vector.insertions) ++(*vector.all_insertions)[id];
}

void Addresses::Share(Vector& vector, const SharingKey& key) {
  vector.viewer = std::get<2>(key);
  SharedTable& shared = shared_[key];
  if (shared.table.expired()) shared.table = vector.table;
  vector.table = shared.table.lock();
  vector.all_insertions = shared.insertions;
  vector.release = [this, &vector, key] {
    while (!vector.insertions.empty()) RemoveInserted(vector, *vector.insertions.begin());
    router_.Publish(*vector.table);
    if (vector.table.use_count() == 1) shared_.erase(key);
  };
}

void Addresses::Follow(uint64_t table, GroupUpdate update) {
  threads_.control.Post([this, table, update = std::move(update)]() mutable {
    router_.Follow(table, std::move(update));
  });
}

void Addresses::SetGroupTags(uint64_t table, const transport::GroupTags& tags) {
  threads_.control.Post([this, table, tags] { router_.SetGroupTags(table, tags); });
}

void Addresses::FailQueuePairs(uint64_t table, rings::Failure failure) {
  threads_.control.Post([this, table, failure] { router_.FailQueuePairs(table, failure); });
}

void Addresses::OnPeerEvent(std::function<void(const PeerEvent&)> callback) {
  threads_.Call([&] { router_.OnPeerEvent(std::move(callback)); });
}

void Addresses::RebuildRoutes(const Port& port, RouteFilter stale) {
  AddressHandleCache& cache = router_.cache();
  cache.Drop(port, stale);
  message_ports_.RebuildLinks(port, stale);
  for (Object* object : table_.List({.admin = true}, Kind::kAddressHandle, 0, SIZE_MAX)) {
    auto& handle = static_cast<AddressHandle&>(*object);
    const auto& domain = static_cast<const Domain&>(*handle.parts.front());
    if (domain.port != &port || !port.problem.ok() || !stale(handle.info.route)) continue;
    RouteOptions options = handle.info.options;
    options.flow_label = handle.info.route.flow_label;
    const auto route = PlanRoute(port.state.gids, handle.info.destination, options, port.netdev);
    if (!route.ok()) continue;
    CachedHandle& fresh = cache.Find(domain.device, port, *route);
    cache.Pin(fresh, [] {});
    cache.Unpin(*std::exchange(handle.cached, &fresh));
    handle.info.route = fresh.route;
  }
}

}  // namespace rdmad::resources
