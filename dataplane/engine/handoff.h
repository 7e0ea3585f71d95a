// Datagrams between two engines of one daemon. The sender passes a pointer; the receiver makes the
// one copy, and the send completes after that.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "common/address/gid.h"
#include "common/os/poller.h"
#include "common/rings/layout.h"
#include "dataplane/engine/fifo.h"
#include "dataplane/engine/wait_list.h"

namespace rdmad::engine {

struct LocalDatagram {
  const std::byte* data;
  uint64_t target;  // A queue pair's handle, which may be stale by now.
  Gid source;
  uint32_t source_qpn;
  uint32_t qkey;
  uint32_t length;
  uint32_t immediate;
  uint8_t flags;
};

// How other threads wake an engine. It lives as long as any engine of the daemon.
struct Alarm {
  os::Poller poller;
  // Stored before the engine's last look at its links, and loaded after a change to one, both with
  // seq_cst: it sees the change, or we see that it sleeps.
  alignas(rings::kApart) std::atomic<bool> sleeping = false;

  void WakeIfSleeping() const noexcept {
    if (sleeping.load(std::memory_order_seq_cst)) poller.Interrupt();
  }
};

// One direction between two engines.
struct HandoffLink {
  static constexpr uint32_t kDepth = 256;

  Alarm* sender;
  Alarm* receiver;
  alignas(rings::kApart) std::atomic<uint32_t> produced = 0;
  alignas(rings::kApart) std::atomic<uint32_t> consumed = 0;
  alignas(rings::kApart) std::array<LocalDatagram, kDepth> datagrams;
};

// The sending engine's end.
class HandoffSender {
 public:
  explicit HandoffSender(HandoffLink& link) : link_(&link), records_(HandoffLink::kDepth) {}

  // False if the link is full. `queue` hears of the end through FinishHandoff(index).
  bool Push(const LocalDatagram& datagram, SendQueue* queue, uint32_t index) noexcept;

  // Publishes what was pushed, and completes what has been copied. Returns how many of both.
  size_t Poll() noexcept;

  // `queue` is going away; `memory` must last until its datagrams have been copied.
  void Forget(SendQueue* queue, const std::vector<std::shared_ptr<void>>& memory);

  WaitList& waiters() noexcept { return waiters_; }

 private:
  struct Record {
    SendQueue* queue;
    uint32_t index;
  };

  HandoffLink* link_;
  Fifo<Record> records_;
  uint32_t published_ = 0;
  std::deque<std::pair<uint32_t, std::vector<std::shared_ptr<void>>>> kept_until_;
  WaitList waiters_;
};

// The receiving engine's end. Returns how many it delivered.
template <typename Deliver>
size_t DrainHandoffs(HandoffLink& link, Deliver&& deliver) noexcept {
  const uint32_t first = link.consumed.load(std::memory_order_relaxed);
  // Pairs with HandoffSender::Poll(); for seq_cst, see Alarm.
  const uint32_t end = link.produced.load(std::memory_order_seq_cst);
  if (first == end) return 0;
  for (uint32_t at = first; at != end; ++at) deliver(link.datagrams[at % HandoffLink::kDepth]);
  link.consumed.store(end, std::memory_order_seq_cst);
  link.sender->WakeIfSleeping();
  return end - first;
}

}  // namespace rdmad::engine
