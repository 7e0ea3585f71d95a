#pragma once

#include <cstdint>

namespace rdmad::rings {

// How many entries ahead to claim: enough to cover a cache line's trip from a distant core.
inline constexpr uint32_t kClaimAhead = 16;

// Starts to take a cache line from the core that last read it. Stores leave a core in order, so
// without this each entry of a batch would wait for its line in turn.
inline void ClaimForWriting(const void* address) noexcept {
#ifdef __x86_64__
  // The builtin gives a read prefetch unless the whole build targets a recent processor.
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace rdmad::rings
