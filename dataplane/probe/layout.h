#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>

namespace rdmad::probe {

// A probe endpoint's depths and buffers. Its memory holds the send buffers, then one buffer for
// each receive slot, then the large one.
struct Layout {
  bool messages = false;
  bool immediate_headers = false;  // If a message can land in a large buffer; see ToImmediate.
  uint32_t send_depth = 0;
  uint32_t send_slots = 0;  // A power of two, up to the depth.
  uint32_t send_size = 0;
  uint32_t receive_depth = 0;
  uint32_t receive_size = 0;
  uint32_t large_size = 0;  // One buffer takes every message that is above `receive_size`.
  bool signal_all = false;  // So that the send ring is empty once the last send has left.

  // Buffers a power of two apart would compete for a few sets of the processor's cache.
  static size_t Stride(uint32_t size) {
    return (size_t{size} + 63) / 64 * 64 + (size > 64 ? 64 : 0);
  }
  size_t receive_offset(uint32_t slot) const {
    return send_slots * Stride(send_size) + slot * Stride(receive_size);
  }
  size_t large_offset() const { return receive_offset(receive_depth); }
  size_t bytes() const { return large_offset() + large_size; }
};

inline constexpr uint32_t kAnswerDepth = 64;  // Of the rings that carry answers.

// A verbs device pins the buffers, and memlock is often only 8 MiB.
inline uint32_t MaxMessageSize(const std::string& device_kind) {
  return device_kind == "soft" ? 64 << 20 : 1 << 20;
}

inline Layout ResponderLayout(bool messages, const std::string& device_kind, uint32_t mtu) {
  const uint32_t pinned_depth = messages ? 64 : 256;
  return {.messages = messages,
          .immediate_headers = messages,
          .send_depth = kAnswerDepth,
          .send_slots = kAnswerDepth,
          .send_size = mtu,
          .receive_depth = device_kind == "soft" ? 1024 : pinned_depth,
          .receive_size = mtu,
          .large_size = messages ? MaxMessageSize(device_kind) : 0};
}

inline Layout GeneratorLayout(bool messages, bool stream, uint32_t size, uint32_t mtu) {
  constexpr uint32_t kSendBytes = 1 << 20;
  // A message stays in its ring for a whole round trip.
  const uint32_t depth = !stream ? kAnswerDepth : (messages ? 1024 : 256);
  return {.messages = messages,
          .immediate_headers = messages,
          .send_depth = depth,
          .send_slots = std::clamp(std::bit_floor(kSendBytes / size), 2U, depth),
          .send_size = size,
          .receive_depth = kAnswerDepth,
          .receive_size = mtu,
          .large_size = !stream && size > mtu ? size : 0};
}

}  // namespace rdmad::probe
