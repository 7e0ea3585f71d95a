// Completion queues, queue pairs, and what their engines report.
#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "common/os/unix_socket.h"
#include "server/resources/manager.h"

namespace rdmad::resources {
namespace {

absl::StatusOr<std::shared_ptr<os::SharedMemory>> MakeRing(const char* label, size_t bytes) {
  RDMAD_ASSIGN_OR_RETURN(os::SharedMemory memory, os::SharedMemory::Create(label, bytes));
  return std::make_shared<os::SharedMemory>(std::move(memory));
}

std::shared_ptr<std::byte> BytesOf(const std::shared_ptr<os::SharedMemory>& memory) {
  return {memory, memory->mapping.data()};
}

}  // namespace

uint32_t MaxQueueDepth(const device::Info& device) {
  return std::bit_floor(std::min(device.max_queue_depth, 16384U));
}

uint32_t MaxCompletionDepth(const device::Info& device) {
  return std::bit_floor(std::min(device.max_completion_depth, 65536U));
}

absl::StatusOr<uint32_t> RingDepth(const std::string& what, uint32_t requested, uint32_t fallback,
                                   uint32_t limit) {
  if (requested == 0) return std::min(fallback, limit);
  if (requested <= limit) return std::bit_ceil(requested);
  return absl::InvalidArgumentError(absl::StrCat(what, " ", requested, " is above the limit of ",
                                                 limit, " on this device; choose a smaller one"));
}

size_t Manager::ChooseEngine(std::optional<uint32_t> completion_vector) {
  if (completion_vector) return *completion_vector % engines_->size();
  return std::min_element(queues_by_engine_.begin(), queues_by_engine_.end()) -
         queues_by_engine_.begin();
}

absl::StatusOr<CompletionQueueInfo> Manager::CreateCompletionQueue(
    const Caller& caller, const CompletionQueueRequest& request) {
  auto queue = std::make_unique<CompletionQueue>();
  CompletionQueueInfo& info = queue->info;
  RDMAD_ASSIGN_OR_RETURN(queue->port, control_.Call([&]() -> absl::StatusOr<Port*> {
    RDMAD_RETURN_IF_ERROR(objects_.CheckNew(caller.owner, CompletionQueue::kKind, request.name));
    queue->charge = objects_.NewCharge(caller.owner);
    info.engine = ChooseEngine(request.completion_vector);
    return ports_.Find(request.device);
  }));
  info.device = queue->port->info;
  RDMAD_ASSIGN_OR_RETURN(info.shape.depth,
                         RingDepth("completion queue depth", request.depth, kDefaultCompletionDepth,
                                   MaxCompletionDepth(info.device)));

  RDMAD_RETURN_IF_ERROR(queue->charge.Add(Quota::kPinnedBytes, info.shape.bytes()));
  queue->cookie = engine::MakeHandle(NextGeneration(), 0);
  RDMAD_ASSIGN_OR_RETURN(queue->ring, MakeRing("rdmad-completions", info.shape.bytes()));
  RDMAD_ASSIGN_OR_RETURN(std::tie(queue->engine_socket, queue->client_socket),
                         os::MakeWakeSockets());
  RDMAD_ASSIGN_OR_RETURN(auto made, queue->port->device->CreateCompletionQueue(
                                        info.engine, info.shape.depth, queue->cookie));
  queue->device = reaper_.Adopt(std::move(made));

  return control_.Call([&]() -> absl::StatusOr<CompletionQueueInfo> {
    RDMAD_ASSIGN_OR_RETURN(CompletionQueue * added, Add(caller, request.name, std::move(queue)));
    info.shape.id = engine::SlotOf(info.handle);
    absl::Status status = engines()[info.engine].Run([&](engine::Loop& loop) {
      return loop.AddCompletionQueue({added->cookie, added->port->index, BytesOf(added->ring),
                                      info.shape, added->engine_socket.get(), added->device});
    });
    if (!status.ok()) {
      objects_.Remove(*added);
      return status;
    }
    ++queues_by_engine_[info.engine];
    return info;
  });
}

struct Manager::QueuePairPlan {
  Domain* domain;
  CompletionQueue* completions;
  Vector* vector;
  rings::QueuePairShape shape;
  Address address;
};

absl::StatusOr<Manager::QueuePairPlan> Manager::PlanQueuePair(const Caller& caller,
                                                              const QueuePairRequest& request) {
  RDMAD_RETURN_IF_ERROR(objects_.CheckNew(caller.owner, QueuePair::kKind, request.name));
  if (!request.messages) RDMAD_RETURN_IF_ERROR(ValidateClientQkey(request.qkey));
  QueuePairPlan plan{};
  RDMAD_ASSIGN_OR_RETURN(plan.domain, objects_.FindOwn<Domain>(caller, request.domain));
  RDMAD_ASSIGN_OR_RETURN(plan.completions,
                         objects_.FindOwn<CompletionQueue>(caller, request.completion_queue));
  const Port& port = *plan.domain->port;
  if (plan.completions->port != &port) {
    return absl::InvalidArgumentError(absl::StrCat(
        Describe(*plan.completions), " is on ", plan.completions->port->name(), " but ",
        Describe(*plan.domain), " is on ", port.name(), "; create both on one device"));
  }
  if (!request.vector.empty()) {
    RDMAD_ASSIGN_OR_RETURN(plan.vector, objects_.FindOwn<Vector>(caller, request.vector));
    if (plan.vector->domain != plan.domain) {
      return absl::InvalidArgumentError(absl::StrCat(Describe(*plan.vector), " belongs to ",
                                                     Describe(*plan.vector->domain),
                                                     "; use a vector of ", Describe(*plan.domain)));
    }
  }

  const uint32_t limit = MaxQueueDepth(port.info);
  RDMAD_ASSIGN_OR_RETURN(plan.shape.send_depth,
                         RingDepth("send depth", request.send_depth, kDefaultQueueDepth, limit));
  RDMAD_ASSIGN_OR_RETURN(plan.shape.receive_depth, RingDepth("receive depth", request.receive_depth,
                                                             kDefaultQueueDepth, limit));
  plan.shape.managed = request.managed;
  if (request.managed && request.messages) {
    plan.shape.area_pages = std::clamp(2 * plan.shape.receive_depth, 64U, 4096U);
  }
  const uint32_t needed = plan.shape.send_depth + plan.shape.receive_depth;
  const CompletionQueueInfo& completions = plan.completions->info;
  if (needed > completions.shape.depth - completions.committed) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the queue pair can have ", needed, " requests outstanding, but ",
                     Describe(*plan.completions), " has room for ",
                     completions.shape.depth - completions.committed, " of its depth of ",
                     completions.shape.depth, "; use a deeper completion queue or smaller depths"));
  }

  RDMAD_ASSIGN_OR_RETURN(const Path path, port.SelectPath(std::nullopt, {}));
  plan.address = path.address;
  return plan;
}

