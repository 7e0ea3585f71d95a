// Address handles and address vectors.
#include <future>

#include "common/base/text.h"
#include "dataplane/device/queue_limits.h"
#include "dataplane/engine/queue_pair.h"
#include "server/resources/manager.h"

namespace rdmad::resources {

absl::StatusOr<AddressHandleInfo> Manager::CreateAddressHandle(const Caller& caller,
                                                               const std::string& name,
                                                               const Ref& domain,
                                                               const Address& destination,
                                                               const RouteOptions& options) {
  Ref pinned;
  CachedHandle* cached = nullptr;
  std::promise<void> settled;
  auto handle = std::make_unique<AddressHandle>();
  RDMAD_RETURN_IF_ERROR(control_.Call([&]() -> absl::Status {
    RDMAD_RETURN_IF_ERROR(objects_.CheckNew(caller.owner, AddressHandle::kKind, name));
    RDMAD_ASSIGN_OR_RETURN(const Domain* parent, objects_.FindOwn<Domain>(caller, domain));
    const Port& port = *parent->port;
    RDMAD_RETURN_IF_ERROR(port.problem);
    RDMAD_RETURN_IF_ERROR(device::CheckHasUd(port.info));
    RDMAD_ASSIGN_OR_RETURN(const Route route,
                           PlanRoute(port.state.gids, destination, options, port.netdev));
    handle->charge = objects_.NewCharge(caller.owner);
    RDMAD_RETURN_IF_ERROR(handle->charge.Add(Quota::kAddressHandles));
    pinned.handle = parent->info.handle;
    cached = &router_->cache().Find(parent->device, port, route);
    router_->cache().Pin(*cached, [&] { settled.set_value(); });
    return absl::OkStatus();
  }));
  settled.get_future().wait();

  const auto commit = [&]() -> absl::StatusOr<AddressHandleInfo> {
    if (cached->handle == nullptr) {
      RDMAD_RETURN_IF_ERROR(cached->problem);
      return absl::AbortedError("the port's GID table changed meanwhile; try again");
    }
    RDMAD_ASSIGN_OR_RETURN(Domain * parent, objects_.FindOwn<Domain>(caller, pinned));
    handle->parts = {parent};
    handle->cached = cached;
    handle->info.domain = parent->info.name;
    handle->info.route = cached->route;
    handle->info.destination = destination;
    handle->info.options = options;
    RDMAD_ASSIGN_OR_RETURN(const AddressHandle* added, Add(caller, name, std::move(handle)));
    return added->info;
  };
  return control_.Call([&] {
    absl::StatusOr<AddressHandleInfo> result = commit();
    if (!result.ok()) router_->cache().Unpin(*cached);
    return result;
  });
}

absl::StatusOr<VectorInfo> Manager::CreateVector(const Caller& caller, const std::string& name,
                                                 const Ref& domain, const std::string& group,
                                                 const RouteOptions& options) {
  if (!group.empty()) RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
  return control_.Call([&]() -> absl::StatusOr<VectorInfo> {
    auto vector = std::make_unique<Vector>();
    RDMAD_ASSIGN_OR_RETURN(vector->domain, objects_.FindOwn<Domain>(caller, domain));
    const Port& port = *vector->domain->port;
    RDMAD_RETURN_IF_ERROR(ValidateRouteOptions(options, port.state.gids.link_layer));
    if (options.gid_index) RDMAD_RETURN_IF_ERROR(port.FindGid(*options.gid_index).status());
    vector->entries.SetCharge(objects_.NewCharge(caller.owner));
    vector->parts = {vector->domain};
    vector->ports = {&port};
    vector->info.options = options;
    vector->info.domain = vector->domain->info.name;
    vector->info.group = group;
    RDMAD_ASSIGN_OR_RETURN(const Vector* added, Add(caller, name, std::move(vector)));
    return added->info;
  });
}

EntryResults Manager::Insert(const Caller& caller, const Ref& vector,
                             std::span<const NewEntry> entries) {
  return control_.Call([&]() -> EntryResults {
    RDMAD_ASSIGN_OR_RETURN(Vector * found, objects_.FindOwn<Vector>(caller, vector));
    return router_->Insert(*found, entries);
  });
}

EntryResults Manager::Remove(const Caller& caller, const Ref& vector,
                             std::span<const EntryKey> keys) {
  return control_.Call([&]() -> EntryResults {
    RDMAD_ASSIGN_OR_RETURN(Vector * found, objects_.FindOwn<Vector>(caller, vector));
    return router_->Remove(*found, keys);
  });
}

EntryResults Manager::Lookup(const Caller& caller, const Ref& vector,
                             std::span<const EntryKey> keys) {
  return control_.Call([&]() -> EntryResults {
    RDMAD_ASSIGN_OR_RETURN(Vector * found, objects_.Find<Vector>(caller, vector));
    std::vector<absl::StatusOr<EntryInfo>> results;
    for (const EntryKey& key : keys) {
      absl::StatusOr<EntryInfo>& entry = results.emplace_back(Router::Lookup(*found, key));
      if (entry.ok() && entry->problem.empty()) {
        entry->problem = std::string(connector_->ProblemWith(entry->address).message());
      }
    }
    return results;
  });
}

absl::StatusOr<std::vector<EntryInfo>> Manager::ListEntries(const Caller& caller, const Ref& vector,
                                                            uint64_t after, size_t limit) {
  return control_.Call([&]() -> absl::StatusOr<std::vector<EntryInfo>> {
    RDMAD_ASSIGN_OR_RETURN(Vector * found, objects_.Find<Vector>(caller, vector));
    const auto& all = found->entries.all();
    std::vector<EntryInfo> page;
    for (auto at = all.upper_bound(after); at != all.end() && page.size() < limit; ++at) {
      if (!found->entries.lapsed().contains(at->first)) page.push_back(Router::InfoOf(at->second));
    }
    return page;
  });
}

void Manager::Follow(uint64_t vector, bool snapshot, std::vector<MemberChange> changes) {
  control_.Post([this, vector, snapshot, changes = std::move(changes)] {
    auto* found = objects_.At<Vector>(vector);
    if (found == nullptr) return;
    ReportMembers(*found, changes);
    router_->Follow(*found, snapshot, changes);
  });
}

void Manager::KeepWithVector(uint64_t vector, std::shared_ptr<void> subscription) {
  control_.Call([&] {
    if (auto* found = objects_.At<Vector>(vector)) found->subscription = std::move(subscription);
  });
}

void Manager::SetGroupTags(uint64_t vector, const transport::GroupTags& tags) {
  control_.Post([this, vector, tags] {
    auto* found = objects_.At<Vector>(vector);
    if (found == nullptr) return;
    found->group_tags = tags;
    OnQueuePairsOf(*found, [&](engine::QueuePair& queue) { queue.OnGroupChanged(tags); });
  });
}

void Manager::FailQueuePairs(uint64_t vector, rings::Failure failure) {
  control_.Post([this, vector, failure] {
    if (const auto* found = objects_.At<Vector>(vector))
      OnQueuePairsOf(*found, [&](engine::QueuePair& queue) { queue.Fail(failure); });
  });
}

void Manager::OnQueuePairsOf(const Vector& vector,
                             const std::function<void(engine::QueuePair&)>& action) {
  for (const auto& [handle, user] : vector.users) {
    if (user->kind() != Kind::kQueuePair) continue;
    const auto& queue = static_cast<const QueuePair&>(*user);
    engines()[queue.completions->info.engine].Run([&](engine::Loop& loop) {
      if (engine::QueuePair* found = loop.FindQueuePair(queue.info.handle)) action(*found);
    });
  }
}

void Manager::LapsedPeerLost(uint64_t vector, uint64_t peer) {
  control_.Post([this, vector, peer] { router_->LapsedPeerLost(vector, peer); });
}

void Manager::RouteWanted(size_t engine, uint64_t vector, uint64_t peer) {
  control_.Post([this, engine, vector, peer] { router_->RouteWanted(engine, vector, peer); });
}

}  // namespace rdmad::resources
