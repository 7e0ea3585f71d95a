#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "dataplane/transport/acknowledger.h"
#include "dataplane/transport/congestion.h"
#include "dataplane/transport/containers.h"
#include "dataplane/transport/mtu_search.h"
#include "dataplane/transport/paths.h"
#include "dataplane/transport/shares.h"
#include "dataplane/transport/wire.h"

namespace rdmad::transport {

struct Core;

// What a numbered packet carried for one stream, so that the stream can send it again.
struct Payload {
  Ticket stream = 0;
  // Either the messages from `start` to `end`, or one chunk of a granted window.
  wire::Position start;
  wire::Position end;
  uint32_t grant = wire::kNoGrant;
  uint32_t chunk = 0;
};

// A frame that waits for a packet. Those of a live stream are written from its state at that time.
struct Control {
  wire::Type type{};
  Ticket own = 0;  // An EchoReply has its two fields in these.
  Ticket theirs = 0;
};

// All that goes to one other transport. It numbers and acknowledges packets, finds losses and keeps
// within the congestion window; streams decide what to send again.
class Link {
 public:
  Link(Ticket ticket, Core& core, const Host& host, Owner creator);

  Ticket ticket() const { return ticket_; }
  Owner creator() const { return creator_; }
  uint32_t name() const { return name_; }
  const Host& host() const { return host_; }
  uint32_t own_mtu() const { return own_mtu_; }
  Time acked_at() const { return acked_at_; }
  bool has_streams() const { return streams_ != 0; }
  bool has_rc() const { return rc_flag_ != 0; }
  bool both_have_rc() const { return peer_has_rc_; }
  bool rc_saves_copies() const { return peer_has_rc_ && rc_flag_ == wire::Header::kHasRc; }
  GrowableQueue<Ticket>& rc_waiters() { return rc_waiters_; }

  void AddStream() { ++streams_; }
  void RemoveStream() { --streams_; }
  void SetPaths(uint8_t count);
  // The network has found none. It is asked again when the link is next needed.
  void MarkPathless() { pathless_ = true; }
  void RetryIfPathless();
  void SetOwnMtu(uint32_t mtu) {
    own_mtu_ = std::min(mtu, path_mtu_);
    SetMtu(mtu_);
  }
  void SetMtu(uint32_t mtu) {
    if (std::exchange(mtu_, std::min(mtu, own_mtu_)) > mtu_)
      mtu_search_ = {};  // That explains the losses.
  }
  void GuessRoundTrip(Time at_most) {
    round_trip_.Guess(at_most);
    first_retry_ = Backoff(0);
  }

  void Queue(const Control& control);
  void Signal(std::span<const std::byte> signal);
  // The sending stream has something for a numbered packet.
  void Wake(Owner owner, Ticket stream);
  // Nothing came back, perhaps because of the path.
  void TryAnotherPath();
  // Nothing has come back for long.
  void ReportSilence();

  // Asks whether the link reaches that endpoint's host, unless it has just done so.
  void Echo(uint64_t destination);
  void OnEchoReply(const wire::EchoReply& reply);
  // Whether so many Echoes in a row have been answered, the last of them since then.
  bool Echoed(uint32_t count, Time since) const { return echoes_ >= count && echoed_at_ >= since; }
  // A stream has left it for its silence. New ones pass it over until an Echo is answered.
  void MarkFailed();
  bool failed() const { return failed_; }

  // Sends up to `budget` packets and returns how many. If the budget or the network's room ran out,
  // the link is on the core's ready list again.
  size_t Transmit(size_t budget);

  void OnPacket(const wire::Header& header);
  void Acknowledge(const wire::Header& header);
  void OnAck(const wire::Ack& ack);

  // Returns when it is next needed; after kNever the link is off the core's timed list.
  Time RunTimers();
  // The time to wait after `silences` time-outs in a row.
  Time RetryInterval(uint32_t silences) const {
    return silences == 0 ? first_retry_ : Backoff(silences);
  }

  // Gives back memory that it does not need now. True if the link is of no more use.
  bool Sweep();

 private:
  struct Sent {
    uint32_t first_payload;
    uint32_t payloads_end;
    Time at;
    uint16_t bytes;
    uint8_t path;
    bool in_flight;
    bool timed;  // Its acknowledgement was asked for at once, so it measures the round trip.
  };

