#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "dataplane/transport/link.h"

namespace rdmad::transport {

struct Endpoint;

// The sending end of a stream: the messages from one endpoint to one other, in order. It drives all
// recovery, by sending again and by asking for the receiver's status.
class Sender {
 public:
  Sender(Ticket ticket, Core& core, Endpoint& endpoint, Link& link, const Remote& remote);

  Ticket ticket() const { return ticket_; }
  const Endpoint& endpoint() const { return endpoint_; }
  Owner owner() const;
  const Remote& remote() const { return remote_; }
  const Link& link() const { return *link_; }

  void Add(std::span<const Message> messages);
  // The message that was added last has yet to be written. Any earlier one counts as whole.
  void StartWriting();
  // So many of its first bytes may now be sent.
  void OnWritten(uint32_t bytes);
  // Has the Open say that so many more messages were never read. The stream ends with its answer.
  void ReportUnread(uint32_t count);
  // Starts the clock, for a stream that Add put on the core's list of started ones.
  void Start();

  // For a while, this outweighs where packets come from: they may be late ones.
  void Redirect(const Host& host);
  // It may not be on the best pair of ports, and looks for a better at each sweep.
  void SeekBetterPath() { detoured_ = true; }
  // Its link has no path. It takes the next pair of ports, or else destroys itself.
  void OnUnreachable();
  // The transport was not polled for so long, which is not the receiver's silence.
  void OnPause(Time pause);

  // For the link. A stream that no longer stays awake is dropped from the link's queue.
  bool StayAwake() {
    const bool all_sent = next_.sequence == queue_.tail() && lost_.empty() && windows_.empty();
    return awake_ = !all_sent && HasPayload();
  }
  bool has_losses() const { return !lost_.empty(); }
  // False if it needs an emptier packet.
  bool WritePayload(wire::Writer& writer, Payload& payload);
  void WriteStatusRequest(wire::Writer& writer);
  void OnProgress();
  void OnLost(const Payload& payload);

  // Each of these may destroy the stream.
  void OnStatus(const wire::Status& status, std::span<const wire::Grant> grants,
                const wire::Header& header, const Host& from);
  void OnReset(const wire::Reset& reset);
  void OnTransferEnd(uint32_t grant, bool whole);
  // Returns when it is next needed; after kNever the stream is off the core's timed list.
  Time RunTimers();
  void Sweep();
  // Ends every message as failed, once no device reads any; or, with no result, silently and at
  // once.
  void Destroy(std::optional<Result> result);

  void ForEachRegion(const std::function<void(uint64_t)>& visit) const;

  // Once loaded, it sends again all that has not been received.
  void Carry(const HandOver& hand_over);

 private:
  struct Outgoing {
    Message message;
    std::optional<uint32_t> refused_bytes;
  };
  // A window of a large message that the receiver has granted.
  struct Window {
    wire::Grant grant;
    uint32_t chunks = 0;  // None over RC.
    uint32_t next = 0;    // To send.

    bool unsent() const { return next != chunks; }
  };
  // A window that the device is sending.
  struct RcSend {
    uint32_t grant;
    uint32_t sequence;
  };

  bool Plausible(const wire::Status& status, std::span<const wire::Grant> grants) const;
  void TakeGrants(std::span<const wire::Grant> grants);
  void OnWindowSent(const wire::Grant& grant);
  Window* FindWindow(uint32_t name);
  void Rewind();
  TransferId TransferOf(uint32_t grant) const { return {ticket_, link_->ticket(), grant, true}; }
  Transfer WindowOf(const wire::Grant& grant) const;
  Time AskInterval() const;
  uint8_t ReachBits(const Message& message) const;
  void CompleteConfirmed();
  void Complete(const Verdict& verdict);
  void RequestStatus();
  void Wake();
  // Drops the oldest losses that no longer matter. False if none is left.
  bool HasLosses();
  bool HasPayload();
  bool HasNewMessages() const;
  // Our port's MTU has fallen, and the receiver has yet to agree.
  bool oversize() const { return mtu_ > link_->own_mtu(); }
  bool IsOffer(const Outgoing& outgoing) const {
    return !outgoing.refused_bytes &&
           (outgoing.message.length > eager_bytes_ || outgoing.message.scatter != nullptr);
  }
  uint32_t WrittenOf(uint32_t sequence) const {
    return writing_ && sequence == written_.sequence ? written_.offset
                                                     : queue_[sequence].message.length;
  }
  // Whether a message may leave now, for the first time in this round.
  bool MayStart(uint32_t sequence) const;
  // Gives where it has stopped.
  wire::Position WriteMessages(wire::Writer& writer, wire::Position at, wire::Position end,
                               bool fresh);
  // For any but an inline one. False if it does not fit.
  bool WriteOther(wire::Writer& writer, wire::Position& at, wire::Position end, bool fresh);
  void WriteChunk(wire::Writer& writer, const Window& window, uint32_t index);

