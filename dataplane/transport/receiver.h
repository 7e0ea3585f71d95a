#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "dataplane/transport/link.h"

namespace rdmad::transport {

struct Endpoint;

// The receiving end of a stream. It keeps no message that has no buffer: it drops it, holds the
// sender back, and has it sent again.
class Receiver {
 public:
  Receiver(Ticket ticket, Core& core, Endpoint& endpoint, Link& link, const wire::Open& open,
           std::string_view name);

  Ticket ticket() const { return ticket_; }
  Ticket sender() const { return sender_; }
  // Its host is where the stream was opened from, also if the sender has moved since.
  const Remote& remote() const { return remote_; }
  Link& link() { return *link_; }
  // The one that it holds, if any.
  const Buffer* buffer() const;

  // Any packet of the stream.
  void Hear(const wire::Header& header, const Host& from);
  // For a while, this outweighs where packets come from: they may be late ones.
  void Redirect(const Host& host);
  void LowerMtu(uint32_t mtu);
  // Owes the sender a Status.
  void Report();
  void WriteStatus(wire::Writer& writer);

  // Each says whether the packet may be acknowledged.
  bool OnMessages(const wire::Messages& frame, std::span<const std::byte> records);
  bool OnChunk(const wire::Chunk& frame, std::span<const std::byte> bytes);

  // Offers a buffer to the message that waits. True if it was used.
  bool Offer(const Buffer& buffer);
  void Claim(const Buffer& buffer);
  void Confirm(uint32_t sequence);
  void OnGrant(uint32_t grant);
  void OnLaneFree();
  void OnTransferEnd(bool whole);

  // The endpoint has closed. The stream stays, to tell the sender what had arrived.
  void Orphan();
  // Each of these may destroy the stream.
  void Sweep();
  void Destroy(Result result);

 private:
  // Of message `received_`.
  enum class State : uint8_t {
    kIdle,         // Not seen yet.
    kNeedsBuffer,  // Among the endpoint's waiting streams.
    kAnnounced,    // Waiting for a claim.
    kRefused,      // Waiting for the sender's skip.
    kHolding,      // Small, with a buffer, waiting to be sent again.
    kNeedsSlot,    // Large, with a buffer, in the flow pool's queue.
    kFlowing,      // Large, with a buffer and a slot.
    kStalled,      // Large, with a buffer. It lost its slot, and asks again when the sender speaks.
    kNeedsLane,    // Large, with a buffer, among its link's lane waiters.
    kOnLane,       // Large, with a slot. The device has the buffer.
    kClosed,
  };
  struct Early {
    wire::Messages frame;
    uint32_t slot;
    uint32_t bytes;
  };

  bool blocked() const { return state_ == State::kNeedsBuffer || state_ == State::kAnnounced; }
  void Keep(const wire::Messages& frame, std::span<const std::byte> records);
  void Consume(const wire::Messages& frame, std::span<const std::byte> records);
  void ConsumeEarly();
  // Delivers the small messages at the front that fit the next buffers, as most do.
  void DeliverRun(wire::Reader& reader);
  // False if the stream cannot go past this record now.
  bool Take(const wire::Record& record);
  void Meet(const wire::Record& record);
  void Hold(const Buffer& buffer, bool claimed);
  void Refuse(uint32_t buffer_bytes);
  void StartRound(State state);
  void Deliver(const Buffer& buffer, const wire::Record& record);
  void HandOver(std::span<const Delivery> deliveries);
  void Advance(uint32_t count);
  void RequestSlot();
  // False if the window must come in chunks.
  bool TryLane(uint32_t grant);
  TransferId transfer() const { return {ticket_, link_->ticket(), grant_}; }
  void FinishWindow();
  // Keeps what has come without a gap, and lets others use the slot.
  void WithdrawGrant();
  void LeaveQueues();
  Arrival Describe(const wire::Record& record) const;

  void MoveTo(const Host& host);

  Ticket ticket_;
  Ticket sender_;
  Core& core_;
  Endpoint* endpoint_;
  Link* link_;
  Remote remote_;
  std::string name_;  // The sender's.
  Time pinned_until_ = Time::min();
  uint64_t destination_;
  uint32_t mtu_;

  uint32_t received_;
  uint32_t confirmed_;
  uint32_t unconfirmed_ = 0;
  uint32_t serial_;
  uint32_t round_ = 0;
  State state_ = State::kIdle;
  bool reporting_ = false;
  bool claimed_ = false;
  uint8_t recoveries_ = 0;
  wire::Record head_;  // Without its bytes.
  Buffer buffer_;
  uint32_t refused_bytes_ = 0;
  uint32_t placed_bytes_ = 0;
  uint32_t grant_ = wire::kNoGrant;
  Lane lane_;
  std::vector<Early> early_;               // The latest first.
  std::optional<uint32_t> first_dropped_;  // Of the early ones that found no room.
  Time heard_at_;
  Time chunk_at_{};
};

}  // namespace rdmad::transport
