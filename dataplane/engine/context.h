#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "dataplane/device/counters.h"
#include "dataplane/engine/active_queues.h"
#include "dataplane/engine/handoff.h"
#include "dataplane/engine/region_table.h"
#include "dataplane/engine/specs.h"

namespace rdmad::engine {

class CompletionQueue;
class DatagramQueuePair;
class QueuePair;

// The most requests that one ring may start, or retire, in one turn.
inline constexpr uint32_t kBudget = device::kMaxBurst;
// Small messages share packets, so a turn takes more of them than of datagrams.
inline constexpr uint32_t kMessageBudget = 4 * kBudget;
// What one owner's queue pairs may move in a turn: as much as a single one can.
inline constexpr uint32_t kOwnerBudget = 2 * kMessageBudget;

inline transport::Time TransportNow() { return os::Clock::now().time_since_epoch(); }

struct Port {
  PortSpec spec;
  size_t polled_queues = 0;  // Its device completion queues that are not armed.
  bool readable = false;
  uint32_t busy_rounds = 0;  // Rounds of housekeeping for which it has had such a queue.
  bool busy_polled = false;  // See device::Channel::SetBusyPolled().

  // False: go on calling Progress, and do not sleep.
  bool EndBusyPolling() noexcept {
    busy_rounds = 0;
    busy_polled = busy_polled && !spec.channel->SetBusyPolled(false);
    return !busy_polled;
  }
};

// The state that an engine's queues share. Engine thread only. The lists have room for every queue,
// so that joining one never allocates.
struct Context {
  size_t index = 0;
  Events* events = nullptr;
  bool stopping = false;  // The whole daemon is.
  Counters counters;
  RegionTable regions;
  std::vector<std::optional<HandoffSender>> handoffs;  // By receiving engine.

  std::vector<DatagramQueuePair*> datagram_pairs;  // By slot.
  ActiveQueues active;
  std::vector<CompletionQueue*> polled;   // Their device queues are polled.
  std::vector<CompletionQueue*> written;  // They have entries to publish.

  // The sends that one queue pair is about to post.
  std::array<device::SendRequest, kBudget> batch;
  size_t batch_size = 0;
  // What one message endpoint is about to give the transport.
  std::array<transport::Message, kMessageBudget> messages;
  std::array<transport::Buffer, kMessageBudget> buffers;
  // Buffers that took a datagram meant for another host. They go back to the device after the
  // burst, since posting a receive may overwrite the headers of those that are still to be read.
  std::vector<std::pair<DatagramQueuePair*, device::ReceiveRequest>> reposts;

  DatagramQueuePair* DatagramPairAt(uint32_t slot) const noexcept {
    return slot < datagram_pairs.size() ? datagram_pairs[slot] : nullptr;
  }

  // Copies a datagram to one of this engine's queue pairs, or counts why not.
  void Deliver(const LocalDatagram& datagram) noexcept;
};

constexpr rings::Cause CauseOf(uint8_t device_status) {
  return device_status == device::kFlushed ? rings::Cause::kFlushed : rings::Cause::kDevice;
}

constexpr Counter CounterOf(rings::Cause cause) {
  if (cause == rings::Cause::kFlushed) return Counter::kRequestsFlushed;
  return cause == rings::Cause::kDevice ? Counter::kRequestsFailed : Counter::kRequestsRefused;
}

// Counts housekeeping rounds in which a queue did nothing.
class IdleTimer {
 public:
  void Reset() noexcept { rounds_ = 0; }
  bool Expired() noexcept { return ++rounds_ > kRoundsBeforeParking; }

 private:
  static constexpr uint32_t kRoundsBeforeParking = 32;
  uint32_t rounds_ = 0;
};

}  // namespace rdmad::engine