  void MoveTo(const Host& host);
  std::span<const Host> Hosts() const;
  // Moves to the first of these whose link has had so many Echoes answered; or else sends more.
  bool TryHosts(std::span<const Host> hosts, uint32_t echoes, Time since);
  // Returns when it is next needed.
  Time FailOverIfSilent();
  void ReturnToBetterPath();

  Ticket ticket_;
  Ticket receiver_ = 0;  // 0 until the Open has been answered.
  Core& core_;
  Endpoint& endpoint_;
  Link* link_;
  Remote remote_;
  Time pinned_until_ = Time::min();
  uint32_t mtu_ = 0;
  uint32_t eager_bytes_ = 0;  // Fixed once the Open has been answered.

  // Messages have sequence numbers, which wrap. Along the stream these stand in this order:
  // queue_.head() <= confirmed_ <= received_ <= next_ <= sent_end_ <= queue_.tail().
  GrowableQueue<Outgoing> queue_;  // From the oldest message whose send has not completed.
  uint32_t received_;              // Every message before this is whole at the receiver.
  uint32_t confirmed_;   // Every message before this has also been handed to the application there.
  wire::Position next_;  // The next byte to send. A new round moves it back to `received_`.
  uint32_t sent_end_;    // No message from here on has ever been sent.
  uint32_t limit_;       // The receiver has no buffers for messages from here on.
  wire::Position written_;  // How far the application has written, while `writing_`.
  uint32_t serial_ = 0;     // Of the newest Status, so that an older one is ignored.
  uint32_t round_ = 0;  // The receiver raises it when it has dropped messages and wants them again.
  uint32_t flows_sent_end_;  // Just after the last large message whose last window has left.

  // The receiver lends pages of memory for messages that take several packets.
  uint32_t credit_ = 0;               // The pages that it has lent.
  uint32_t pages_ = 0;                // The pages that `in_parts_` use.
  GrowableQueue<uint32_t> in_parts_;  // Such messages that have started and are not received.
  std::vector<Window> windows_;       // Granted, and to be sent as packets.
  std::vector<RcSend> transfers_;     // Granted, and being sent by the device.
  GrowableQueue<Payload> lost_;       // To be sent again.

  Time progress_at_ = kNever;   // The time-out counts from here. kNever: Start has yet to run.
  Time asked_at_{};             // The last request for a Status.
  Time silent_since_ = kNever;  // The first such request that has had no answer.
  Time served_at_{};            // Its last Open, or turn on the link.
  uint32_t silences_ = 0;   // Requests in a row that got no answer. Each lengthens the next wait.
  uint32_t unread_ = 0;     // See ReportUnread.
  uint32_t paused_ms_ = 0;  // See OnPause. It counts until the receiver answers.
  std::optional<Result> ending_;  // It has ended so, and only waits for its transfers.
  bool writing_ = false;          // The application is still writing the last message.
  bool blocked_ = false;          // The receiver has no buffer for the oldest message.
  bool awake_ = false;            // It is in the link's queue of streams with something to send.
  bool asking_ = false;           // A request for a Status waits for a packet.
  bool timed_ = false;            // It is on the core's list of streams with a timer.
  bool detoured_ = false;         // See SeekBetterPath.
  bool shrunk_ = false;           // It has given back its spare memory since it became idle.
};

}  // namespace rdmad::transport
