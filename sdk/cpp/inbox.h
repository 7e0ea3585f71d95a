// Keeps an endpoint's receive ring stocked, and holds the messages that have arrived.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "rdmad/endpoint.h"
#include "sdk/cpp/buffer_pool.h"
#include "sdk/cpp/peer_book.h"

namespace rdmad::sdk {

// Small messages land in slots. A larger one is announced, and gets a buffer of its size. While the
// caller takes nothing, those buffers come to at most 64 MiB and one message more. It never waits.
class Inbox {
 public:
  // Its slots follow those of the send ring in the endpoint's region.
  Inbox(RawEndpoint& raw, PeerBook& peers, const EndpointOptions& options);

  void Finish(const rings::Completion& completion);
  // Posts what it can. The caller rings the doorbell.
  void Restock();

  bool empty() const { return arrived_.empty(); }
  // In the order of completion, which is the one that confirms count in. Release the last first.
  MessageView Take();
  // False if there was nothing to release.
  bool Release();

  uint64_t arriving_bytes() const { return arriving_bytes_; }

 private:
  // Where a message lands.
  struct Place {
    BufferPool::Buffer buffer;
    uint32_t size = 0;
    std::optional<uint32_t> slot;  // Nothing for a claim.
    bool over_budget = false;
  };
  struct Arrival {
    rings::Completion completion;
    Place place;
  };

  bool ClaimOldest();
  Place SlotPlace(uint32_t slot) const;
  void Free(const Place& place);

  RawEndpoint& raw_;
  PeerBook& peers_;
  BufferPool pool_;
  uint32_t max_size_;
  std::function<void(const absl::Status&)> on_refusal_;

  // A receive's user data is its slot, or slots_ plus its index in claims_.
  std::vector<Place> claims_;
  uint32_t slots_;
  std::vector<uint32_t> free_claims_;
  std::vector<uint32_t> unposted_slots_;
  std::deque<uint32_t> announced_;  // Sizes, oldest first.
  std::deque<Arrival> arrived_;
  std::optional<Place> taken_;

  uint64_t arriving_bytes_ = 0;
  uint64_t budgeted_bytes_ = 0;
  bool over_budget_ = false;      // The one message more is here.
  bool short_of_memory_ = false;  // No claim is tried until a buffer has been freed.
};

}  // namespace rdmad::sdk
