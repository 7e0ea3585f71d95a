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
inline std::atomic<uint64_t>& GenerationCounter() {
  static std::atomic<uint64_t> next = 1 + NewIncarnation() % (1U << 20);
  return next;
}
inline uint64_t NextGeneration() { return GenerationCounter()++; }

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

  // For the ids of a predecessor, in place of any other. They are the keys of `holders`.
  void Inherit(const auto& holders) {
    std::vector<bool> taken;
    for (const auto& [id, holder] : holders) {
      taken.resize(std::max<size_t>(taken.size(), engine::SlotOf(id) + 1));
      taken[engine::SlotOf(id)] = true;
    }
    used_ = taken.size();
    for (uint32_t slot = used_; slot-- > 0;) {
      if (!taken[slot]) free_.push_back(slot);
    }
  }

 private:
  uint32_t used_ = 0;
  std::vector<uint32_t> free_;
};

}  // namespace rdmad::runtime
