#pragma once

#include <cstdint>

namespace rdmad::rings {

inline constexpr uint32_t kMaxQueueId = 0xffffff;

// One 64-bit word: queue id in bits 0-23, `extra` in 24-31, index in 32-63.
struct Doorbell {
  uint32_t queue = 0;
  // Send: zero. Receive: the entries in this batch, at most 255. Completion: the arm bit.
  uint8_t extra = 0;
  uint32_t index = 0;

  constexpr uint64_t Pack() const {
    return uint64_t{queue & kMaxQueueId} | uint64_t{extra} << 24 | uint64_t{index} << 32;
  }
  static constexpr Doorbell Unpack(uint64_t word) {
    return {static_cast<uint32_t>(word & kMaxQueueId), static_cast<uint8_t>(word >> 24),
            static_cast<uint32_t>(word >> 32)};
  }
};

// Every ring starts eight laps before its 32-bit index wraps, so that the wrap is not left for a
// long-running process to try first.
constexpr uint32_t FirstIndex(uint32_t depth) { return 0U - 8 * depth; }

}  // namespace rdmad::rings
