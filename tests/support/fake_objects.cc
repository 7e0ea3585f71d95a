// The objects that a fake device hands out, and the rules for their lifetimes.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "dataplane/device/queue_limits.h"
#include "tests/support/fake_state.h"

namespace rdmad::testing::fake {
namespace {

using Lock = std::lock_guard<std::mutex>;

// Hardware pins whole pages, and counts overlapping regions again.
size_t PinnedBytes(std::span<std::byte> memory) {
  constexpr size_t kPage = 4096;
  const size_t lead = reinterpret_cast<uintptr_t>(memory.data()) % kPage;
  return (lead + memory.size() + kPage - 1) / kPage * kPage;
}

template <typename Name>
bool NamedByWork(const Port& port, Name name) {
  return std::ranges::any_of(port.pairs,
                             [&](const auto& pair) { return pair.second->Names(name); });
}

// What a child of a protection domain keeps alive. Children are constructed with the mutex held.
struct Parents {
  std::mutex& mutex() const { return port->fabric->mutex; }

  std::shared_ptr<Port> port;
  std::shared_ptr<Domain> domain;
};

absl::Status CheckRoute(const GidTable& table, const Route& route) {
  if (!route.global) {
    if (table.link_layer == LinkLayer::kInfiniBand && !table.defaults.grh_required)
      return absl::OkStatus();
    return absl::InvalidArgumentError("RoCE and this port need a GRH");
  }
  const auto entry = std::ranges::find(table.entries, route.source_index, &GidEntry::index);
  if (entry == table.entries.end() || entry->gid != route.source ||
      entry->protocol != route.protocol) {
    return absl::UnavailableError(
        absl::StrCat("GID index ", route.source_index, " does not hold the route's source"));
  }
  return absl::OkStatus();
}

absl::Status Resolve(Port& port, const Route& route, std::unique_lock<std::mutex>& lock,
                     const std::string& what) {
  RDMAD_RETURN_IF_ERROR(CheckRoute(port.state.gids, route));
  const Neighbour& neighbour = port.neighbours[route.destination.bytes];
  ++port.counts.blocked_creations;
  port.fabric->neighbours_changed.wait(lock, [&] { return neighbour != Neighbour::kBlocked; });
  --port.counts.blocked_creations;
  if (neighbour == Neighbour::kReachable) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("cannot ", what, " ", ToString(route), ": the next hop did not answer"));
}

class MemoryRegion final : public device::MemoryRegion, private Parents {
 public:
  MemoryRegion(const Parents& parents, std::span<std::byte> memory)
      : Parents(parents), key_(port->fabric->next_key++) {
    port->regions[key_] = {domain.get(), memory};
    port->counts.pinned_bytes += PinnedBytes(memory);
    ++domain->children;
  }
  ~MemoryRegion() override {
    const Lock lock(mutex());
    if (NamedByWork(*port, key_)) {
      port->Violation("a memory region was destroyed while posted work names it");
    }
    port->counts.pinned_bytes -= PinnedBytes(port->regions[key_].memory);
    port->regions.erase(key_);
    --domain->children;
  }
  uint32_t key() const noexcept override { return key_; }

 private:
  const uint32_t key_;
};

class AddressHandle final : public device::AddressHandle, private Parents {
 public:
  AddressHandle(const Parents& parents, const Route& route) : Parents(parents) {
    Handle& handle = port->handles[this] = {domain.get(), route};
    for (const Port* other : port->fabric->ports) {
      if (Reaches(route, *port, *other)) handle.mac = other->mac;
    }
    ++domain->children;
  }
  ~AddressHandle() override {
    const Lock lock(mutex());
    if (NamedByWork(*port, this)) {
      port->Violation("an address handle was destroyed while posted work names it");
    }
    port->handles.erase(this);
    --domain->children;
  }
};

class CompletionQueue final : public device::CompletionQueue {
 public:
  CompletionQueue(std::shared_ptr<Port> port, size_t engine, uint32_t depth, uint64_t cookie)
      : port_(std::move(port)), queue_(new Queue{*port_, engine, depth, cookie}) {
    ++port_->counts.completion_queues;
  }
  ~CompletionQueue() override {
    const Lock lock(port_->fabric->mutex);
    if (queue_->pairs != 0) {
      port_->Violation("a completion queue was destroyed before its queue pairs");
    }
    // Its entries hold their queue pairs, which hold it.
    queue_->broken = true;
    queue_->entries.clear();
    --port_->counts.completion_queues;
  }

  int Poll(std::span<device::Completion> completions) noexcept override {
    const Lock lock(port_->fabric->mutex);
    return queue_->Poll(completions);
  }
  bool Arm() noexcept override {
    const Lock lock(port_->fabric->mutex);
    queue_->armed = true;
    return !queue_->broken;
  }
  const std::shared_ptr<Queue>& queue() const { return queue_; }

 private:
  const std::shared_ptr<Port> port_;
  const std::shared_ptr<Queue> queue_;
};

class QueuePair final : public device::QueuePair, private Parents {
 public:
  QueuePair(const Parents& parents, const std::shared_ptr<Queue>& queue,
            const device::QueuePairOptions& options)
      : Parents(parents), pair_(std::make_shared<Pair>(*port, *domain, queue, options)) {
    port->pairs[number()] = pair_;
    ++queue->pairs;
    ++domain->children;
  }
  ~QueuePair() override {
    const Lock lock(mutex());
    if (pair_->started()) port->Violation("a queue pair was destroyed before Stop()");
    port->pairs.erase(number());
    pair_->PromptSenders();
    --pair_->queue().pairs;
    --domain->children;
  }

