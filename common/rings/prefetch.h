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

// Call it before writing the entry `index`, the `position`th of its batch. The reader's processor
// reads ahead and takes back what the last batch claimed, so each batch claims afresh; a lone entry
// gains nothing from it.
template <typename AddressOf>
void ClaimAhead(uint32_t index, uint32_t position, AddressOf&& address_of) noexcept {
  if (position == 0) return;
  for (uint32_t ahead = position == 1 ? 1 : kClaimAhead; ahead <= kClaimAhead; ++ahead) {
    ClaimForWriting(address_of(index + ahead));
  }
}

}  // namespace rdmad::rings