  void MarkReady();
  bool WindowOpen() const;
  bool SendOne(std::byte* packet);
  void QueueAlone(std::vector<std::byte> frame);
  void QueueEcho(uint64_t destination, uint32_t packet_bytes);
  void QueueMtuRound();
  void WriteAlone(wire::Writer& writer, wire::Header& header);
  void CountMarks(const wire::Ack& ack);
  void WriteFrames(wire::Writer& writer, wire::Header& header);
  void WriteControls(wire::Writer& writer, uint32_t room);
  void WriteControl(const Control& control, wire::Writer& writer);
  bool WritePayload(wire::Writer& writer, wire::Header& header);
  // For the stream whose turn it is. False if no other may add to the packet.
  bool WriteStream(wire::Writer& writer, bool joins, bool& ack_now);
  template <typename Visit>
  void ForEachStream(const Sent& sent, Visit&& visit);
  // `ack` is the one that has just come, if any.
  void DetectLosses(const wire::Ack* ack);
  void Lose(uint32_t number, bool cuts_window);
  void Settle();
  Time LongestWait() const;
  Time Backoff(uint32_t silences) const;
  // For a packet in flight, once a later one has been acknowledged.
  Time LostAt(uint32_t number) const;
  Time Deadline() const;

  Ticket ticket_;
  Core& core_;
  Host host_;
  Owner creator_;  // It counts against that one's share.
  uint32_t name_;
  uint32_t path_mtu_ = UINT32_MAX;
  uint32_t own_mtu_ = kMinMtu;  // Our port's, or the path's if that is less.
  uint32_t mtu_ = kMinMtu;      // The smaller of the two ends', once that is known.
  uint32_t streams_ = 0;
  Time used_at_ = kNever;  // kNever: since the last sweep.
  bool ready_ = false;     // It is on the core's list of links with something to send.
  bool pathless_ = false;
  bool timed_ = false;        // It is on the core's list of links with a timer.
  uint8_t rc_flag_;           // Of wire::Header, for our kind; 0 if we have none.
  bool peer_has_rc_ = false;  // Of the same kind.
  GrowableQueue<Ticket> rc_waiters_;
  std::vector<std::vector<std::byte>> alone_;  // Frames that each need a packet of their own.
  GrowableQueue<Control> controls_;
  Turns senders_;
  uint32_t turn_packets_ = 0;  // Counts packets, to end a stream's turn.

  // Packets that we sent. Settled ones stay a while, so that a late Ack still gives a round trip.
  GrowableQueue<Sent> sent_;
  GrowableQueue<Payload> payloads_;  // From that of the oldest in flight.
  uint32_t oldest_in_flight_;        // Every packet before this number is acknowledged or lost.
  uint32_t in_flight_ = 0;           // How many are neither.
  uint32_t acked_end_;               // Just after the largest acknowledged.
  std::array<uint32_t, kPaths> acked_end_by_path_;  // The same for each path.
  uint32_t recovery_end_;           // Losses before this packet have already cut the window.
  uint32_t since_ack_request_ = 0;  // Packets since one asked for an Ack at once.
  uint32_t silences_ = 0;           // Time-outs in a row. Each lengthens the next wait.
  Time quiet_since_{};              // The time-out counts from here.
  Time acked_at_{};
  Time next_silence_report_{};
  RoundTrip round_trip_;
  Time first_retry_ = Backoff(0);  // Kept, since every stream needs it for every message.
  PathCapacity capacity_;
  CongestionWindow window_;
  // The window hears of congestion marks once for each round trip, which ends with this packet.
  uint32_t round_end_;
  uint32_t round_marks_ = 0;
  Paths paths_;
  MtuSearch mtu_search_;

  uint64_t echo_token_ = 0;
  uint64_t echo_destination_ = 0;
  uint64_t next_echo_destination_ = 0;  // Of those asked for since, the next in rising order.
  uint32_t echoes_ = 0;                 // Answered in a row.
  uint8_t echo_path_ = 0;
  bool failed_ = false;
  Time echo_sent_at_{};
  Time echoed_at_{};

  // Packets that we received.
  Acknowledger acks_;
  QueueShares::Member queue_use_;
  uint32_t marks_ = 0;      // For the next Ack.
  uint8_t reply_path_ = 0;  // That of the last packet, which Acks take back.
};

}  // namespace rdmad::transport
