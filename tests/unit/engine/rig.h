#pragma once

#include <array>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "common/os/mapping.h"
#include "dataplane/engine/loop.h"
#include "tests/support/fake_device.h"
#include "tests/support/ring_client.h"

namespace rdmad::engine {

using rings::Cause;
using rings::Failure;
using testing::Done;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using testing::Must;

inline constexpr uint8_t kUnsignalled = 0;

MATCHER_P(Succeeded, number, "") {
  return arg.user_data == static_cast<uint64_t>(number) && arg.status == device::kSuccess;
}

MATCHER_P2(Failed, number, cause, "") {
  *result_listener << "request " << arg.user_data << " with cause " << static_cast<int>(arg.cause);
  return arg.user_data == static_cast<uint64_t>(number) && arg.status != device::kSuccess &&
         arg.cause == cause;
}

struct QueueOptions {
  uint32_t send_depth = 16;
  uint32_t receive_depth = 16;
  size_t engine = 0;
  uint32_t completion_depth = 0;  // 0: room for all its work.
};

// A queue pair with a completion queue, a region and a vector of its own.
struct Queue : testing::RingClient {
  using RingClient::RingClient;

  rings::QueuePairHeader& header() const { return *parts().queue.header(parts().queue_memory); }
  rings::CompletionHeader& completion_header() const {
    return *parts().completions.header(parts().completion_memory);
  }

  size_t engine = 0;
  QueuePairSpec spec;
  std::pair<os::Descriptor, os::Descriptor> sockets;
};

// Two engines on one fake port. The test steps them, and plays the control plane. Any breach of
// the device interface fails it.
class EngineTest : public ::testing::Test, private Events {
 protected:
  static constexpr uint32_t kMtu = 256;
  static constexpr uint64_t kDomain = 77;

  explicit EngineTest(LinkLayer link_layer = LinkLayer::kEthernet)
      : device_(fabric_,
                {.link_layer = link_layer, .gid = gid_, .mtu = kMtu, .returns_receives = true}, 2) {
    for (size_t i = 0; i < 2; ++i) {
      alarms_[i].poller = Must(os::Poller::Create());
      links_[i].sender = &alarms_[i];
      links_[i].receiver = &alarms_[1 - i];
      std::array<HandoffLink*, 2> outbound{};
      std::array<HandoffLink*, 2> inbound{};
      outbound[1 - i] = &links_[i];
      inbound[1 - i] = &links_[1 - i];
      loops_.emplace_back(i, static_cast<Events&>(*this), alarms_[i], outbound, inbound);
    }
    SetPeerLimit(1024);
  }

  ~EngineTest() override {
    for (Queue& queue : queues_) {
      if (queue.spec.device != nullptr) Remove(queue);
      LoopOf(queue).RemoveCompletionQueue(queue.spec.completion_queue);
    }
    loops_.clear();
    domain_.reset();
    EXPECT_EQ(device_.counts().live_objects(), 0U);
    EXPECT_THAT(fabric_.violations(), IsEmpty());
  }

  void SetPeerLimit(uint32_t sends) {
    for (size_t i = 0; i < 2; ++i) {
      Must(loops_[i].SetPort(0, {&device_.channel(i), kMtu, sends, {gid_, second_gid_}}));
    }
  }

  Queue& Open(const QueueOptions& options = {}) {
    Loop& loop = loops_[options.engine];
    const uint32_t work = options.send_depth + options.receive_depth;
    QueuePairSpec spec{.handle = NewHandle(),
                       .domain = kDomain,
                       .completion_queue = NewHandle(),
                       .vector = NewHandle()};
    spec.shape = {SlotOf(spec.handle), options.send_depth, options.receive_depth};
    spec.rings = NewMemory(spec.shape.bytes());

    const rings::CompletionShape shape{
        1, options.completion_depth != 0 ? options.completion_depth : std::bit_ceil(work)};
    const std::shared_ptr<std::byte> ring = NewMemory(shape.bytes());
    auto sockets = Must(os::MakeWakeSockets());
    const std::shared_ptr<device::CompletionQueue> completions =
        Must(device_.CreateCompletionQueue(options.engine, work, spec.completion_queue));
    Must(alarms_[options.engine].poller.Add(sockets.first.get(), spec.completion_queue));
    loop.AddCompletionQueue(
        {spec.completion_queue, 0, ring, shape, sockets.first.get(), completions});

    spec.device =
        Must(domain_->CreateQueuePair(*completions, {options.send_depth, options.receive_depth}));
    spec.address = {.gid = gid_,
                    .lid = Must(device_.QueryPort()).lid,
                    .qpn = spec.device->number(),
                    .mtu = kMtu};
    loop.AddQueuePair(spec);

    std::byte* buffers = NewMemory(work * kMtu).get();
    Queue& queue = queues_.emplace_back(testing::RingClient::Parts{
        spec.rings.get(), spec.shape, ring.get(), shape, sockets.second.get(), buffers,
        AddRegion(loop, {buffers, work * kMtu}, kDomain), kMtu});
    queue.engine = options.engine;
    queue.spec = std::move(spec);
    queue.sockets = std::move(sockets);
    return queue;
  }

