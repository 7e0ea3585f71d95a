#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "common/rings/doorbell.h"
#include "common/rings/layout.h"

namespace rdmad::rings {

// The engine's end of a send or receive ring. All that it reads from shared memory is untrusted.
template <typename Entry>
class WorkReader {
 public:
  // Sets the ring up, so it must come before the client maps the memory; or else Carry must follow.
  WorkReader(std::byte* memory, const QueuePairShape& shape, bool in_use = false)
      : queue_(shape.id) {
    std::tie(doorbell_, entries_, depth_) = shape.ring<Entry>(memory);
    head_ = tail_ = FirstIndex(depth_);
    word_ = Doorbell{queue_, 0, tail_}.Pack();
    if (in_use) return;
    doorbell_->store(word_, std::memory_order_relaxed);
    shape.retired<Entry>(memory).store(head_, std::memory_order_relaxed);
  }

  void Carry(auto& archive) { archive(word_, head_, tail_); }

  // Reads the doorbell. False means that the client corrupted it.
  [[nodiscard]] bool Refresh() noexcept {
    // Pairs with the store in WorkWriter::RingDoorbell().
    const uint64_t word = doorbell_->load(std::memory_order_acquire);
    if (word == word_) return true;
    const Doorbell bell = Doorbell::Unpack(word);
    const uint32_t added = bell.index - tail_;
    // Several batches may have been rung since the last look, so the count is only a lower bound.
    if (bell.queue != queue_ || added > depth_ - pending() || bell.extra > (kReceives ? added : 0))
        [[unlikely]] {
      return false;
    }
    word_ = word;
    tail_ = bell.index;
    return true;
  }

  // For parking: call it after storing `parked` with seq_cst. Anything weaker lets both sides read
  // stale values. Pairs with WorkWriter::RingDoorbell().
  bool DoorbellMoved() const noexcept {
    return doorbell_->load(std::memory_order_seq_cst) != word_;
  }

  uint32_t pending() const noexcept { return tail_ - head_; }
  uint32_t depth() const noexcept { return depth_; }
  uint32_t head() const noexcept { return head_; }
  uint64_t doorbell() const noexcept { return doorbell_->load(std::memory_order_relaxed); }

  // Starts to fetch the next entries, whose lines the client probably still holds.
  void Prefetch(uint32_t count) const noexcept {
    const Entry* const first = &entries_[head_ & (depth_ - 1)];
    const Entry* const end = first + std::min<size_t>(count, entries_ + depth_ - first);
    constexpr size_t kPerLine = 64 / sizeof(Entry);
    for (const Entry* at = first; at < end; at += kPerLine) __builtin_prefetch(at);
  }

  // Takes `count` pending entries and calls `use` with each. It stops after one for which that
  // gives false, and returns how many came before that one.
  template <typename Use>
  uint32_t TakeEach(uint32_t count, Use&& use) noexcept {
    const Entry* const entries = entries_;
    const uint32_t mask = depth_ - 1;
    const uint32_t first = std::exchange(head_, head_ + count);
    for (uint32_t at = first; at != first + count; ++at) {
      if (!use(CopyOut(entries[at & mask]))) [[unlikely]]
        return at - first;
    }
    return count;
  }

 private:
  static constexpr bool kReceives = std::is_same_v<Entry, ReceiveEntry>;

  // Volatile, so that each field is read once, and what we validate is what we use.
  static SendEntry CopyOut(const volatile SendEntry& entry) noexcept {
    return {entry.user_data, entry.region, entry.offset, entry.peer,     entry.length,
            entry.immediate, entry.opcode, entry.flags,  entry.tag_kind, entry.tag};
  }
  static ReceiveEntry CopyOut(const volatile ReceiveEntry& entry) noexcept {
    return {entry.user_data, entry.region, entry.offset, entry.length, entry.flags};
  }

  std::atomic<uint64_t>* doorbell_;
  const Entry* entries_;
  uint64_t word_;
  uint32_t queue_;
  uint32_t depth_;
  uint32_t head_;
  uint32_t tail_;
};

using SendReader = WorkReader<SendEntry>;
using ReceiveReader = WorkReader<ReceiveEntry>;

// Engine only. True: stop polling these rings; the next doorbell will send a wake-up.
inline bool TryPark(QueuePairHeader& header, const SendReader& sends,
                    const ReceiveReader& receives) noexcept {
  header.parked.store(1, std::memory_order_seq_cst);
  if (!sends.DoorbellMoved() && !receives.DoorbellMoved()) return true;
  header.parked.store(0, std::memory_order_relaxed);  // Seen late, it costs a spare wake-up.
  return false;
}

}  // namespace rdmad::rings
