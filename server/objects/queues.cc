#include "server/objects/queues.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "common/os/unix_socket.h"
#include "common/os/wakeups.h"
#include "dataplane/device/queue_limits.h"
#include "server/objects/addresses.h"

namespace rdmad::resources {

namespace {

absl::StatusOr<std::shared_ptr<os::SharedMemory>> MakeRing(const char* label, size_t bytes,
                                                           Heritage* heritage) {
  if (heritage != nullptr) return std::make_shared<os::SharedMemory>(*std::move(heritage->memory));
  RDMAD_ASSIGN_OR_RETURN(os::SharedMemory memory, os::SharedMemory::Create(label, bytes));
  return std::make_shared<os::SharedMemory>(std::move(memory));
}

std::shared_ptr<std::byte> BytesOf(const std::shared_ptr<os::SharedMemory>& memory) {
  return {memory, memory->mapping.data()};
}

// Messages complete in the engine, and some adapters have few completion queues.
class EmptyQueue final : public device::CompletionQueue {
 public:
  int Poll(std::span<device::Completion> /*completions*/) noexcept override { return 0; }
  bool Arm() noexcept override { return true; }
};

Router::QueuePairSite SiteOf(const QueuePair& queue) {
  return {queue.info.handle, queue.completions->port, queue.completions->info.engine,
          &queue.info.address, queue.table.get()};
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

absl::Status CheckWorking(QueuePair& queue) {
  if (queue.in_engine) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(Describe(queue), " has stopped: ", rings::Describe(queue.info.failure)));
}

size_t Queues::ChooseEngine(const CompletionQueueRequest& request, const Port& port) {
  queues_by_engine_.resize(threads_.engines.size());
  const size_t engines = threads_.engines.size() - spare_engines_;
  if (request.completion_vector) return *request.completion_vector % engines;
  const auto rank = [&](size_t engine) {
    const bool near =
        request.any_port || std::ranges::count(port.near_cpus, threads_.engines[engine].cpu()) != 0;
    return std::pair(!near, queues_by_engine_[engine]);
  };
  size_t best = 0;
  for (size_t engine = 1; engine < engines; ++engine) {
    if (rank(engine) < rank(best)) best = engine;
  }
  return best;
}

absl::StatusOr<CompletionQueueInfo> Queues::CreateCompletionQueue(
    const Caller& caller, const CompletionQueueRequest& request, Heritage* heritage) {
  auto queue = std::make_unique<CompletionQueue>();
  CompletionQueueInfo& info = queue->info;
  RDMAD_ASSIGN_OR_RETURN(queue->port, threads_.Call([&]() -> absl::StatusOr<Port*> {
    RDMAD_RETURN_IF_ERROR(table_.CheckNew(caller.owner, CompletionQueue::kKind, request.name));
    queue->charge = table_.NewCharge(caller.owner);
    RDMAD_ASSIGN_OR_RETURN(Port * port, ports_.Find(request.device));
    info.engine = ChooseEngine(request, *port);
    return port;
  }));
  info.device = queue->port->info;
  RDMAD_ASSIGN_OR_RETURN(info.shape.depth,
                         RingDepth("completion queue depth", request.depth, kDefaultCompletionDepth,
                                   MaxCompletionDepth(info.device)));

  RDMAD_RETURN_IF_ERROR(queue->charge.Add(access::Quota::kPinnedBytes, info.shape.bytes()));
  RDMAD_ASSIGN_OR_RETURN(queue->ring, MakeRing("rdmad-completions", info.shape.bytes(), heritage));
  if (heritage != nullptr) {
    info.handle = heritage->handle;
    info.engine = heritage->engine;
    queue->cookie = heritage->engine_name;
    *queue->engine_socket = std::move(heritage->engine_socket);
    queue->client_socket = std::move(heritage->client_socket);
  } else {
    queue->cookie = engine::MakeHandle(runtime::NextGeneration(), 0);
    RDMAD_ASSIGN_OR_RETURN(std::tie(*queue->engine_socket, queue->client_socket),
                           os::MakeWakeSockets());
  }
  queue->only_messages = request.only_messages;
  std::unique_ptr<device::CompletionQueue> made = std::make_unique<EmptyQueue>();
  if (!request.only_messages) {
    RDMAD_ASSIGN_OR_RETURN(made, queue->port->device->CreateCompletionQueue(
                                     info.engine, info.shape.depth, queue->cookie));
  }
  RDMAD_RETURN_IF_ERROR(
      threads_.engines[info.engine].Watch(queue->engine_socket->get(), queue->cookie));
  queue->device = threads_.reaper.Adopt(std::move(made));

  return threads_.Call([&]() -> absl::StatusOr<CompletionQueueInfo> {
    RDMAD_ASSIGN_OR_RETURN(CompletionQueue * added,
                           table_.Add(caller.owner, request.name, std::move(queue)));
    info.shape.id = engine::SlotOf(info.handle);
    engine::Engine& engine = threads_.engines[info.engine];
    engine.Post([spec = engine::CompletionQueueSpec{
                     added->cookie, added->port->index, BytesOf(added->ring), info.shape,
                     added->engine_socket->get(), added->device,
                     heritage != nullptr}](engine::Loop& loop) { loop.AddCompletionQueue(spec); });
    added->release = [this, added, &engine] {
      added->WakeWaiters();
      --queues_by_engine_[added->info.engine];
      engine.Post([this, cookie = added->cookie, socket = added->engine_socket,
                   ring = added->ring](engine::Loop& loop) mutable {
        loop.RemoveCompletionQueue(cookie);
        threads_.reaper.Drop(std::move(socket), std::move(ring));
      });
    };
    ++queues_by_engine_[info.engine];
    return info;
  });
}

struct Queues::QueuePairPlan {
  Domain* domain;
  CompletionQueue* completions;
  Vector* vector;
  rings::QueuePairShape shape;
  Address address;
};

absl::StatusOr<Queues::QueuePairPlan> Queues::PlanQueuePair(const Caller& caller,
                                                            const QueuePairRequest& request) {
  RDMAD_RETURN_IF_ERROR(table_.CheckNew(caller.owner, QueuePair::kKind, request.name));
  if (!request.messages) RDMAD_RETURN_IF_ERROR(ValidateClientQkey(request.qkey));
  QueuePairPlan plan{};
  RDMAD_ASSIGN_OR_RETURN(plan.domain, table_.FindOwn<Domain>(caller, request.domain));
  RDMAD_ASSIGN_OR_RETURN(plan.completions,
                         table_.FindOwn<CompletionQueue>(caller, request.completion_queue));
  const Port& port = *plan.domain->port;
  if (plan.completions->port != &port) {
    return absl::InvalidArgumentError(absl::StrCat(
        Describe(*plan.completions), " is on ", plan.completions->port->name(), " but ",
        Describe(*plan.domain), " is on ", port.name(), "; create both on one device"));
  }
  if (plan.completions->only_messages && !request.messages) {
    return absl::InvalidArgumentError(
        Describe(*plan.completions) +
        " belongs to a message endpoint; create another for datagrams");
  }
  if (!request.vector.empty()) {
    RDMAD_ASSIGN_OR_RETURN(plan.vector, table_.FindOwn<Vector>(caller, request.vector));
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

absl::StatusOr<QueuePairInfo> Queues::CreateQueuePair(const Caller& caller,
                                                      const QueuePairRequest& request,
                                                      Heritage* heritage) {
  QueuePairRequest pinned = request;  // Names could mean other objects by the time that we commit.
  std::shared_ptr<device::ProtectionDomain> domain;
  std::shared_ptr<device::CompletionQueue> completions;
  rings::QueuePairShape shape;
  const Port* port = nullptr;
  size_t engine_index = 0;
  Address address;
  auto queue = std::make_unique<QueuePair>();
  RDMAD_RETURN_IF_ERROR(threads_.Call([&]() -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(const QueuePairPlan plan, PlanQueuePair(caller, request));
    pinned.domain = {plan.domain->info.handle};
    pinned.completion_queue = {plan.completions->info.handle};
    domain = plan.domain->device;
    completions = plan.completions->device;
    shape = plan.shape;
    port = plan.domain->port;
    engine_index = plan.completions->info.engine;
    address = plan.address;
    queue->charge = table_.NewCharge(caller.owner);
    RDMAD_RETURN_IF_ERROR(queue->charge.Add(access::Quota::kEndpoints));
    return queue->charge.Add(access::Quota::kPinnedBytes, shape.bytes());
  }));

  threads_.reaper.Wait();  // A queue pair that was just deleted can add completions until then.
  RDMAD_ASSIGN_OR_RETURN(queue->rings, MakeRing("rdmad-work", shape.bytes(), heritage));
  queue->keep_alive = std::make_shared<engine::KeepAlive>();
  uint64_t message_port = 0;
  if (request.messages) {
    RDMAD_ASSIGN_OR_RETURN(const auto shared, message_ports_.Open(*port, engine_index, address));
    message_port = shared.handle;
    address = shared.address;
  } else {
    RDMAD_ASSIGN_OR_RETURN(
        auto made,
        domain->CreateQueuePair(
            *completions, {.send_depth = shape.send_depth,
                           .receive_depth = shape.receive_depth,
                           .qkey = request.qkey,
                           .wished_number = heritage != nullptr ? heritage->address.qpn : 0}));
    queue->device = threads_.reaper.Adopt(std::move(made), domain, completions, queue->keep_alive);
    address.qpn = queue->device->number();
    address.qkey = request.qkey;
  }

  return threads_.Call([&]() -> absl::StatusOr<QueuePairInfo> {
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
    if (heritage != nullptr) {
      info.handle = heritage->handle;
      info.failure = heritage->failure;
      info.address.incarnation = heritage->address.incarnation;
      // Its receive buffers are only known to hold that much.
      info.address.mtu = std::min(address.mtu, heritage->address.mtu);
    }
    queue->confirms = request.confirm_receives;
    queue->first_address = info.address;
    RDMAD_ASSIGN_OR_RETURN(QueuePair * added,
                           table_.Add(caller.owner, request.name, std::move(queue)));
    info.shape = shape;
    info.shape.id = engine::SlotOf(info.handle);
    plan.completions->info.committed += shape.send_depth + shape.receive_depth;
    plan.completions->managed |= request.managed;
    added->table = plan.vector != nullptr
                       ? plan.vector->table
                       : router_.NewTable(plan.domain->device, *plan.domain->port,
                                          table_.NewCharge(caller.owner),
                                          heritage != nullptr ? heritage->engine_name : 0);

    added->release = [this, added] {
      LeaveEngine(*added);
      ForgetHandlePeers(router_, *added, std::nullopt);
      const rings::QueuePairShape& own = added->info.shape;
      added->completions->info.committed -= own.send_depth + own.receive_depth;
    };
    added->in_engine = info.failure == rings::Failure::kNone;
    if (!added->in_engine) return info;

    const Router::QueuePairSite site = SiteOf(*added);
    router_.AddQueuePair(site);
    const engine::QueuePairSpec spec{.handle = info.handle,
                                     .domain = plan.domain->info.handle,
                                     .completion_queue = plan.completions->cookie,
                                     .vector = site.table->id,
                                     .rings = BytesOf(added->rings),
                                     .shape = info.shape,
                                     .address = info.address,
                                     .device = added->device,
                                     .message_port = message_port,
                                     .confirms = request.confirm_receives,
                                     .owner = added->charge.identity().number,
                                     .group = site.table->group_tags,
                                     .spare_grants = added->charge.account() != nullptr
                                                         ? added->charge.account()->spare_grants()
                                                         : nullptr,
                                     .inherited = heritage != nullptr};
    threads_.engines[site.engine].Post([spec](engine::Loop& loop) { loop.AddQueuePair(spec); });
    // A confirm reaches its sender only through the engine.
    if (request.managed && request.messages)
      direct_rings_.AddQueuePair(*added, /*may_receive=*/!request.confirm_receives);
    Readdress(*added);  // The port may have changed meanwhile.
    return info;
  });
}

absl::StatusOr<EndpointInfo> Queues::CreateEndpoint(const Caller& caller,
                                                    const EndpointInfo& parts) {
  return threads_.Call([&]() -> absl::StatusOr<EndpointInfo> {
    auto endpoint = std::make_unique<Endpoint>();
    endpoint->info = parts;
    RDMAD_ASSIGN_OR_RETURN(Region * region, table_.FindOwn<Region>(caller, {parts.region.handle}));
    RDMAD_ASSIGN_OR_RETURN(QueuePair * queue,
                           table_.FindOwn<QueuePair>(caller, {parts.queue_pair.handle}));
    endpoint->parts = queue->parts;
    endpoint->parts.insert(endpoint->parts.end(), {region, queue});
    endpoint->info.completion_queue = queue->completions->info;
    RDMAD_ASSIGN_OR_RETURN(const Endpoint* added,
                           table_.Add(caller.owner, parts.name, std::move(endpoint)));
    Readdress(*queue);
    return added->info;
  });
}

void Queues::NameEndpoint(const EndpointInfo& endpoint) {
  threads_.engines[endpoint.completion_queue.engine].Run(
      [&](engine::Loop& loop) { loop.NameQueuePair(endpoint.queue_pair.handle, endpoint.member); });
}

void Queues::FailEndpoint(size_t engine, uint64_t queue, rings::Failure failure) {
  threads_.engines[engine].Post([queue, failure](engine::Loop& loop) {
    if (engine::QueuePair* found = loop.FindQueuePair(queue)) found->Fail(failure);
  });
}

void Queues::LeaveEngine(QueuePair& queue) {
  if (!std::exchange(queue.in_engine, false)) return;
  direct_rings_.RemoveQueuePair(queue);
  engine::Engine& engine = threads_.engines[queue.completions->info.engine];
  const uint64_t handle = queue.info.handle;
  engine.Post([this, &engine, handle](engine::Loop& loop) {
    if (!loop.StopQueuePair(handle)) return;
    // Its removal tells the client that no device can touch its memory, so that must be true first.
    engine.PauseCommands();
    threads_.reaper.WhenDone([&engine] { engine.ResumeCommands(); });
  });
  engine.Post([this, handle, rings = queue.rings, keep_alive = std::move(queue.keep_alive),
               device = std::move(queue.device)](engine::Loop& loop) mutable {
    *keep_alive = loop.RemoveQueuePair(handle);
    threads_.reaper.Drop(std::move(rings), std::move(keep_alive), std::move(device));
  });
  router_.RemoveQueuePair(SiteOf(queue));
}

void Queues::QueueHalted(uint64_t handle) {
  threads_.control.Post([this, handle] {
    const auto* queue = table_.At<QueuePair>(handle);
    if (queue == nullptr || queue->device == nullptr) return;
    threads_.workers.Post(
        [this, handle, device = queue->device, engine = queue->completions->info.engine] {
          ResetDevice(handle, *device, engine);
        });
  });
}

void Queues::ResetDevice(uint64_t handle, device::QueuePair& device, size_t engine) {
  const absl::Status status = device.Reset();
  if (!status.ok()) spdlog::error("{}", std::string(status.message()));
  threads_.engines[engine].Run([&](engine::Loop& loop) { loop.FinishReset(handle, status.ok()); });
  threads_.control.Post([this, handle] {
    if (auto* reset = table_.At<QueuePair>(handle)) Readdress(*reset);
  });
}

void Queues::QueueFailed(uint64_t handle, rings::Failure failure) {
  threads_.control.Post([this, handle, failure] {
    auto* queue = table_.At<QueuePair>(handle);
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

void Queues::SetEndpointEvents(std::optional<EndpointEvents> events) {
  threads_.Call([&] { endpoint_events_ = std::move(events); });
  reporter_.Drain();
}

void Queues::ReaddressAll() {
  for (Object* object : table_.List({.admin = true}, Kind::kQueuePair, 0, SIZE_MAX)) {
    Readdress(static_cast<QueuePair&>(*object));
  }
}

void Queues::Readdress(QueuePair& queue) {
  if (!queue.in_engine) return;
  const Port& port = *queue.completions->port;
  const auto for_messages = [&](const Port& each) {
    Address address = message_ports_.AddressOn(each, queue.completions->info.engine);
    address.incarnation = queue.first_address.incarnation;
    return address;
  };
  Address& address = queue.info.address;
  if (queue.device != nullptr) {
    address = port.Follow(queue.first_address, address);
    address.qpn = queue.device->number();
  } else {
    address = for_messages(port);
  }
  for (const auto& [handle, user] : queue.users) {
    EndpointInfo& info = static_cast<Endpoint*>(user)->info;
    info.queue_pair.address = address;
    const std::vector<PortAddress> before = std::exchange(info.ports, {port.Publish(address)});
    if (queue.vector != nullptr) {
      for (const Port* other : std::span(queue.vector->table->ports).subspan(1))
        info.ports.push_back(other->Publish(for_messages(*other)));
    }
    if (before.empty() || info.ports == before || !endpoint_events_) continue;
    reporter_.Post([moved = endpoint_events_->moved, info] { moved(info); });
  }
}

}  // namespace rdmad::resources
