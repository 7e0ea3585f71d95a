#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "dataplane/transport/link.h"

namespace rdmad::transport {

// Fetches one stream's large messages into their buffers. It grants a few windows ahead, of one
// message or of several, so that the sender has the next when it has finished one.
class Grants {
 public:
  // The last two are the stream's, and can change.
  Grants(Core& core, Ticket stream, Link* const& link, const uint32_t& mtu)
      : core_(core), stream_(stream), link_(link), mtu_(mtu) {}

  // The first `placed` bytes are in the buffer already.
  void Add(uint32_t sequence, const wire::Record& offer, const Buffer& buffer, uint32_t placed = 0);
  uint32_t BytesBeforeGap(uint32_t sequence);
  // Only what the sender's application has written is granted. Otherwise one that stalls would hold
  // flow slots and queue pairs that others need.
  void OnWritten(uint32_t sequence, uint32_t bytes);
  // Forgets that message if it is the oldest here, and all in its buffer.
  bool TakeIfWhole(uint32_t sequence);

  // Gives how many it has written.
  uint8_t Write(wire::Writer& writer) const;
  // Whether the sender has nothing to do but wait for us, or for a device.
  bool keeps_sender_waiting() const;

  // It is the stream's turn at the flow pool. False if the slot was of no use.
  bool OnSlot(uint32_t name);
  void OnRcFree();
  void OnSenderHeard();

  enum class Placed : uint8_t { kMalformed, kChunk, kWindow };
  Placed OnChunk(const wire::Chunk& frame, std::span<const std::byte> bytes);
  void OnTransferEnd(uint32_t name, bool whole);

  // Takes back the windows that come in chunks, until the sender speaks again.
  void Withdraw();
  // Their windows are granted again once they have ended.
  void CancelTransfers();
  // Withdraws, or cancels the transfers, if nothing has moved for long.
  void Sweep();
  // Before it is destroyed. Gives the grants whose transfers have yet to end.
  std::vector<uint32_t> Cancel();

 private:
  struct Flow {
    uint32_t sequence;
    uint32_t length;
    uint32_t written;
    Reach reach;
    Buffer buffer;
    uint32_t granted = 0;  // The bytes before this are in the buffer, or in a window.
    uint8_t rc_failures = 0;
  };
  // One that has failed has no name, and is granted again, perhaps in smaller steps.
  struct Window {
    wire::Grant grant;
    uint32_t end;

    bool granted() const { return grant.name != wire::kNoGrant; }
    bool over_rc() const { return granted() && grant.over_rc(); }
    bool in_chunks() const { return granted() && !grant.over_rc(); }
  };
  enum class Awaits : uint8_t { kNothing, kSlot, kRc, kSender };

  Flow& FlowOf(uint32_t sequence);
  // Null if there is none, or no room for its window.
  Flow* NextToGrant();
  void RequestSlot();
  RcTransfers::Start TryRc(const Flow& flow, Window& window);
  // Gives the slot back, and keeps the window's first `bytes`.
  void Revoke(Window& window, uint32_t bytes);
  TransferId TransferOf(uint32_t name) const { return {stream_, link_->ticket(), name}; }
  Transfer WindowOf(const Flow& flow, const wire::Grant& grant) const {
    const Buffer& buffer = flow.buffer;
    return {TransferOf(grant.name), buffer.region, buffer.data,
            buffer.scatter,         grant.offset,  grant.bytes};
  }

  Core& core_;
  const Ticket stream_;
  Link* const& link_;
  const uint32_t& mtu_;
  std::vector<Flow> flows_;      // By sequence number.
  std::vector<Window> windows_;  // In the order of granting.
  Awaits awaits_ = Awaits::kNothing;
  uint8_t stalls_ = 0;  // Since a message was last whole.
  Time moved_at_{};
};

}  // namespace rdmad::transport