  uint32_t number() const noexcept override { return pair_->number(); }
  void Start() override {
    const Lock lock(mutex());
    pair_->SetStarted(true);
  }
  void Stop() override {
    const Lock lock(mutex());
    pair_->SetStarted(false);
  }
  size_t PostSends(std::span<const device::SendRequest> requests) noexcept override {
    const Lock lock(mutex());
    return pair_->PostSends(requests);
  }
  size_t PostReceives(std::span<const device::ReceiveRequest> requests) noexcept override {
    const Lock lock(mutex());
    return pair_->PostReceives(requests);
  }
  bool PostScattered(const device::SendRequest& request,
                     Pair::Segments segments) noexcept override {
    const Lock lock(mutex());
    return pair_->PostSends({&request, 1}, segments) == 1;
  }
  bool PostScattered(const device::ReceiveRequest& request,
                     Pair::Segments segments) noexcept override {
    const Lock lock(mutex());
    return pair_->PostReceives({&request, 1}, segments) == 1;
  }
  bool ReclaimReceive(uint64_t id) noexcept override {
    const Lock lock(mutex());
    return pair_->ReclaimReceive(id);
  }
  absl::Status Connect(const device::Connection& connection) override {
    std::unique_lock lock(mutex());
    RDMAD_RETURN_IF_ERROR(port->TakeFailure(FakeCall::kConnect));
    RDMAD_RETURN_IF_ERROR(Resolve(*port, connection.route, lock, "connect to"));
    pair_->Connect(connection);
    return absl::OkStatus();
  }
  absl::Status Reset() override {
    const Lock lock(mutex());
    RDMAD_RETURN_IF_ERROR(port->TakeFailure(FakeCall::kReset));
    ++port->counts.resets;
    pair_->Reset();
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<Pair> pair_;
};

class ProtectionDomain final : public device::ProtectionDomain, private Parents {
 public:
  explicit ProtectionDomain(std::shared_ptr<Port> owner)
      : Parents{std::move(owner), std::make_shared<Domain>()} {
    ++port->counts.protection_domains;
  }
  ~ProtectionDomain() override {
    const Lock lock(mutex());
    if (domain->children != 0) {
      port->Violation("a protection domain was destroyed before its objects");
    }
    --port->counts.protection_domains;
  }

  absl::StatusOr<std::unique_ptr<device::MemoryRegion>> Register(
      std::span<std::byte> memory) override {
    const Lock lock(mutex());
    RDMAD_RETURN_IF_ERROR(port->TakeFailure(FakeCall::kRegister));
    if (memory.empty()) return absl::InvalidArgumentError("a region cannot be empty");
    if (PinnedBytes(memory) > port->memlock_bytes - port->counts.pinned_bytes) {
      return absl::ResourceExhaustedError(absl::StrCat("cannot pin ", PinnedBytes(memory),
                                                       " bytes: the memlock limit is ",
                                                       port->memlock_bytes, " bytes; raise it"));
    }
    return std::make_unique<fake::MemoryRegion>(parents(), memory);
  }

  absl::StatusOr<std::unique_ptr<device::AddressHandle>> CreateAddressHandle(
      const Route& route) override {
    // A copy, in case the caller wrongly destroys this domain during the wait.
    const Parents held = parents();
    Port& owner = *held.port;
    std::unique_lock lock(held.mutex());
    ++owner.counts.address_handle_creations;
    RDMAD_RETURN_IF_ERROR(owner.TakeFailure(FakeCall::kCreateAddressHandle));
    RDMAD_RETURN_IF_ERROR(device::CheckHasUd(owner.info));
    ++held.domain->children;
    const absl::Status resolved = Resolve(owner, route, lock, "create an address handle for");
    --held.domain->children;
    RDMAD_RETURN_IF_ERROR(resolved);
    if (owner.handles.size() >= owner.info.max_address_handles) {
      return absl::ResourceExhaustedError("the device has no more address handles");
    }
    return std::make_unique<fake::AddressHandle>(held, route);
  }

  absl::StatusOr<std::unique_ptr<device::QueuePair>> CreateQueuePair(
      device::CompletionQueue& completions, const device::QueuePairOptions& options) override {
    const Lock lock(mutex());
    RDMAD_RETURN_IF_ERROR(port->TakeFailure(FakeCall::kCreateQueuePair));
    RDMAD_RETURN_IF_ERROR(device::ValidateQueuePair(port->info, options));
    const auto& queue = static_cast<fake::CompletionQueue&>(completions).queue();
    if (&queue->port != port.get()) {
      port->Violation("a queue pair was given another device's completion queue");
      return absl::InvalidArgumentError("the completion queue belongs to another device");
    }
    return std::make_unique<fake::QueuePair>(parents(), queue, options);
  }

 private:
  const Parents& parents() const { return *this; }
};

}  // namespace

std::unique_ptr<device::ProtectionDomain> MakeProtectionDomain(std::shared_ptr<Port> port) {
  return std::make_unique<ProtectionDomain>(std::move(port));
}

std::unique_ptr<device::CompletionQueue> MakeCompletionQueue(std::shared_ptr<Port> port,
                                                             size_t engine, uint32_t depth,
                                                             uint64_t cookie) {
  return std::make_unique<CompletionQueue>(std::move(port), engine, depth, cookie);
}

}  // namespace rdmad::testing::fake
