// The two fixed pools that all of a transport's peers share.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "dataplane/transport/containers.h"
#include "dataplane/transport/wire.h"

namespace rdmad::transport {

// A slot lets one window of a large message arrive, straight into its buffer.
class FlowPool {
 public:
  struct Slot {
    uint32_t generation = 0;
    uint32_t missing = 0;
    std::bitset<wire::kWindowChunks> placed;
  };

  FlowPool(uint32_t slots, uint32_t first_generation)
      : slots_(slots, Slot{first_generation % wire::kInvalidGeneration}) {
    for (uint32_t slot = 0; slot < slots; ++slot) free_.Push(slot);
  }

  // Streams get slots in the order that they asked.
  void Request(Ticket stream) { waiting_.push_back(stream); }
  void Withdraw(Ticket stream) { std::erase(waiting_, stream); }
  bool full() const { return free_.size() <= waiting_.size(); }
  bool can_grant() const { return !free_.empty() && !waiting_.empty(); }

  // The next stream and its grant, under a new generation. Needs can_grant().
  std::pair<Ticket, uint32_t> Grant() {
    const Ticket stream = waiting_.front();
    waiting_.pop_front();
    const uint32_t index = free_.Pop();  // The one free for longest, so generations wrap slowly.
    Slot& slot = slots_[index];
    slot = {(slot.generation + 1) % wire::kInvalidGeneration};
    return {stream, index << wire::kGenerationBits | slot.generation};
  }
  void Release(uint32_t grant) { free_.Push(grant >> wire::kGenerationBits); }

  Slot& operator[](uint32_t grant) { return slots_[grant >> wire::kGenerationBits]; }
  size_t used() const { return slots_.size() - free_.size(); }

  // Only the generations, so that a chunk under a predecessor's grant is stale.
  void Carry(Archive& archive) {
    for (Slot& slot : slots_) archive(slot.generation);
  }

 private:
  std::vector<Slot> slots_;
  GrowableQueue<uint32_t> free_;
  std::deque<Ticket> waiting_;
};

// Holds the records of frames that came before an earlier one.
class Stash {
 public:
  // The memory is touched only as it is used.
  Stash(uint32_t slots, uint32_t mtu)
      : slots_(slots), mtu_(mtu), memory_(new std::byte[size_t{slots} * mtu]) {
    for (uint32_t slot = slots; slot-- > 0;) free_.push_back(slot);
  }

  std::optional<uint32_t> Take() {
    if (free_.empty()) return std::nullopt;
    const uint32_t slot = free_.back();
    free_.pop_back();
    return slot;
  }
  void Release(uint32_t slot) { free_.push_back(slot); }

  std::byte* operator[](uint32_t slot) { return &memory_[size_t{slot} * mtu_]; }
  size_t used() const { return slots_ - free_.size(); }

 private:
  uint32_t slots_;
  uint32_t mtu_;
  std::unique_ptr<std::byte[]> memory_;
  std::vector<uint32_t> free_;
};

}  // namespace rdmad::transport
