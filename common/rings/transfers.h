// What a client and its engine share about one-sided transfers. docs/rings.md has the requests.
#pragma once

#include <cstdint>

namespace rdmad::rings {

// Bits of what a grant allows. A transfer has one of them.
inline constexpr uint32_t kRead = 1;
inline constexpr uint32_t kWrite = 2;

inline constexpr uint32_t kMaxRanges = 1 << 16;

// Names one grant of one endpoint.
struct GrantKey {
  uint64_t generation = 0;  // Counts that endpoint's grants, so it never recurs.
  uint64_t secret = 0;
  // On its engine's clock, in nanoseconds; 0 for never. It only tells why a grant has gone.
  uint64_t expires_at = 0;
};

struct Range {
  uint64_t local_offset = 0;
  uint64_t remote_offset = 0;
  uint64_t length = 0;
};

// What a kTransfer entry points to. Its ranges follow, and stay until it has completed.
struct TransferDescriptor {
  uint64_t target = 0;  // An incarnation.
  GrantKey grant;
  // The memory that local offsets count from.
  uint64_t region = 0;
  uint64_t offset = 0;
  // The grant must have so many bytes, which refuses a whole batch before any of it has moved.
  uint64_t remote_end = 0;
  uint32_t access = 0;
  uint32_t ranges = 0;
};

}  // namespace rdmad::rings