absl::StatusOr<QueuePairInfo> Manager::CreateQueuePair(const Caller& caller,
                                                       const QueuePairRequest& request) {
  QueuePairRequest pinned = request;  // Names could mean other objects by the time that we commit.
  std::shared_ptr<device::ProtectionDomain> domain;
  std::shared_ptr<device::CompletionQueue> completions;
  rings::QueuePairShape shape;
  const Port* port = nullptr;
  size_t engine_index = 0;
  Address address;
  auto queue = std::make_unique<QueuePair>();
  RDMAD_RETURN_IF_ERROR(control_.Call([&]() -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(const QueuePairPlan plan, PlanQueuePair(caller, request));
    pinned.domain = {plan.domain->info.handle};
    pinned.completion_queue = {plan.completions->info.handle};
    domain = plan.domain->device;
    completions = plan.completions->device;
    shape = plan.shape;
    port = plan.domain->port;
    engine_index = plan.completions->info.engine;
    address = plan.address;
    queue->charge = objects_.NewCharge(caller.owner);
    RDMAD_RETURN_IF_ERROR(queue->charge.Add(Quota::kEndpoints));
    return queue->charge.Add(Quota::kPinnedBytes, shape.bytes());
  }));

  reaper_.Wait();  // A queue pair that was just deleted can add completions until then.
  RDMAD_ASSIGN_OR_RETURN(queue->rings, MakeRing("rdmad-work", shape.bytes()));
  queue->remains = std::make_shared<engine::Remains>();
  uint64_t message_port = 0;
  if (request.messages) {
    RDMAD_ASSIGN_OR_RETURN(const auto shared, message_ports_->Open(*port, engine_index, address));
    message_port = shared.handle;
    address = shared.address;
  } else {
    RDMAD_ASSIGN_OR_RETURN(
        auto made, domain->CreateQueuePair(*completions,
                                           {shape.send_depth, shape.receive_depth, request.qkey}));
    queue->device = reaper_.Adopt(std::move(made), domain, completions, queue->remains);
    address.qpn = queue->device->number();
    address.qkey = request.qkey;
  }

  return control_.Call([&]() -> absl::StatusOr<QueuePairInfo> {
    RDMAD_ASSIGN_OR_RETURN(const QueuePairPlan plan, PlanQueuePair(caller, pinned));
    QueuePairInfo& info = queue->info;
    queue->completions = plan.completions;
    queue->vector = plan.vector;
    queue->parts = {plan.domain, plan.completions};
    if (plan.vector != nullptr) {
      queue->parts.push_back(plan.vector);
      info.vector = plan.vector->info.name;
    }
    info.domain = plan.domain->info.name;
    info.completion_queue = plan.completions->info.name;
    info.address = address;
    info.address.incarnation = NewIncarnation();
    queue->first_address = info.address;
    RDMAD_ASSIGN_OR_RETURN(QueuePair * added, Add(caller, request.name, std::move(queue)));
    info.shape = shape;
    info.shape.id = engine::SlotOf(info.handle);
    plan.completions->info.committed += shape.send_depth + shape.receive_depth;

    router_->AddQueuePair(*added);
    engines()[plan.completions->info.engine].Run([&](engine::Loop& loop) {
      loop.AddQueuePair(
          {.handle = info.handle,
           .domain = plan.domain->info.handle,
           .completion_queue = plan.completions->cookie,
           .vector = plan.vector != nullptr ? plan.vector->info.handle : 0,
           .rings = BytesOf(added->rings),
           .shape = info.shape,
           .address = info.address,
           .device = added->device,
           .message_port = message_port,
           .confirms = request.confirm_receives,
           .owner = added->charge.holder().number,
           .group = plan.vector != nullptr ? plan.vector->group_tags : transport::GroupTags()});
    });
    // A confirm reaches its sender only through the engine.
    if (request.managed && request.messages)
      direct_rings_->AddQueuePair(*added, /*may_receive=*/!request.confirm_receives);
    Readdress(*added);  // The port may have changed meanwhile.
    return info;
  });
}