  uint64_t AddRegion(Loop& loop, std::span<std::byte> memory, uint64_t domain) {
    const std::shared_ptr<device::MemoryRegion> region = Must(domain_->Register(memory));
    const uint64_t handle = NewHandle();
    loop.AddRegion({handle, domain, memory, region->key(), region});
    return handle;
  }

  void Remove(Queue& queue) {
    const KeepAlive keep_alive = LoopOf(queue).RemoveQueuePair(queue.spec.handle);
    queue.spec.device = nullptr;
  }

  Loop& LoopOf(const Queue& queue) { return loops_[queue.engine]; }
  PeerTable& PeersOf(const Queue& queue) { return LoopOf(queue).vector(queue.spec.vector); }

  // The peer has no route yet.
  uint64_t AddPeer(const Queue& from, const Address& address) {
    const uint64_t id = NewHandle();
    PeersOf(from).Add({id, address});
    return id;
  }
  uint64_t Connect(const Queue& from, const Queue& to) {
    const uint64_t id = AddPeer(from, to.spec.address);
    PeersOf(from).SetRoute(id, DeviceRoute(to));
    return id;
  }
  uint64_t ConnectLocally(const Queue& from, const Queue& to) {
    const uint64_t id = AddPeer(from, to.spec.address);
    PeersOf(from).SetRoute(id, LocalRoute(to));
    return id;
  }

  PeerRoute DeviceRoute(const Queue& to) {
    const Route route = Must(PlanRoute(Must(device_.QueryPort()).gids, to.spec.address, {}));
    return {PeerRoute::Kind::kDevice, Must(domain_->CreateAddressHandle(route))};
  }
  static PeerRoute LocalRoute(const Queue& to) {
    return {
        .kind = PeerRoute::Kind::kLocal, .local_queue = to.spec.handle, .local_engine = to.engine};
  }
  static PeerRoute UnreachableFor(os::Clock::duration time) {
    return {.kind = PeerRoute::Kind::kUnreachable, .retry_at = os::Clock::now() + time};
  }

  // Runs both engines until nothing moves.
  void Settle() {
    for (int idle = 0; idle < 2;) {
      size_t work = 0;
      for (Loop& loop : loops_) {
        loop.KeepHouse();
        work += loop.Turn();
      }
      idle = work == 0 ? idle + 1 : 0;
    }
  }
  std::vector<Done> Drain(Queue& queue) {
    Settle();
    return queue.Poll();
  }

  // Has the engine park all that it can, without blocking.
  void Doze(size_t engine = 0) {
    alarms_[engine].poller.Interrupt();
    loops_[engine].Sleep();
  }

  void Reset(const Queue& queue) {
    ASSERT_EQ(std::erase(halted_, queue.spec.handle), 1U);
    LoopOf(queue).FinishReset(queue.spec.handle, queue.spec.device->Reset().ok());
  }

  uint64_t Count(Counter counter) {
    return loops_[0].counters().Get(counter) + loops_[1].counters().Get(counter);
  }

  const Gid gid_ = testing::MakeGid("2001:db8::1");
  const Gid second_gid_ = testing::MakeGid("2001:db8::2");
  const Gid far_gid_ = testing::MakeGid("2001:db8::99");
  testing::FakeFabric fabric_;
  testing::FakeDevice device_;
  std::deque<Loop> loops_;

  std::vector<uint64_t> wanted_;  // Peers.
  std::vector<uint64_t> halted_;
  std::vector<std::pair<uint64_t, Failure>> failed_;

 private:
  void ExpiredPeerLost(uint64_t, uint64_t) override { ADD_FAILURE() << "no peer has lapsed"; }
  void RouteWanted(size_t, uint64_t, uint64_t peer) override { wanted_.push_back(peer); }
  void QueueHalted(uint64_t queue) override { halted_.push_back(queue); }
  void QueueFailed(uint64_t queue, Failure failure) override {
    failed_.emplace_back(queue, failure);
  }

  uint64_t NewHandle() {
    ++handles_;
    return MakeHandle(handles_, handles_);
  }
  // It lasts until the end of the test.
  std::shared_ptr<std::byte> NewMemory(size_t bytes) {
    memory_.push_back(Must(os::SharedMemory::Create("test", bytes)));
    return {std::shared_ptr<void>(), memory_.back().mapping.data()};
  }

  std::unique_ptr<device::ProtectionDomain> domain_ = Must(device_.CreateProtectionDomain());
  std::array<Alarm, 2> alarms_;
  std::array<HandoffLink, 2> links_;
  std::vector<os::SharedMemory> memory_;
  std::deque<Queue> queues_;
  uint32_t handles_ = 0;
};

}  // namespace rdmad::engine
