#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "common/address/address.h"
#include "dataplane/engine/handle.h"

namespace rdmad::runtime {

// Rises with every call, on any thread. It starts at random, so that a handle from before a restart
// is stale too, and low enough for handles to stay exact as JSON numbers.
inline uint64_t NextGeneration() {
  static std::atomic<uint64_t> next = 1 + NewIncarnation() % (1U << 20);
  return next++;
}

// Hands out ids that reuse slots but never recur.
class Slots {
 public:
  std::optional<uint64_t> Take() {
    if (free_.empty() && used_ == engine::kSlots) return std::nullopt;
    if (free_.empty()) return engine::MakeHandle(NextGeneration(), used_++);
    const uint32_t slot = free_.back();
    free_.pop_back();
    return engine::MakeHandle(NextGeneration(), slot);
  }
  void Return(uint64_t id) { free_.push_back(engine::SlotOf(id)); }

 private:
  uint32_t used_ = 0;
  std::vector<uint32_t> free_;
};

}  // namespace rdmad::runtime