std::vector<PortAddress> Manager::AddMessagePorts(uint64_t vector, size_t engine) {
  std::vector<std::pair<const Port*, Address>> others;
  control_.Call([&] {
    const auto* found = objects_.At<Vector>(vector);
    for (const Port* port : ports_.usable()) {
      if (found == nullptr || port == found->ports.front()) continue;
      const absl::StatusOr<Path> path = port->SelectPath(std::nullopt, {});
      if (path.ok() && others.size() + 1 < kMaxPorts) others.emplace_back(port, path->address);
    }
  });
  std::vector<PortAddress> addresses;
  for (const auto& other : others) {
    const Port* port = other.first;
    const auto shared = message_ports_->Open(*port, engine, other.second);
    if (!shared.ok()) {
      spdlog::warn("an endpoint does without port {}: {}", port->name(),
                   std::string(shared.status().message()));
      continue;
    }
    addresses.push_back({shared->address, port->rail});
    control_.Call([&] {
      if (auto* found = objects_.At<Vector>(vector)) found->ports.push_back(port);
    });
  }
  return addresses;
}

absl::StatusOr<EndpointInfo> Manager::CreateEndpoint(const Caller& caller,
                                                     const EndpointInfo& parts) {
  return control_.Call([&]() -> absl::StatusOr<EndpointInfo> {
    auto endpoint = std::make_unique<Endpoint>();
    endpoint->info = parts;
    RDMAD_ASSIGN_OR_RETURN(Region * region,
                           objects_.FindOwn<Region>(caller, {parts.region.handle}));
    RDMAD_ASSIGN_OR_RETURN(QueuePair * queue,
                           objects_.FindOwn<QueuePair>(caller, {parts.queue_pair.handle}));
    endpoint->parts = queue->parts;
    endpoint->parts.insert(endpoint->parts.end(), {region, queue});
    endpoint->info.completion_queue = queue->completions->info;
    RDMAD_ASSIGN_OR_RETURN(const Endpoint* added, Add(caller, parts.name, std::move(endpoint)));
    Readdress(*queue);
    return added->info;
  });
}

