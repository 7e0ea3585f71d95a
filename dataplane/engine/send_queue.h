#pragma once

#include <cstdint>
#include <vector>

#include "common/rings/work_reader.h"
#include "dataplane/engine/context.h"
#include "dataplane/engine/fifo.h"
#include "dataplane/engine/peer_table.h"

namespace rdmad::engine {

// A send ring and its shadow: the engine's private record of each accepted request. Sends leave in
// order for each peer, and retire in posting order. Engine thread only.
class SendQueue {
 public:
  SendQueue(Context& context, DatagramQueuePair& owner, const QueuePairSpec& spec);

  rings::SendReader& ring() noexcept { return ring_; }

  // Each holds a slot of the completion ring.
  uint32_t accepted() const noexcept { return sends_.size(); }

  // Whether requests wait in the ring that the shadow has room for.
  bool backlogged() const noexcept { return ring_.pending() != 0 && sends_.room() != 0; }
  bool can_retry() const noexcept { return retry_; }
  bool can_retire() const noexcept { return !sends_.empty() && sends_[sends_.head()].done; }
  bool has_work() const noexcept { return backlogged() || can_retry() || can_retire(); }

  // Each works within the budget and returns how many requests it moved.
  size_t Transmit() noexcept;
  size_t Retire() noexcept;

  // False if the completion matches nothing.
  bool Complete(const device::Completion& completion) noexcept;
  void FinishHandoff(uint32_t index) noexcept;
  void RetryDeferred() noexcept;

  // The device has let go of everything: ends those sends, and those that wait, as flushed.
  void Flush() noexcept;

  // Calls `visit` with the region of each send that is not done.
  void ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const;

  // Leaves the peer table, and returns the address handles that the device may still read.
  std::vector<std::shared_ptr<const void>> Abandon();

  // What a device or another engine has been given counts as sent.
  void Carry(const transport::HandOver& hand_over);

 private:
  struct alignas(64) Send {
    uint64_t user_data;
    uint64_t peer;
    uint64_t region;
    const std::byte* data;
    Path* path;  // While it is on the device.
    uint32_t length;
    uint32_t key;
    uint32_t immediate;
    uint32_t detail;
    uint8_t flags;
    uint8_t status;
    rings::Cause cause;
    bool done;
  };

  // Neighbours in memory that left together. Where sends complete in any order, each is alone.
  struct Run {
    uint32_t index;
    uint32_t count;
    bool finished = false;  // Before an earlier one.
  };

  uint32_t Accept() noexcept;
  // Adds the sends from `first` on to the batch, while they can go straight to the device. Returns
  // the first that it has left.
  uint32_t BatchWhileReady(uint32_t first, uint32_t end) noexcept;
  size_t StartDeferred() noexcept;
  // Each returns false if the send must wait. `first` says whether this is its first attempt.
  bool Start(uint32_t index, bool first) noexcept;
  bool StartLocal(uint32_t index, const Peer& peer, bool first) noexcept;
  bool Wait(WaitList& list, Counter reason, bool first) noexcept;
  void PostBatch() noexcept;
  void Finish(Send& send, uint8_t status, rings::Cause cause, uint32_t detail = 0) noexcept;
  // Marks the oldest `count` sends on the device as done, and returns the last of them.
  Send& PopFromDevice(uint32_t count) noexcept;

  Context& context_;
  DatagramQueuePair& owner_;
  rings::SendReader ring_;
  Fifo<Send> sends_;     // Under the same indexes as the ring.
  Fifo<Run> on_device_;  // In the order that the device got them.
  uint64_t oldest_device_id_;
  uint64_t next_device_id_;
  std::vector<uint32_t> deferred_;  // Waiting for a route or for room, in posting order.
  bool retry_ = false;              // Something that a deferred send waits for has changed.
};

}  // namespace rdmad::engine
