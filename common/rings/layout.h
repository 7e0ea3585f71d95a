// Where things are in shared memory. Both sides keep their own copy of a shape: the engine trusts
// nothing that it reads from this memory.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include "common/rings/entries.h"
#include "common/rings/peer_record.h"

namespace rdmad::rings {

// Two cache lines, because processors fetch lines in pairs.
inline constexpr size_t kApart = 128;

// See receive_area.h.
inline constexpr uint32_t kAreaPageBytes = 4096;
inline constexpr uint32_t kMaxAreaMessageBytes = 64 << 10;

struct QueuePairHeader {
  alignas(kApart) std::atomic<uint64_t> send_doorbell;
  alignas(kApart) std::atomic<uint64_t> receive_doorbell;
  alignas(kApart) std::atomic<uint32_t> parked;  // The engine has stopped polling the doorbells.
  std::atomic<Failure> failure;
  // For a client that takes the rings up: each one's slots before this index are free.
  std::atomic<uint32_t> sends_retired;
  std::atomic<uint32_t> receives_retired;
};

struct CompletionHeader {
  alignas(kApart) std::atomic<uint64_t> doorbell;
  // How far the client has read, for the next client. The engine does not poll this line.
  alignas(kApart / 2) std::atomic<uint32_t> read;
  alignas(kApart) std::atomic<uint32_t> parked;  // The engine waits for credit and is not polling.
  // The arm bit that was last answered. The ring is armed while the doorbell's differs from it.
  std::atomic<uint32_t> answered;
  std::atomic<Failure> failure;
};

// Depths are powers of two.
struct QueuePairShape {
  uint32_t id = 0;
  uint32_t send_depth = 0;
  uint32_t receive_depth = 0;
  bool managed = false;     // By the client core; docs/rings.md says what that adds.
  uint32_t area_pages = 0;  // A multiple of 64. Only a managed one for messages has any.

  size_t bytes() const {
    return managed ? area_offset() + size_t{area_pages} * kAreaPageBytes : ring_bytes();
  }
  size_t ring_bytes() const {
    return sizeof(QueuePairHeader) + send_depth * sizeof(SendEntry) +
           receive_depth * sizeof(ReceiveEntry);
  }
  size_t managed_offset() const { return (ring_bytes() + kApart - 1) / kApart * kApart; }
  // How many messages the client has handed to its application, modulo 2^32.
  std::atomic<uint32_t>& messages_read(std::byte* memory) const {
    return *reinterpret_cast<std::atomic<uint32_t>*>(memory + managed_offset());
  }
  // The longest message that the client wants in the area.
  std::atomic<uint32_t>& area_limit(std::byte* memory) const {
    return *reinterpret_cast<std::atomic<uint32_t>*>(memory + managed_offset() + kApart);
  }
  // Where the engine describes the sender of the receive that has this user data.
  PeerRecord& sender(std::byte* memory, uint64_t user_data) const {
    auto* const records = reinterpret_cast<PeerRecord*>(memory + managed_offset() + 2 * kApart);
    return records[user_data & (receive_depth - 1)];
  }
  size_t area_offset() const {
    const size_t before =
        managed_offset() + 3 * kApart + receive_depth * sizeof(PeerRecord) + area_pages / 8;
    return (before + kAreaPageBytes - 1) / kAreaPageBytes * kAreaPageBytes;
  }
  std::byte* area(std::byte* memory) const { return memory + area_offset(); }
  // A bit for each page, just before the area.
  std::atomic<uint64_t>* area_freed(std::byte* memory) const {
    return reinterpret_cast<std::atomic<uint64_t>*>(area(memory)) - area_pages / 64;
  }
  static QueuePairHeader* header(std::byte* memory) {
    return reinterpret_cast<QueuePairHeader*>(memory);
  }
  static SendEntry* sends(std::byte* memory) {
    return reinterpret_cast<SendEntry*>(memory + sizeof(QueuePairHeader));
  }
  ReceiveEntry* receives(std::byte* memory) const {
    return reinterpret_cast<ReceiveEntry*>(sends(memory) + send_depth);
  }

  template <typename Entry>
  static std::atomic<uint32_t>& retired(std::byte* memory) {
    QueuePairHeader& own = *header(memory);
    return std::is_same_v<Entry, ReceiveEntry> ? own.receives_retired : own.sends_retired;
  }
  template <typename Entry>
  auto ring(std::byte* memory) const {
    if constexpr (std::is_same_v<Entry, ReceiveEntry>) {
      return std::tuple(&header(memory)->receive_doorbell, receives(memory), receive_depth);
    } else {
      return std::tuple(&header(memory)->send_doorbell, sends(memory), send_depth);
    }
  }
};

struct CompletionShape {
  uint32_t id = 0;
  uint32_t depth = 0;

  size_t bytes() const { return sizeof(CompletionHeader) + depth * sizeof(Completion); }
  static CompletionHeader* header(std::byte* memory) {
    return reinterpret_cast<CompletionHeader*>(memory);
  }
  static Completion* entries(std::byte* memory) {
    return reinterpret_cast<Completion*>(memory + sizeof(CompletionHeader));
  }
};

// Client side of parking, after a doorbell store. True: the caller must wake the engine.
inline bool TakeParked(std::atomic<uint32_t>& parked) noexcept {
  // Pairs with the engine's store of `parked` and re-read of the doorbell: we see the flag, or it
  // sees our doorbell.
  if (parked.load(std::memory_order_seq_cst) == 0) [[likely]]
    return false;
  // One wake-up is enough. The engine sets the flag afresh after each one that finds no work.
  parked.store(0, std::memory_order_relaxed);
  return true;
}

}  // namespace rdmad::rings