void Manager::NameEndpoint(const EndpointInfo& endpoint) {
  engines()[endpoint.completion_queue.engine].Run(
      [&](engine::Loop& loop) { loop.NameQueuePair(endpoint.queue_pair.handle, endpoint.member); });
}

void Manager::LeaveEngine(QueuePair& queue) {
  if (!std::exchange(queue.in_engine, false)) return;
  direct_rings_->RemoveQueuePair(queue);
  engine::Engine& owner = engines()[queue.completions->info.engine];
  if (owner.Run([&](engine::Loop& loop) { return loop.StopQueuePair(queue.info.handle); })) {
    reaper_.Wait();
  }
  *queue.remains =
      owner.Run([&](engine::Loop& loop) { return loop.RemoveQueuePair(queue.info.handle); });
  router_->RemoveQueuePair(queue);
  queue.remains = nullptr;
  queue.device = nullptr;
}

void Manager::QueueHalted(uint64_t handle) {
  control_.Post([this, handle] {
    const auto* queue = objects_.At<QueuePair>(handle);
    if (queue == nullptr || queue->device == nullptr) return;
    workers_.Post([this, handle, device = queue->device, engine = queue->completions->info.engine] {
      const absl::Status status = device->Reset();
      if (!status.ok()) spdlog::error("{}", std::string(status.message()));
      engines()[engine].Run([&](engine::Loop& loop) { loop.FinishReset(handle, status.ok()); });
      control_.Post([this, handle] {
        if (auto* reset = objects_.At<QueuePair>(handle)) Readdress(*reset);
      });
    });
  });
}

void Manager::QueueFailed(uint64_t handle, rings::Failure failure) {
  control_.Post([this, handle, failure] {
    auto* queue = objects_.At<QueuePair>(handle);
    if (queue == nullptr) return;
    spdlog::warn("{} of {} has stopped: {}", Describe(*queue), queue->info.owner_name,
                 rings::Describe(failure));
    queue->info.failure = failure;
    LeaveEngine(*queue);
    if (!endpoint_events_) return;
    for (const auto& [id, user] : queue->users) {
      reporter_.Post([failed = endpoint_events_->failed,
                      info = static_cast<Endpoint*>(user)->info] { failed(info); });
    }
  });
}

void Manager::SetEndpointEvents(std::optional<EndpointEvents> events) {
  control_.Call([&] { endpoint_events_ = std::move(events); });
  reporter_.Drain();
}

}  // namespace rdmad::resources
