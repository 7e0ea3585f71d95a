#include "server/objects/succession.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/runtime/slots.h"

namespace rdmad::resources {
namespace {

absl::Status CarryMemory(os::Snapshot& snapshot, const std::shared_ptr<os::SharedMemory>& memory,
                         Heritage& heritage) {
  const size_t bytes = snapshot.Value(memory != nullptr ? memory->mapping.bytes().size() : 0);
  snapshot.File(memory != nullptr ? memory->file : heritage.memory.emplace().file);
  RDMAD_RETURN_IF_ERROR(snapshot.status());
  if (!snapshot.loading()) return absl::OkStatus();
  RDMAD_ASSIGN_OR_RETURN(heritage.memory->mapping,
                         os::Mapping::Create(heritage.memory->file, bytes));
  return absl::OkStatus();
}

// The handle of the part of that kind, if it has one.
Ref CarryPart(Archive& archive, const Object& object, Kind kind) {
  const auto part = std::ranges::find(object.parts, kind, &Object::kind);
  return {archive.Value(part != object.parts.end() ? (*part)->identity().handle : 0)};
}

size_t EngineOfUsers(const Vector& vector) {
  for (const auto& [handle, user] : vector.users) {
    if (user->kind() == Kind::kQueuePair)
      return static_cast<QueuePair*>(user)->completions->info.engine;
  }
  return 0;
}

absl::Status CannotInherit(Kind kind, const Identity& identity, const absl::Status& cause) {
  if (cause.ok() || absl::IsDataLoss(cause)) return cause;
  return {cause.code(), absl::StrCat("cannot take over ", ToString(kind), " ", Quote(identity.name),
                                     " of ", identity.owner_name, ": ", cause.message())};
}

}  // namespace

size_t Succession::EnginesInUse() {
  return parts_.threads.Call([this] {
    size_t count = 0;
    for (Object* queue : parts_.table.List({.admin = true}, Kind::kCompletionQueue, 0, SIZE_MAX)) {
      const CompletionQueueInfo& info = static_cast<CompletionQueue*>(queue)->info;
      if (info.owner != kDaemon) count = std::max(count, info.engine + 1);
    }
    return count;
  });
}

void Succession::HoldGroupUpdates() {
  // Each call waits for the engines, whose answers an update under way needs.
  while (!parts_.threads.Call([this] { return parts_.router.HoldUpdates(); })) continue;
}

void Succession::ReleaseGroupUpdates() {
  parts_.threads.control.Post([this] { parts_.router.ReleaseUpdates(); });
}

void Succession::AwaitRoutes() {
  parts_.threads.control.Drain();
  parts_.router.cache().Drain();
  parts_.threads.control.Drain();
}

absl::Status Succession::Carry(os::Snapshot& snapshot) {
  RDMAD_RETURN_IF_ERROR(parts_.threads.Call([&] {
    // A successor's control thread has no other work yet, so the slow calls may run on it.
    os::must_not_block = !snapshot.loading();
    absl::Status status = CarryOnControl(snapshot);
    os::must_not_block = true;
    first_of_table_.clear();
    return status;
  }));
  if (!snapshot.loading()) return absl::OkStatus();
  for (const auto& make : std::exchange(address_handles_, {})) RDMAD_RETURN_IF_ERROR(make());
  parts_.threads.Call([this] { parts_.table.EndInheriting(); });
  return absl::OkStatus();
}

absl::Status Succession::CarryOnControl(os::Snapshot& snapshot) {
  const uint64_t generation = snapshot.Value(runtime::NextGeneration());
  if (snapshot.loading()) runtime::GenerationCounter() = generation;
  RDMAD_RETURN_IF_ERROR(CarryPorts(snapshot));
  // Oldest first, so that each comes after its parts.
  std::vector<Object*> objects;
  for (const OwnerId owner : snapshot.loading() ? std::vector<OwnerId>() : parts_.table.owners()) {
    if (owner != kDaemon)
      std::ranges::reverse_copy(parts_.table.OwnedBy(owner), std::back_inserter(objects));
  }
  objects.resize(snapshot.Count(objects.size()));
  for (Object* object : objects) {
    const Kind kind = snapshot.Value(object != nullptr ? object->kind() : Kind());
    Identity identity = object != nullptr ? object->identity() : Identity();
    snapshot(identity.handle, identity.name, identity.owner, identity.owner_name);
    RDMAD_RETURN_IF_ERROR(snapshot.status());
    // By Kind.
    static constexpr std::array kCarriers = {
        &Succession::CarryAs<Domain>,          &Succession::CarryAs<Region>,
        &Succession::CarryAs<CompletionQueue>, &Succession::CarryAs<QueuePair>,
        &Succession::CarryAs<AddressHandle>,   &Succession::CarryAs<Vector>,
        &Succession::CarryAs<Endpoint>};
    const auto carry = kCarriers.at(static_cast<size_t>(kind));
    RDMAD_RETURN_IF_ERROR(
        CannotInherit(kind, identity, (this->*carry)(snapshot, object, identity)));
  }
  parts_.direct_rings.Carry(snapshot);
  return snapshot.status();
}

absl::Status Succession::CarryPorts(os::Snapshot& snapshot) {
  std::vector<std::string> names;
  for (const Port& port : parts_.ports) names.push_back(port.name());
  auto message_ports = parts_.message_ports.List();
  snapshot(names, message_ports);
  if (!snapshot.loading()) return absl::OkStatus();
  for (const auto& [former_index, engine, qpn] : message_ports) {
    const absl::StatusOr<Port*> port = parts_.ports.Find(names.at(former_index));
    if (!port.ok() || engine >= parts_.threads.engines.size()) continue;
    RDMAD_ASSIGN_OR_RETURN(Path path, (*port)->SelectPath(std::nullopt, {}));
    path.address.qpn = qpn;
    RDMAD_RETURN_IF_ERROR(parts_.message_ports.Open(**port, engine, path.address).status());
    port_map_[former_index] = (*port)->index;
  }
  return absl::OkStatus();
}

std::string Succession::ChoosePort(const std::string& former, bool for_messages) {
  if (!for_messages || parts_.ports.Find(former).ok()) return former;
  const absl::StatusOr<Port*> fastest = parts_.ports.Fastest();
  return fastest.ok() ? (*fastest)->name() : former;
}

template <typename T>
absl::Status Succession::CarryAs(os::Snapshot& snapshot, Object* object, const Identity& identity) {
  if (object != nullptr) return Carry(snapshot, static_cast<T&>(*object));
  T blank;
  blank.identity() = identity;
  return Carry(snapshot, blank);
}

absl::Status Succession::Carry(os::Snapshot& snapshot, Domain& old) {
  const std::string port = snapshot.Value(PortName(old.info.device));
  snapshot(old.for_rc);
  if (!snapshot.loading()) return absl::OkStatus();
  return parts_.memory
      .CreateDomain({old.info.owner}, old.info.name, ChoosePort(port, old.for_rc), old.for_rc,
                    old.info.handle)
      .status();
}

absl::Status Succession::Carry(os::Snapshot& snapshot, Region& old) {
  Heritage heritage{old.info.handle};
  const Ref domain = CarryPart(snapshot, old, Kind::kProtectionDomain);
  RDMAD_RETURN_IF_ERROR(CarryMemory(snapshot, old.memory, heritage));
  if (!snapshot.loading()) return absl::OkStatus();
  return parts_.memory.InheritRegion({old.info.owner}, old.info.name, domain, heritage).status();
}

absl::Status Succession::Carry(os::Snapshot& snapshot, CompletionQueue& old) {
  const std::string port = snapshot.Value(PortName(old.info.device));
  snapshot(old.info.shape, old.info.engine, old.cookie, old.only_messages, old.holder, old.used,
           old.managed);
  snapshot.File(*old.engine_socket);
  snapshot.File(old.client_socket);
  Heritage heritage{
      .handle = old.info.handle, .engine_name = old.cookie, .engine = old.info.engine};
  RDMAD_RETURN_IF_ERROR(CarryMemory(snapshot, old.ring, heritage));
  if (!snapshot.loading()) return absl::OkStatus();
  if (heritage.engine >= parts_.threads.engines.size())
    return absl::AbortedError("it was made meanwhile, on an engine that is to go; try again");
  heritage.engine_socket = std::move(*old.engine_socket);
  heritage.client_socket = std::move(old.client_socket);
  const CompletionQueueRequest request{.name = old.info.name,
                                       .device = ChoosePort(port, old.only_messages),
                                       .depth = old.info.shape.depth,
                                       .only_messages = old.only_messages};
  RDMAD_RETURN_IF_ERROR(
      parts_.queues.CreateCompletionQueue({old.info.owner}, request, &heritage).status());
  CompletionQueue& made = *parts_.table.At<CompletionQueue>(old.info.handle);
  std::tie(made.holder, made.used, made.managed) = std::tie(old.holder, old.used, old.managed);
  return absl::OkStatus();
}

absl::Status Succession::Carry(os::Snapshot& snapshot, QueuePair& old) {
  QueuePairInfo& info = old.info;
  QueuePairRequest request{.name = info.name,
                           .domain = CarryPart(snapshot, old, Kind::kProtectionDomain),
                           .completion_queue = CarryPart(snapshot, old, Kind::kCompletionQueue),
                           .vector = CarryPart(snapshot, old, Kind::kAddressVector)};
  const uint64_t table = snapshot.Value(old.table != nullptr ? old.table->id : 0);
  snapshot(info.shape, info.address, info.failure, old.confirms, old.holder, old.used,
           old.handle_peers);
  Heritage heritage{.handle = info.handle,
                    .engine_name = table,
                    .address = info.address,
                    .failure = info.failure};
  RDMAD_RETURN_IF_ERROR(CarryMemory(snapshot, old.rings, heritage));
  if (snapshot.loading()) {
    request.send_depth = info.shape.send_depth;
    request.receive_depth = info.shape.receive_depth;
    request.qkey = info.address.qkey;
    request.messages = info.address.qkey == kTransportQkey;
    request.confirm_receives = old.confirms;
    request.managed = info.shape.managed;
    RDMAD_RETURN_IF_ERROR(parts_.queues.CreateQueuePair({info.owner}, request, &heritage).status());
  }
  QueuePair& made = *parts_.table.At<QueuePair>(info.handle);
  std::tie(made.holder, made.used, made.handle_peers) =
      std::tuple(old.holder, old.used, old.handle_peers);
  if (made.vector == nullptr) parts_.router.Carry(snapshot, *made.table);
  return absl::OkStatus();
}

absl::Status Succession::Carry(os::Snapshot& snapshot, AddressHandle& old) {
  const Ref domain = CarryPart(snapshot, old, Kind::kProtectionDomain);
  snapshot(old.info.destination, old.info.options, old.info.route.flow_label, old.sent_through);
  if (!snapshot.loading()) return absl::OkStatus();
  address_handles_.emplace_back([this, domain, info = old.info, sent_through = old.sent_through] {
    RouteOptions options = info.options;
    options.flow_label = info.route.flow_label;
    const auto made = parts_.addresses.CreateAddressHandle({info.owner}, info.name, domain,
                                                           info.destination, options, info.handle);
    RDMAD_RETURN_IF_ERROR(CannotInherit(Kind::kAddressHandle, info, made.status()));
    parts_.threads.Call([&] {
      AddressHandle& handle = *parts_.table.At<AddressHandle>(info.handle);
      handle.info.options = info.options;
      handle.sent_through = sent_through;
    });
    return absl::OkStatus();
  });
  return absl::OkStatus();
}

absl::Status Succession::Carry(os::Snapshot& snapshot, Vector& old) {
  const Ref domain = CarryPart(snapshot, old, Kind::kProtectionDomain);
  const uint64_t table = snapshot.Value(old.table != nullptr ? old.table->id : 0);
  const bool takes_all_ports = snapshot.Value(old.table != nullptr && old.table->takes_all_ports);
  const size_t engine = snapshot.Value(EngineOfUsers(old));
  snapshot(old.info.group, old.info.options, old.viewer, old.insertions);
  const Vector*& sibling = first_of_table_[table];
  if (snapshot.loading()) {
    const Heritage heritage{old.info.handle, sibling == nullptr ? table : 0};
    RDMAD_RETURN_IF_ERROR(parts_.addresses
                              .CreateVector({old.info.owner}, old.info.name, domain, old.info.group,
                                            old.info.options, &heritage)
                              .status());
    if (takes_all_ports) parts_.addresses.AddMessagePorts(old.info.handle, engine);
  }
  Vector& made = *parts_.table.At<Vector>(old.info.handle);
  if (sibling == nullptr) parts_.router.Carry(snapshot, *made.table);
  if (snapshot.loading() && !old.viewer.empty()) {
    made.viewer = old.viewer;
    made.insertions = old.insertions;
    parts_.addresses.ShareInherited(made, sibling);
  }
  if (sibling == nullptr) sibling = &made;
  return absl::OkStatus();
}

absl::Status Succession::Carry(os::Snapshot& snapshot, Endpoint& old) {
  EndpointInfo& info = old.info;
  snapshot(info.group, info.member, info.blob, info.ports, info.region.handle,
           info.queue_pair.handle);
  if (!snapshot.loading()) return absl::OkStatus();
  RDMAD_RETURN_IF_ERROR(snapshot.status());
  const QueuePair& queue = *parts_.table.At<QueuePair>(info.queue_pair.handle);
  info.domain = queue.vector->domain->info;
  info.region = parts_.table.At<Region>(info.region.handle)->info;
  info.queue_pair = queue.info;
  info.vector = queue.vector->Report();
  const std::vector<PortAddress> published = std::exchange(info.ports, {});
  RDMAD_ASSIGN_OR_RETURN(EndpointInfo made, parts_.queues.CreateEndpoint({info.owner}, info));
  if (queue.in_engine && made.ports != published) moved_.push_back(std::move(made));
  return absl::OkStatus();
}

}  // namespace rdmad::resources
