// The memory through which one endpoint sends to another of the same user and daemon, with no
// engine between them. docs/rings.md has the rules. None of the three trusts what the others write
// here.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "common/rings/layout.h"

namespace rdmad::rings {

// The payloads follow the ring, in one zone of equal blocks for each power of two. The file is
// sparse, so only the blocks that are in use take memory.
struct DirectZones {
  static constexpr uint32_t kCount = 25;
  static constexpr uint32_t kSmallestBlock = 64;
  static constexpr uint32_t kMostBlocks = 1 << 14;

  static constexpr uint32_t For(uint32_t size) {
    return std::bit_width((std::max(size, 1U) - 1) / kSmallestBlock);
  }
  static constexpr uint32_t BlockBytes(uint32_t zone) { return kSmallestBlock << zone; }
  // About what the sender's window and the receiver's hold together.
  static constexpr uint32_t Blocks(uint32_t zone) {
    return std::clamp((128U << 20) / BlockBytes(zone), 3U, kMostBlocks);
  }
  static constexpr size_t Bytes(uint32_t zone) { return size_t{Blocks(zone)} * BlockBytes(zone); }
};
static_assert(DirectZones::For(kMaxMessageBytes) == DirectZones::kCount - 1);

// Where each zone starts in the file, and where the file ends.
inline constexpr auto kDirectOffsets = [] {
  std::array<size_t, DirectZones::kCount + 1> offsets{1 << 20};
  for (uint32_t zone = 0; zone < DirectZones::kCount; ++zone) {
    offsets[zone + 1] = offsets[zone] + DirectZones::Bytes(zone);
  }
  return offsets;
}();

struct DirectEntry {
  static constexpr uint32_t kClosed = UINT32_MAX;  // As a size: no message comes from here on.

  uint32_t size = 0;
  uint16_t block = 0;           // In the zone for that size.
  uint8_t over_budget : 1 = 0;  // The one large message that kReceiveBudgetBytes does not count.
  uint8_t tag_kind : 2 = 0;     // A TagKind. Unless it is kNone, the ring has the tag.
  uint8_t unused : 5 = 0;       // Entries are compared whole.
  uint8_t lap = 0;              // Starts at 1.
};
static_assert(std::atomic<DirectEntry>::is_always_lock_free);

// For one endpoint. Each costs its ends a descriptor, and a receiver polls all of its own.
inline constexpr size_t kMostIncomingRings = 16;
inline constexpr size_t kMostOutgoingRings = 64;

// A receiver holds its window of messages up to this size, and kReceiveBudgetBytes of larger ones.
inline constexpr uint32_t kDirectSmallBytes = 4096;

// What a receiver holds, or has ever been given or has released.
template <typename Count>
struct DirectHolding {
  Count small{};
  Count budgeted_bytes{};
  Count over_budget{};

  Count& For(const DirectEntry& entry) {
    return entry.size <= kDirectSmallBytes ? small
           : entry.over_budget != 0        ? over_budget
                                           : budgeted_bytes;
  }
};
constexpr uint64_t WeightOf(const DirectEntry& entry) {
  return entry.size <= kDirectSmallBytes || entry.over_budget != 0 ? 1 : entry.size;
}

// One side asks to be woken, and then looks again; the other makes its change, and then takes the
// request. All four steps are seq_cst, so one of them sees the other.
struct alignas(kApart) WakeRequest {
  std::atomic<uint32_t> wanted;

  void Make() noexcept { wanted.store(1); }
  bool Take() noexcept { return TakeParked(wanted); }
};

struct DirectRing {
  static constexpr uint64_t kEntries = 1024;
  static constexpr uint64_t kFreedEntries = 1 << 15;  // So also the most blocks that can be lent.

  static constexpr uint8_t LapOf(uint64_t number) { return number / kEntries + 1; }
  std::atomic<DirectEntry>& entry(uint64_t number) { return entries[number % kEntries]; }

  // Any of the three may. The mark takes the next entry, so a message is either before it and
  // delivered, or its sender finds the mark. Gives how many are before it.
  uint64_t Close() noexcept {
    uint64_t number = consumed.load();
    for (uint64_t step = 0; step < 4 * kEntries; ++step) {
      DirectEntry seen = entry(number).load();
      if (seen.lap == LapOf(number)) {
        if (seen.size == DirectEntry::kClosed) break;
        ++number;
      } else if (seen.lap != LapOf(number - kEntries)) {
        number = consumed.load();  // Both ends have gone on meanwhile.
      } else if (entry(number).compare_exchange_strong(
                     seen, {.size = DirectEntry::kClosed, .lap = LapOf(number)})) {
        break;
      }
    }
    return number;
  }

  // The sender's, for the daemon's counters.
  alignas(kApart) std::atomic<uint64_t> sent;
  std::atomic<uint64_t> sent_bytes;

  // The receiver's. It has accepted the ring once the window is not 0.
  alignas(kApart) std::atomic<uint64_t> window;
  std::atomic<uint64_t>
      progress;  // Rises after the counts below have, so a sender spins on it alone.
  alignas(kApart) std::atomic<uint64_t> consumed;  // Entries.
  std::atomic<uint64_t> read;                      // Messages, by the application.
  std::atomic<uint64_t> freed;                     // Blocks.
  DirectHolding<std::atomic<uint64_t>> released;

  WakeRequest wake_receiver;
  WakeRequest wake_sender;
  alignas(kApart) std::array<std::atomic<DirectEntry>, kEntries> entries;
  std::array<std::atomic<uint64_t>, kEntries> tags;  // Each is written before its entry.
  // Each is a zone above a block's 16-bit index.
  std::array<std::atomic<uint32_t>, kFreedEntries> freed_blocks;
};
static_assert(sizeof(DirectRing) <= kDirectOffsets.front());

}  // namespace rdmad::rings
