#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <type_traits>

#include "common/rings/doorbell.h"
#include "common/rings/layout.h"
#include "common/rings/prefetch.h"

namespace rdmad::rings {

// The client's end of a send or receive ring. One thread at a time.
template <typename Entry>
class WorkWriter {
 public:
  // Goes on from where the ring's last client stopped.
  WorkWriter(std::byte* memory, const QueuePairShape& shape)
      : parked_(&shape.header(memory)->parked), queue_(shape.id) {
    std::tie(doorbell_, entries_, depth_) = shape.ring<Entry>(memory);
    // Relaxed: whatever handed us the ring has ordered these.
    tail_ = rung_ = Doorbell::Unpack(doorbell_->load(std::memory_order_relaxed)).index;
    retired_ = shape.retired<Entry>(memory).load(std::memory_order_relaxed);
  }

  uint32_t depth() const noexcept { return depth_; }
  uint32_t room() const noexcept { return depth_ - (tail_ - retired_); }

  // Starts to fetch what the next Post and RingDoorbell will write.
  void Prepare() const noexcept {
    ClaimForWriting(&entries_[tail_ & (depth_ - 1)]);
    ClaimForWriting(doorbell_);
  }

  // False if the ring is full. The engine sees the entry after the next RingDoorbell.
  bool Post(const Entry& entry) noexcept {
    if (room() == 0) [[unlikely]]
      return false;
    ClaimAhead(tail_, tail_ - rung_, [this](uint32_t at) { return &entries_[at & (depth_ - 1)]; });
    entries_[tail_++ & (depth_ - 1)] = entry;
    return true;
  }

  // Publishes every entry posted since the last ring. True: the caller must wake the engine.
  [[nodiscard]] bool RingDoorbell() noexcept {
    if (tail_ == rung_) return false;
    const auto count = static_cast<uint8_t>(kReceives ? std::min(tail_ - rung_, 255U) : 0);
    rung_ = tail_;
    // As a release, pairs with WorkReader::Refresh(): entries land before the index.
    // As seq_cst, pairs with WorkReader::DoorbellMoved(); see TakeParked().
    doorbell_->store(Doorbell{queue_, count, tail_}.Pack(), std::memory_order_seq_cst);
    return TakeParked(*parked_);
  }

  // Call it with each of this ring's completions.
  void Retire(const Completion& completion) noexcept { retired_ = completion.retired; }

 private:
  static constexpr bool kReceives = std::is_same_v<Entry, ReceiveEntry>;

  std::atomic<uint64_t>* doorbell_;
  std::atomic<uint32_t>* parked_;
  Entry* entries_;
  uint32_t queue_;
  uint32_t depth_;
  uint32_t tail_;
  uint32_t rung_;
  uint32_t retired_;
};

using SendWriter = WorkWriter<SendEntry>;
using ReceiveWriter = WorkWriter<ReceiveEntry>;

}  // namespace rdmad::rings
