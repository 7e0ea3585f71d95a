#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "dataplane/transport/grants.h"

namespace rdmad::transport {

struct Endpoint;

// The receiving end of a stream. It keeps no message that has no buffer: it drops it, holds the
// sender back, and has it sent again.
class Receiver {
 public:
  Receiver(Ticket ticket, Core& core, Endpoint& endpoint, Link& link, const wire::Open& open,
           std::string_view name);
  // For Carry to fill in.
  Receiver(Ticket ticket, Core& core, Endpoint* endpoint, Link& link, const Remote& remote,
           uint64_t destination);

  Ticket ticket() const { return ticket_; }
  Ticket sender() const { return sender_; }
  uint64_t open_serial() const { return open_serial_; }
  // Its host is where the stream was opened from, also if the sender has moved since.
  const Remote& remote() const { return remote_; }
  Link& link() { return *link_; }
  const Endpoint* endpoint() const { return endpoint_; }
  uint64_t destination() const { return destination_; }
  // Of each buffer that it holds.
  void ForEachRegion(const std::function<void(uint64_t)>& visit) const;

  // Forgets the sender's name unless it is in the endpoint's group.
  void CheckGroup();
  // Any packet of the stream.
  void OnPacket(const wire::Header& header, const Host& from);
  // For a while, this outweighs where packets come from: they may be late ones.
  void Redirect(const Host& host);
  void MoveTo(const Host& host);
  // Our own pause is not the sender's silence.
  void OnPause(Time pause);
  void LowerMtu(uint32_t mtu);
  // Owes the sender a Status.
  void Report();
  void WriteStatus(wire::Writer& writer);

  void OnMessages(const wire::Records& records);
  void OnWritten(wire::Position end);
  // Says whether the packet may be acknowledged.
  bool OnChunk(const wire::Chunk& frame, std::span<const std::byte> bytes);

  // Offers a buffer to the message that waits. True if it was used.
  bool Offer(const Buffer& buffer);
  void Claim(uint32_t sequence, const Buffer& buffer);
  void Unclaim(uint32_t sequence);
  void Confirm(uint32_t sequence);
  void OnGrant(uint32_t grant);
  void OnRcFree();
  void OnTransferEnd(uint32_t grant, bool whole);

  // The endpoint has closed. The stream stays, to tell the sender what had arrived.
  void Orphan();
  // Each of these may destroy the stream.
  void Sweep();
  void Destroy(Result result);
  // As Destroy, but the sender hears of it without asking.
  void Reject();

  // A large message goes on from its first gap. A new round brings the rest again.
  void Carry(const HandOver& hand_over);

 private:
  // A message whose first record has come, and that is not whole yet or waits for an earlier one.
  struct Pending {
    enum class State : uint8_t {
      kNeedsBuffer,  // The endpoint has no buffer free, and has the stream on its waiting list.
      kAnnounced,    // The application has been told its size, and has yet to claim it.
      kRefused,      // It is too long for its buffer. The sender has yet to skip it.
      kHolding,      // Its bytes are coming into its buffer; a large one's by `grants_`.
    };

    wire::Record record;  // Its first record, without the bytes.
    State state = State::kNeedsBuffer;
    bool claimed = false;
    Buffer buffer;
    std::byte* room = nullptr;  // In the receive area, if its bytes go there.
    uint32_t placed = 0;        // The bytes of an eager one that have come.

    bool offered() const { return record.kind == wire::Kind::kOffer; }
  };
  using State = Pending::State;
  // Records in a slot of the stash.
  struct Early {
    wire::Records records;
    uint32_t slot;
  };

  bool blocked() const;
  // Records that start after it must wait for earlier ones.
  wire::Position Expected() const;
  void StashEarly(const wire::Records& records);
  void Drop(wire::Position start);
  // False if the rest must wait for the large messages before it.
  bool Consume(const wire::Records& records);
  void ConsumeEarly();
  // Delivers the small messages at the front that fit the next buffers, as most do.
  void DeliverRun(wire::Reader& reader);
  // These two are false if the stream cannot go past this record now.
  bool ConsumeRecord(const wire::Record& record);
  bool ConsumeOfferAhead(const wire::Record& record);
  // False if the buffer was not used.
  bool HoldOrRefuse(Pending& message, const Buffer& buffer);
  void AssignBuffer(Pending& message, const Buffer& buffer);
  void Refuse(Pending& message, uint32_t buffer_bytes);
  void StartRound();
  void DeliverOldest();
  void DeliverWholeFlows();
  void OnWindowEnd();
  void PassToClient(std::span<const Delivery> deliveries);
  void Advance(uint32_t count);
  // Lets go of all that it holds. With a result, buffers go back to the endpoint.
  void Release(std::optional<Result> result);
  void CancelGrants();
  // The buffer waits for the stream's cancelled transfers. It then goes back if the endpoint is
  // still `receiving`.
  void GiveBack(const Pending& message, const Arrival& arrival, bool receiving);
  uint32_t SequenceOf(const Pending& message) const {
    return received_ + (&message - pending_.data());
  }
  Arrival Describe(const wire::Record& record) const;

  Ticket ticket_;
  Ticket sender_ = 0;
  Core& core_;
  Endpoint* endpoint_;  // Null once it has closed.
  Link* link_;
  Remote remote_;
  std::string name_;          // The sender's name.
  GroupTags group_;           // The sender's group.
  uint64_t open_serial_ = 0;  // Only an Open with a later one may replace the stream.
  Owner owner_;               // The endpoint's.
  Time pinned_until_ = Time::min();
  uint64_t destination_;  // The incarnation of the endpoint.
  uint32_t mtu_ = 0;

  uint32_t received_ = 0;     // Every message before this sequence number is whole.
  uint32_t confirmed_ = 0;    // Every message before this one has been handed to the application.
  uint32_t unconfirmed_ = 0;  // How many are whole and wait for that.
  uint32_t serial_ = 0;       // Numbers each Status, so that the sender can ignore an older one.
  uint32_t round_ = 0;        // Raised to have the sender start again from `received_`.
  bool reporting_ = false;    // A Status waits for a packet.
  bool outgrew_buffers_ = false;  // An eager message has been too large for the buffer that it met.
  std::vector<Pending> pending_;  // From `received_` on. With more than one, all are offers.
  std::unique_ptr<Grants> grants_;               // Null until there is a large message.
  std::vector<Early> early_;                     // By their start.
  std::optional<wire::Position> first_dropped_;  // Of the records that could not be kept.
  Time heard_at_;  // Of the last packet. A stream that stays silent is swept away.
};

}  // namespace rdmad::transport
