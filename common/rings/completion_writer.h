#pragma once

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cstdint>
#include <cstring>
#include <utility>

#include "common/rings/doorbell.h"
#include "common/rings/layout.h"
#include "common/rings/owner_bits.h"
#include "common/rings/prefetch.h"

namespace rdmad::rings {

// The engine's end of a completion ring. It never overwrites an entry that the client has not
// reported as read: every request reserves its slot before it is accepted.
class CompletionWriter {
 public:
  struct State {
    uint32_t written = 0;
    uint32_t read = 0;
    uint64_t doorbell = 0;
    uint8_t owner_bits = 0;  // Of the next entry.
    uint32_t room = 0;
    bool armed = false;
    bool parked = false;
    Failure failure = Failure::kNone;
  };

  // Sets the ring up, so it must come before the client maps the memory; or else Carry must follow.
  CompletionWriter(std::byte* memory, const CompletionShape& shape, bool in_use = false)
      : header_(shape.header(memory)),
        entries_(shape.entries(memory)),
        queue_(shape.id),
        depth_(shape.depth),
        tail_(FirstIndex(depth_)),
        published_(tail_),
        consumed_(tail_),
        room_(depth_),
        word_(Doorbell{queue_, 0, tail_}.Pack()) {
    if (in_use) return;
    header_->doorbell.store(word_, std::memory_order_relaxed);
    header_->read.store(tail_, std::memory_order_relaxed);
  }

  void Carry(auto& archive) {
    archive(tail_, published_, consumed_, room_, word_, answered_, corrupt_);
  }

  // Reserves up to `wanted` slots and returns how many.
  uint32_t Reserve(uint32_t wanted) noexcept {
    // Pairs with CompletionReader::Report(): the client has finished with the slots that it
    // reports.
    if (room_ < wanted) Absorb(header_->doorbell.load(std::memory_order_acquire));
    const uint32_t granted = wanted < room_ ? wanted : room_;
    room_ -= granted;
    return granted;
  }

  // Gives back slots that will get no completion.
  void Release(uint32_t slots) noexcept { room_ += slots; }

  // Uses one reserved slot. `fill` sets the fields of a zeroed entry, and must not read it.
  template <typename Fill>
  void Push(Fill&& fill) noexcept {
    assert(tail_ - consumed_ + room_ < depth_);
    ClaimAhead(tail_, tail_ - published_,
               [this](uint32_t at) { return &entries_[at & (depth_ - 1)]; });
    Completion& slot = entries_[tail_ & (depth_ - 1)];
    std::memset(static_cast<void*>(&slot), 0, kCompletionBodyBytes);
    fill(slot);
    // The first stamp waits for Publish(). A client that followed entry by entry would take each
    // line away just before we write it.
    if (tail_ != published_) Stamp(tail_);
    ++tail_;
  }

  // As `count` pushes of entries that start as `model`. `fill` gets each with its place in the run.
  template <typename Fill>
  void PushRun(const Completion& model, uint32_t count, Fill&& fill) noexcept {
    assert(tail_ - consumed_ + room_ + count <= depth_);
    if (count == 1)
      ClaimAhead(tail_, tail_ - published_,
                 [this](uint32_t at) { return &entries_[at & (depth_ - 1)]; });
    const Completion body = model;
    for (uint32_t i = 0; i < count;) {
      // Up to the end of the lap.
      Completion* slot = &entries_[tail_ & (depth_ - 1)];
      Completion* const end = slot + std::min<size_t>(count - i, entries_ + depth_ - slot);
      const Completion* const unstamped = tail_ == published_ ? slot : nullptr;  // As in Push().
      const uint8_t stamp = OwnerBits(tail_, depth_);
      tail_ += end - slot;
      for (const Completion* ahead = slot + 1; ahead != end; ++ahead) ClaimForWriting(ahead);
      for (; slot != end; ++slot, ++i) {
        std::memcpy(static_cast<void*>(slot), &body, kCompletionBodyBytes);
        fill(*slot, i);
        if (slot != unstamped)
          Owner(*slot).store(stamp, std::memory_order_release);  // As in Stamp().
      }
    }
  }

  // Shows the client a batch of pushes. True: the ring was armed, and the caller must wake the
  // client.
  [[nodiscard]] bool Publish() noexcept {
    if (published_ == tail_) return false;
    Stamp(published_);
    published_ = tail_;
    // Pairs with the fence in CompletionReader::Arm(): we see the arm bit, or it sees the stamps.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    Absorb(header_->doorbell.load(std::memory_order_acquire));
    if (Doorbell::Unpack(word_).extra == answered_ || consumed_ == tail_) return false;
    answered_ ^= 1;
    // The wake-up that follows orders this for a client that sleeps.
    header_->answered.store(answered_, std::memory_order_relaxed);
    return true;
  }

  // For a queue that waits for slots. True: stop asking; the next credit will send a wake-up.
  bool TryPark() noexcept {
    // Pairs with CompletionReader::Report(); see TakeParked().
    header_->parked.store(1, std::memory_order_seq_cst);
    Absorb(header_->doorbell.load(std::memory_order_seq_cst));
    return room_ == 0 && !corrupt_;
  }

  void Fail(Failure failure) noexcept { header_->failure.store(failure); }

  State state() noexcept {
    Absorb(header_->doorbell.load(std::memory_order_acquire));  // As in Reserve().
    const uint32_t read = header_->read.load(std::memory_order_relaxed);
    return {.written = tail_,
            .read = read - consumed_ <= tail_ - consumed_ ? read : consumed_,
            .doorbell = word_,
            .owner_bits = OwnerBits(tail_, depth_),
            .room = room_,
            .armed = Doorbell::Unpack(word_).extra != answered_,
            .parked = room_ == 0 && header_->parked.load(std::memory_order_relaxed) != 0,
            .failure = header_->failure.load()};
  }

  // For a new client, while there is none.
  void Resume() noexcept { header_->read.store(state().read, std::memory_order_relaxed); }

  // Calls `visit` with a copy of each entry from `index` on that is still there. They are
  // untrusted.
  template <typename Visit>
  void ForEachSince(uint32_t index, Visit&& visit) const {
    for (index = tail_ - std::min(tail_ - index, depth_); index != tail_; ++index)
      visit(Completion(entries_[index & (depth_ - 1)]));
  }

  uint32_t room() const noexcept { return room_; }
  bool corrupt() const noexcept { return corrupt_; }

 private:
  void Stamp(uint32_t index) noexcept {
    // Pairs with CompletionReader::Ready(): the body lands before the stamp.
    Owner(entries_[index & (depth_ - 1)])
        .store(OwnerBits(index, depth_), std::memory_order_release);
  }

  void Absorb(uint64_t word) noexcept {
    if (word == word_) return;
    const Doorbell bell = Doorbell::Unpack(word);
    const uint32_t freed = bell.index - consumed_;
    if (bell.queue != queue_ || bell.extra > 1 || freed > tail_ - consumed_) [[unlikely]] {
      corrupt_ = true;
      return;
    }
    word_ = word;
    consumed_ = bell.index;
    room_ += freed;
  }

  CompletionHeader* header_;
  Completion* entries_;
  uint32_t queue_;
  uint32_t depth_;
  uint32_t tail_;
  uint32_t published_;
  uint32_t consumed_;
  uint32_t room_;  // Neither reserved nor holding an unreported entry.
  uint64_t word_;
  uint8_t answered_ = 0;
  bool corrupt_ = false;
};

}  // namespace rdmad::rings
