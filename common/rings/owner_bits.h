#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "common/rings/entries.h"

namespace rdmad::rings {

inline constexpr uint8_t kOwnerMask = 7;
inline constexpr size_t kCompletionBodyBytes = offsetof(Completion, owner);

// The stamp of the completion at `index`. The first lap's is 1, so zeroed memory is empty.
constexpr uint8_t OwnerBits(uint32_t index, uint32_t depth) {
  return ((index >> std::countr_zero(depth)) + 1) & kOwnerMask;
}

inline std::atomic_ref<uint8_t> Owner(Completion& slot) { return std::atomic_ref(slot.owner); }

}  // namespace rdmad::rings
