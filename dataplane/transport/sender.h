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
  const Remote& remote() const { return remote_; }
  const Link& link() const { return *link_; }

  void Add(std::span<const Message> messages);
  // Has the Open say that so many more messages were never read. The stream ends with its answer.
  void ReportUnread(uint32_t count);
  // Starts the clock, for a stream that Add put on the core's list of started ones.
  void Start();

  // For a while, this outweighs where packets come from: they may be late ones.
  void Redirect(const Host& host);

  // For the link. A stream that no longer stays awake is dropped from the link's queue.
  bool StayAwake();
  bool WritePayload(wire::Writer& writer, Payload& payload);
  void WriteQuestion(wire::Writer& writer);
  void OnProgress();
  void OnLost(const Payload& payload);

  // Each of these may destroy the stream.
  void OnStatus(const wire::Status& status, const Lane& lane, const wire::Header& header,
                const Host& from);
  void OnReset(const wire::Reset& reset);
  void OnTransferEnd(uint32_t grant, bool whole);
  // Returns when it is next needed; after kNever the stream is off the core's timed list.
  Time RunTimers();
  void Sweep();
  // Ends every message as failed, once no device reads any; or, with no result, silently and at
  // once.
  void Destroy(std::optional<Result> result);

  void ForEachRegion(const std::function<void(uint64_t)>& visit) const;

 private:
  struct Outgoing {
    Message message;
    std::optional<uint32_t> refused_bytes;
  };
  struct Range {
    uint32_t first;
    uint32_t end;
  };
  // The grant for message `received_`.
  struct Flow {
    uint32_t grant = wire::kNoGrant;
    uint32_t offset = 0;
    uint32_t bytes = 0;
    uint32_t chunks = 0;
    uint32_t next = 0;
  };

  // A window that the device is sending.
  struct OnLane {
    uint32_t grant;
    uint32_t sequence;
  };

  bool Plausible(const wire::Status& status, const Lane& lane) const;
  void TakeGrant(const wire::Status& status, const Lane& lane);
  TransferId TransferOf(uint32_t grant) const { return {ticket_, link_->ticket(), grant, true}; }
  Time AskInterval() const;
  uint8_t ReachBits(const Message& message) const;
  void CompleteConfirmed();
  void Complete(const Verdict& verdict);
  void Ask();
  void Wake();
  bool HasLostMessages();
  bool HasNewMessages() const;
  // Our port's MTU has fallen, and the receiver has yet to agree.
  bool oversize() const { return mtu_ > link_->own_mtu(); }
  static bool IsOffer(const Outgoing& outgoing, uint32_t mtu);
  uint32_t WriteMessages(wire::Writer& writer, Range range);
  void WriteChunk(wire::Writer& writer, uint32_t index);

  void MoveTo(const Host& host);

  Ticket ticket_;
  Ticket receiver_ = 0;  // 0 until the Open has been answered.
  Core& core_;
  Endpoint& endpoint_;
  Link* link_;
  Remote remote_;
  Time pinned_until_ = Time::min();
  uint32_t mtu_ = 0;

  Ring<Outgoing> queue_;  // By sequence number, from the oldest without a verdict.
  uint32_t received_;
  uint32_t confirmed_;
  uint32_t next_;      // To send.
  uint32_t sent_end_;  // Nothing from here on has ever been sent.
  uint32_t limit_;
  uint32_t serial_ = 0;
  uint32_t round_ = 0;
  std::optional<uint32_t> offer_;  // The last large message that was offered, until it is received.
  Flow flow_;
  std::vector<OnLane> transfers_;  // The oldest first.
  Ring<Range> lost_messages_;
  Ring<uint32_t> lost_chunks_;

  Time progress_at_ = kNever;  // kNever: Start has yet to run.
  Time asked_at_{};
  Time served_at_{};  // Its last Open, or turn on the link.
  uint32_t silences_ = 0;
  uint32_t unread_ = 0;
  std::optional<Result> ending_;  // It only waits for its transfers.
  bool blocked_ = false;
  bool awake_ = false;
  bool asking_ = false;
  bool timed_ = false;
};

}  // namespace rdmad::transport
