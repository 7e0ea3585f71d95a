#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "dataplane/transport/types.h"

namespace rdmad::transport {

struct Core;
struct Endpoint;

// Reliable, ordered messages between the endpoints of many hosts, over datagram queue pairs. It
// does no I/O and reads no clock. One thread at a time. Packets are untrusted.
class Transport {
 public:
  Transport(const Config& config, Network& network, Secrets& secrets, RcTransfers* rc = nullptr);
  ~Transport();

  Endpoint& Open(uint64_t incarnation, Client& client, const EndpointOptions& options = {});
  // Streams that open from now on carry the name, to endpoints of the same group. It may be empty.
  void SetName(Endpoint& endpoint, std::string_view name);
  void SetGroup(Endpoint& endpoint, const GroupTags& group);
  // Nothing more is delivered. Senders learn which of their messages arrived.
  void StopReceiving(Endpoint& endpoint);
  // The client hears nothing more, and its memory is free once the transfers that this cancels have
  // ended. With `report_unread`, senders hear of messages that were delivered and not read.
  void Close(Endpoint& endpoint, bool report_unread = true);

  // These may call the client before they return. Packets leave in the next Poll. `to.host` counts
  // only while there is no stream to that incarnation. With `unwritten`, the last message must be
  // above Config::eager_bytes, and is read only as far as OnWritten allows.
  void Send(Endpoint& endpoint, const Remote& to, std::span<const Message> messages,
            StreamHint& hint, bool unwritten = false);
  // For the latest unwritten message to that incarnation: its first `bytes` are there.
  void OnWritten(Endpoint& endpoint, uint64_t incarnation, uint32_t bytes);
  // Ends the outstanding messages to that incarnation with `result`.
  void Fail(Endpoint& endpoint, uint64_t incarnation, Result result);
  // Ends the stream from that incarnation. Its buffers come back once no device can touch them.
  void Reject(Endpoint& endpoint, uint64_t incarnation);
  void Post(Endpoint& endpoint, std::span<const Buffer> buffers);
  // For the oldest announcement that has had no claim; false if there is none. If the buffer is too
  // small, the message is refused.
  bool Claim(Endpoint& endpoint, const Buffer& buffer);
  // Gives back the last claim's buffer early, if its message is large, has not arrived, and is its
  // sender's only one with a buffer. It comes back with an announcement, which is then the oldest.
  void Unclaim(Endpoint& endpoint);
  // For the oldest `count` received messages; false if fewer are unconfirmed.
  bool Confirm(Endpoint& endpoint, uint32_t count);
  // Messages that wait for Confirm, and announcements that wait for Claim.
  size_t unconfirmed(const Endpoint& endpoint) const;

  // Calls `visit` with the region of each message and buffer that it holds for the endpoint.
  void ForEachRegion(const Endpoint& endpoint, const std::function<void(uint64_t)>& visit) const;

  // How many paths, up to kPaths, the link has from now on. With none, its senders fail over or
  // fail.
  void SetLinkPaths(LinkId link, uint8_t paths, Time now);
  // The link to `host`, if there is one, has no path.
  void FailHost(const Host& host, Time now);
  // One of our ports has a new address. Streams carry on, and tell their other ends.
  void OnMoved(Time now);
  // That incarnation has new addresses. Its streams carry on with `to.host`, unless they are on one
  // of Client::HostsOf.
  void Redirect(Endpoint& endpoint, const Remote& to, Time now);
  // Where the stream from that incarnation comes from now, if there is one.
  std::optional<Host> HeardFrom(const Endpoint& endpoint, uint64_t incarnation) const;
  // Moves the stream to that incarnation, if there is one, to `to.host`.
  void Follow(Endpoint& endpoint, const Remote& to, Time now);
  // In place of what Network::OpenLink gave. A stream's MTU falls with it, and never rises again.
  void SetMtus(const std::function<uint32_t(const Host&)>& mtu_towards);
  // For the other end's RcTransfers::OnSignal. It may be lost, or give way to a later one.
  void Signal(const Host& to, std::span<const std::byte> signal, Time now);
  void EndTransfer(const TransferId& id, bool whole, Time now);
  void Receive(const Host& from, std::span<const std::byte> packet, Time now);
  // For a packet that a switch has marked as having met congestion.
  void ReceiveMarked(const Host& from, std::span<const std::byte> packet, Time now);

  // Runs timers and sends a bounded number of packets. Returns how many.
  size_t Poll(Time now);
  // When Poll is next needed; in the past if there is something to send.
  Time deadline() const;

  // For a hand-over, while no device holds a transfer. Saving changes nothing. Loading needs a
  // transport with no stream, calls only Client::Relocate, and ends with CarryRest.
  void Carry(const HandOver& hand_over, Endpoint& endpoint);
  void CarryRest(const HandOver& hand_over);

  // As Secrets::Random.
  uint64_t Random();
  // For messages that went another way.
  void CountUnread(uint32_t count);
  const Statistics& statistics() const;
  Usage usage() const;

 private:
  std::unique_ptr<Core> core_;
};

}  // namespace rdmad::transport
