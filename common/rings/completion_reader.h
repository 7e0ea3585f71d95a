#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "common/rings/doorbell.h"
#include "common/rings/layout.h"
#include "common/rings/owner_bits.h"

namespace rdmad::rings {

// The client's end of a completion ring. One thread at a time. After Poll or Arm, wake the engine
// if TakeWakeRequest() says so.
class CompletionReader {
 public:
  struct Watched {
    // Only a hint to poll, so it orders nothing.
    bool changed() const noexcept { return Owner(*entry).load(std::memory_order_relaxed) != empty; }

    Completion* entry;
    uint8_t empty;
  };

  // Goes on from where the ring's last client stopped. Whatever handed us the ring orders the
  // loads.
  CompletionReader(std::byte* memory, const CompletionShape& shape)
      : header_(shape.header(memory)),
        entries_(shape.entries(memory)),
        queue_(shape.id),
        depth_(shape.depth),
        credit_(std::max(depth_ / 4, 1U)),
        head_(header_->read.load(std::memory_order_relaxed)),
        reported_(Doorbell::Unpack(header_->doorbell.load(std::memory_order_relaxed)).index),
        arm_bit_(Doorbell::Unpack(header_->doorbell.load(std::memory_order_relaxed)).extra) {}

  size_t Poll(std::span<Completion> completions) noexcept { return PollInto(completions); }

  template <typename Entry>
  size_t PollInto(std::span<Entry> completions) noexcept {
    static_assert(sizeof(Entry) == sizeof(Completion));
    size_t count = 0;
    for (; count < completions.size() && Ready(); ++count, ++head_) {
      std::memcpy(static_cast<void*>(&completions[count]), &entries_[head_ & (depth_ - 1)],
                  kCompletionBodyBytes);
    }
    if (count != 0) header_->read.store(head_, std::memory_order_relaxed);
    // An empty ring may be the engine waiting for the very slots that we have not reported.
    const uint32_t unreported = head_ - reported_;
    if (unreported >= credit_ || (count == 0 && unreported != 0)) Report();
    return count;
  }

  // Asks for one wake-up, on the next completion. Read old wake-ups first. False means that a
  // completion is there already, so do not sleep before polling. Polling does not undo the request.
  [[nodiscard]] bool Arm() noexcept {
    // If the engine is answering an earlier request right now, its wake-up serves this one too.
    arm_bit_ = (header_->answered.load(std::memory_order_relaxed) & 1) ^ 1;
    Report();
    // Pairs with the fence in CompletionWriter::Publish().
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return !Ready();
  }

  // Whether Poll would return something.
  bool Ready() noexcept {
    // Pairs with CompletionWriter::Push().
    const uint8_t owner = Owner(entries_[head_ & (depth_ - 1)]).load(std::memory_order_acquire);
    const uint8_t expected = OwnerBits(head_, depth_);
    if (owner == expected) return !corrupt_;
    if (owner != ((expected - 1) & kOwnerMask)) [[unlikely]]
      corrupt_ = true;
    return false;
  }

  // For a thread that spins while others may poll: it changes when the next completion comes.
  Watched next_entry() const noexcept {
    return {&entries_[head_ & (depth_ - 1)],
            static_cast<uint8_t>((OwnerBits(head_, depth_) - 1) & kOwnerMask)};
  }

  [[nodiscard]] bool TakeWakeRequest() noexcept { return std::exchange(wake_engine_, false); }

  Failure failure() const noexcept {
    return corrupt_ ? Failure::kBadOwnerBits : header_->failure.load();
  }

  // Gives the engine credit for all that has been read. Poll and Arm do so when it is due.
  void Report() noexcept {
    reported_ = head_;
    // As a release, pairs with CompletionWriter::Reserve(). As seq_cst, with its TryPark().
    header_->doorbell.store(Doorbell{queue_, arm_bit_, head_}.Pack(), std::memory_order_seq_cst);
    wake_engine_ |= TakeParked(header_->parked);
  }

 private:
  CompletionHeader* header_;
  Completion* entries_;
  uint32_t queue_;
  uint32_t depth_;
  uint32_t credit_;  // Less than a lap, since the engine waits for it and never overwrites.
  uint32_t head_;
  uint32_t reported_;
  uint8_t arm_bit_;
  bool wake_engine_ = false;
  bool corrupt_ = false;
};

}  // namespace rdmad::rings
