#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "common/rings/endpoint_rings.h"
#include "sdk/core/buffer_pool.h"
#include "sdk/core/inbox.h"

namespace rdmad::core {

// Keeps an endpoint's receive ring stocked. Small messages land in slots. An eager one that is
// larger takes a slot too, but lands in the receive area. Any other is announced, and then claimed
// with a buffer of its size. While the application reads nothing, those buffers come to at most 64
// MiB and one message more.
class ReceiveRing {
 public:
  // A claim in place cannot be granted ahead. Below this, that wait costs more than a copy.
  static constexpr uint32_t kLeastInPlaceBytes = 1 << 20;

  // One for each entry of the ring, in the endpoint's own region.
  struct Slots {
    std::byte* memory = nullptr;  // Of the region.
    uint64_t region = 0;
    uint64_t offset = 0;
    uint32_t bytes = 0;
  };

  ReceiveRing(const Options& options, rings::EndpointRings& rings, BufferPool& pool,
              const Slots& slots);

  // For each completion of a receive. True if it has put a message into `arrival`.
  bool Finish(const rings::Completion& completion, Arrival& arrival);
  void Release(const Arrival& arrival);
  // Posts claims. The caller rings the doorbell.
  void ClaimAnnounced();

  // The size of the next message to claim, if it could be claimed in place with so many bytes, and
  // otherwise 0. It could not if it would then wait for another sender, or another for it.
  uint32_t NextToPlace(size_t bytes) const;
  // Claims that message with the application's memory. No claim may follow until it has finished.
  bool ClaimInPlace(const Buffer& target);
  bool claimed_in_place() const { return placed_sender_ != rings::kNoPeer; }
  bool announced_by_another() const { return !AllAnnouncedBy(placed_sender_); }

  // At most so many large messages are fetched at once.
  void LimitClaims(uint64_t count) { claim_limit_ = count; }
  bool expects_large_messages() const { return !announced_.empty() || arriving_bytes_ != 0; }
  uint32_t slots() const { return slot_count_; }
  uint64_t arriving_bytes() const { return arriving_bytes_; }

 private:
  struct Claim {
    Buffer buffer;  // None for one that refuses its message.
    uint32_t size = 0;
    const std::byte* data = nullptr;  // Where it lands. See Arrival::MoveOutOfPlace.
    uint64_t sender = rings::kNoPeer;
  };
  struct Announced {
    uint32_t size;
    uint64_t sender;
    bool unclaimed = false;  // It has been claimed in place once, to no avail.
  };

  void PostSlot(uint32_t slot);
  bool AllAnnouncedBy(uint64_t sender) const;
  bool ClaimOldest();
  void PostClaim(Claim claim, const Buffer& target);
  void ReturnToBudget(const Buffer& buffer, uint32_t size);

  const Options& options_;
  rings::EndpointRings& rings_;
  BufferPool& pool_;
  const Slots slots_;

  // A receive's user data is its slot, or slot_count_ plus its index in claims_.
  std::vector<Claim> claims_;
  const uint32_t slot_count_;
  std::vector<uint32_t> free_claims_;
  std::deque<Announced> announced_;  // Oldest first.
  std::vector<uint32_t> withheld_slots_;
  uint64_t claim_limit_;

  uint64_t placed_sender_ = rings::kNoPeer;
  uint64_t arriving_bytes_ = 0;
  uint64_t budgeted_bytes_ = 0;
  const std::byte* over_budget_ = nullptr;  // The one message more.
  bool short_of_memory_ = false;            // Claims pause until a buffer is freed, or for a while.
};

}  // namespace rdmad::core
