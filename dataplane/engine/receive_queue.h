#pragma once

#include <cstdint>

#include "common/rings/work_reader.h"
#include "dataplane/engine/context.h"
#include "dataplane/engine/fifo.h"

namespace rdmad::engine {

// A receive ring and its shadow, which lists the buffers in the order that the device has them.
// Engine thread only.
class ReceiveQueue {
 public:
  ReceiveQueue(Context& context, DatagramQueuePair& owner, const QueuePairSpec& spec);

  rings::ReceiveReader& ring() noexcept { return ring_; }

  // Each holds a slot of the completion ring.
  uint32_t accepted() const noexcept { return receives_.size(); }

  // Whether requests wait in the ring that the shadow has room for.
  bool backlogged() const noexcept { return ring_.pending() != 0 && receives_.room() != 0; }
  bool flushing() const noexcept { return flushing_; }

  // Each works within the budget and returns how many requests it moved.
  size_t Accept() noexcept;
  size_t ContinueFlush() noexcept;

  // Takes the first, and those after it that are from the same sender. 0 if it matches nothing.
  size_t Complete(std::span<const device::Completion> completions) noexcept;
  void Deliver(const LocalDatagram& datagram) noexcept;

  // The device has let go of every buffer.
  void Flush() noexcept;

  void ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const;

  void Carry(const transport::HandOver& hand_over);
  // Gives the device the buffers that Carry has loaded.
  void PostInherited() noexcept;

 private:
  struct Receive {
    uint64_t user_data;
    uint64_t region;
    std::byte* data;
    uint32_t length;
    uint32_t key;
  };

  device::ReceiveRequest Record(const Receive& receive) noexcept;
  Receive Pop() noexcept;
  uint32_t CountRun(std::span<const device::Completion> completions) const noexcept;
  bool ReclaimOldest() noexcept;
  void PushFailure(uint64_t user_data, uint8_t status, rings::Cause cause,
                   uint32_t detail) noexcept;
  template <typename Fill>
  void Push(uint64_t user_data, Fill&& fill) noexcept;

  Context& context_;
  DatagramQueuePair& owner_;
  rings::ReceiveReader ring_;
  Fifo<Receive> receives_;
  uint64_t oldest_device_id_;
  uint32_t retired_;
  bool flushing_ = false;
};

}  // namespace rdmad::engine
