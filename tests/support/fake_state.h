// The insides of the fake device. Fabric::mutex guards everything here. The objects that callers
// hold only share this state, so destroying them in the wrong order is reported and does no harm.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <span>

#include "common/os/descriptor.h"
#include "dataplane/device/grh.h"
#include "tests/support/fake_device.h"

namespace rdmad::testing::fake {

struct Fabric {
  std::mutex mutex;
  std::condition_variable neighbours_changed;
  std::vector<Port*> ports;
  std::vector<std::string> violations;
  uint32_t next_qpn = 0x11;
  uint32_t next_key = 0x1001;
};

// A non-blocking eventfd that is readable while set.
class Event {
 public:
  Event();
  int descriptor() const { return descriptor_.get(); }
  void Set();
  void Clear();

 private:
  os::Descriptor descriptor_;
};

// Like hardware, it reports nothing until the caller has seen its descriptor readable.
class Channel final : public device::Channel {
 public:
  explicit Channel(std::mutex& mutex) : mutex_(mutex) {}
  int descriptor() const noexcept override { return event_.descriptor(); }
  void Progress(bool readable, absl::FunctionRef<void(uint64_t)> wake) noexcept override;
  void Report(uint64_t cookie);  // With the mutex held.

 private:
  std::mutex& mutex_;
  Event event_;
  std::vector<uint64_t> cookies_;
};

struct Domain {
  size_t children = 0;
};

struct Region {
  const Domain* domain;
  std::span<std::byte> memory;
};

struct Handle {
  const Domain* domain;
  Route route;
  uint32_t mac = 0;  // Of the destination.
  bool released = false;
};

class Pair;
using Grh = std::array<uint8_t, device::kGrhBytes>;

struct Queue {
  struct Entry {
    device::Completion completion;
    std::shared_ptr<Pair> pair;  // Null for an injected completion.
    uint64_t serial = 0;         // Of the request.
    std::shared_ptr<Grh> grh;
  };

  void Add(Entry entry);
  void Break();
  void Notify();
  int Poll(std::span<device::Completion> completions);

  Port& port;
  const size_t engine;
  const size_t depth;
  const uint64_t cookie;
  std::deque<Entry> entries;
  size_t pairs = 0;
  bool armed = false;
  bool broken = false;
};

class Pair : public std::enable_shared_from_this<Pair> {
 public:
  Pair(Port& port, const Domain& domain, std::shared_ptr<Queue> queue,
       const device::QueuePairOptions& options);

  uint32_t number() const { return number_; }
  Queue& queue() const { return *queue_; }
  bool started() const { return started_; }
  bool reliable() const { return options_.reliable; }
  const std::optional<device::Connection>& connection() const { return connection_; }
  size_t held_sends() const;
  size_t waiting_receives() const;
  bool Names(const device::AddressHandle* handle) const;
  bool Names(uint32_t key) const;

  void SetStarted(bool started);
  using Segments = std::span<const device::Segment>;
  // With `segments`, they are the memory of the only request.
  size_t PostSends(std::span<const device::SendRequest> requests, Segments segments = {});
  size_t PostReceives(std::span<const device::ReceiveRequest> requests, Segments segments = {});
  bool ReclaimReceive(uint64_t id);
  void Reset();
  void Release();
  void Connect(const device::Connection& connection);

  void RunSends();
  // Lets the RC queue pairs that send to this one try again.
  void PromptSenders() const;
  void Receive(const FakePacket& packet);
  void Halt();
  void RefuseSendsAfter(size_t accepted) { sends_until_refusal_ = accepted; }
  // Frees the slots that polling `entry` frees.
  void Retire(const Queue::Entry& entry);

 private:
  template <typename Request>
  struct Work {
    Request request;
    uint64_t serial;
    std::vector<device::Segment> memory;
    bool done = false;
  };
  using SendWork = Work<device::SendRequest>;
  using ReceiveWork = Work<device::ReceiveRequest>;

  void CheckPost(size_t count);
  bool HasRoom(size_t used, size_t depth, const char* queue);
  bool InRegion(uint32_t key, const std::byte* data, size_t length) const;
  template <typename Request>
  Work<Request> NewWork(const Request& request, Segments segments);
  bool InRegion(uint32_t key, Segments memory) const;
  uint8_t CheckSend(const device::SendRequest& request);
  void Transmit(const device::SendRequest& request);
  // Marks the receive done. If those bytes cannot land there, it fails and halts the queue pair.
  bool Admit(ReceiveWork& work, size_t bytes);
  // The send's status; unset while it must wait.
  std::optional<uint8_t> TransmitReliably(const SendWork& work);
  std::optional<uint8_t> ReceiveReliably(const SendWork& sent);
  template <typename Request>
  void Fail(Work<Request>& work, uint8_t status);
  void Violation(const std::string& what);

  Port& port_;
  const Domain& domain_;
  const std::shared_ptr<Queue> queue_;
  const device::QueuePairOptions options_;
  std::atomic<uint32_t> number_;
  // Every request that holds a slot, oldest first. Those that are done come before the others.
  std::deque<SendWork> sends_;
  std::deque<ReceiveWork> receives_;
  std::vector<std::shared_ptr<Grh>> polled_headers_;
  std::vector<std::shared_ptr<Grh>> spoiled_headers_;
  uint64_t next_serial_ = 1;
  std::optional<size_t> sends_until_refusal_;
  std::optional<device::Connection> connection_;
  bool started_ = false;
  bool halted_ = false;
  bool refusing_ = false;
  bool released_ = false;
};

struct Port {
  void Violation(const std::string& what) { fabric->violations.push_back(info.name + ": " + what); }
  // What FailNext asked for, once.
  absl::Status TakeFailure(FakeCall call);

  std::shared_ptr<Fabric> fabric;
  size_t memlock_bytes = 0;
  Profile profile = Profile::kUd;
  device::Info info;
  device::PortState state;
  Event event;
  bool removed = false;
  bool broken = false;
  bool suspended = false;
  uint32_t wire_mtu = UINT32_MAX;
  bool marks = false;
  uint32_t mac = 0;
  std::vector<Gid> moved_neighbours;
  std::optional<uint32_t> held_from_bytes;
  FakeCounts counts;
  std::deque<Channel> channels;
  std::map<FakeCall, absl::Status> failures;
  std::map<std::array<uint8_t, 16>, Neighbour> neighbours;
  std::map<uint32_t, Region> regions;
  std::map<const device::AddressHandle*, Handle> handles;
  std::map<uint32_t, std::shared_ptr<Pair>> pairs;
};

bool Reaches(const Route& route, const Port& from, const Port& to);

std::unique_ptr<device::ProtectionDomain> MakeProtectionDomain(std::shared_ptr<Port> port);
std::unique_ptr<device::CompletionQueue> MakeCompletionQueue(std::shared_ptr<Port> port,
                                                             size_t engine, uint32_t depth,
                                                             uint64_t cookie);

}  // namespace rdmad::testing::fake
