#pragma once

#include <cstdint>

namespace rdmad::engine {

// Handles and peer ids are a table slot, under a generation that never recurs in one daemon.
inline constexpr int kSlotBits = 20;
inline constexpr uint32_t kSlots = 1U << kSlotBits;

constexpr uint32_t SlotOf(uint64_t handle) { return handle & (kSlots - 1); }
constexpr uint64_t MakeHandle(uint64_t generation, uint32_t slot) {
  return generation << kSlotBits | slot;
}

// The id of a request on the device: the queue pair's slot, the direction, and a sequence number.
inline constexpr uint64_t kReceiveBit = uint64_t{1} << kSlotBits;
inline constexpr uint64_t kRequestStep = kReceiveBit << 1;

// Sequences start far apart, so that a completion left by the slot's last owner matches nothing.
constexpr uint64_t FirstRequestId(uint64_t handle) {
  return (handle >> kSlotBits) * 0x9e3779b97f4a7c15 * kRequestStep | SlotOf(handle);
}

}  // namespace rdmad::engine
