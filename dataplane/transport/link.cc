#include "dataplane/transport/link.h"

#include <algorithm>
#include <bit>

#include "dataplane/transport/core.h"

namespace rdmad::transport {
namespace {

// One path may be this much slower than another, through the queues of its switches.
constexpr Time kPathSkew = std::chrono::microseconds(100);
constexpr uint32_t kPacketsPerStreamTurn = 15;
constexpr uint32_t kSmallEchoBytes = sizeof(wire::Header) + wire::kFrameBytes<wire::Echo>;
// Anybody can make us owe a Reset or an EchoReply.
constexpr uint32_t kMaxQueuedReplies = 1024;

uint8_t RcFlag(const RcTransfers* rc, const Host& host) {
  if (rc == nullptr || !rc->Serves(host)) return 0;
  return rc->OverTcp(host) ? wire::Header::kHasRcOverTcp : wire::Header::kHasRc;
}

// A Probe may leave as an Open.
bool IsQuestion(const Control& control) {
  return control.type == wire::Type::kOpen || control.type == wire::Type::kProbe;
}

}  // namespace

Link::Link(Ticket ticket, Core& core, const Host& host, Owner creator)
    : ticket_(ticket),
      core_(core),
      host_(host),
      creator_(creator),
      name_(static_cast<uint32_t>(core.Random() << Core::kLinkSlotBits) |
            Slab<Link>::SlotOf(ticket)),
      rc_flag_(RcFlag(core.rc, host)),
      sent_(core.FirstNumber()),
      oldest_in_flight_(sent_.tail()),
      acked_end_(sent_.tail()),
      recovery_end_(sent_.tail()),
      round_end_(sent_.tail()) {
  acked_end_by_path_.fill(sent_.tail());
}

void Link::SetPaths(uint8_t count) {
  paths_.SetCount(count);
  MarkReady();
}

void Link::RetryIfPathless() {
  if (std::exchange(pathless_, false)) core_.network.OnSilence(ticket_);
}

void Link::Queue(const Control& control) {
  const bool reply = control.type == wire::Type::kReset || control.type == wire::Type::kEchoReply;
  if (reply && controls_.size() >= kMaxQueuedReplies) return;
  controls_.Push(control);
  MarkReady();
}

void Link::Signal(std::span<const std::byte> signal) {
  std::vector<std::byte> frame(sizeof(wire::Type) + signal.size());
  wire::Writer writer(frame.data());
  writer.Put(wire::Type::kSignal);
  writer.Bytes(signal.data(), signal.size());
  QueueAlone(std::move(frame));
}

// It replaces one of its kind, so that few can wait.
void Link::QueueAlone(std::vector<std::byte> frame) {
  std::erase_if(alone_, [&](const auto& older) {
    return older.front() == frame.front() && older.size() == frame.size();
  });
  alone_.push_back(std::move(frame));
  MarkReady();
}

void Link::QueueEcho(uint64_t destination, uint32_t packet_bytes) {
  if (echo_token_ == 0) echo_token_ = core_.Random() << 32 | name_;
  std::vector<std::byte> frame(packet_bytes - sizeof(wire::Header));
  wire::Writer(frame.data()).PutFrame(wire::Echo{echo_token_, destination});
  QueueAlone(std::move(frame));
}

void Link::Echo(uint64_t destination) {
  // An endpoint that has closed never answers, so after silence the Echo names the next one.
  const auto turn = [&](uint64_t each) { return each - echo_destination_ - 1; };
  if (turn(destination) < turn(next_echo_destination_)) next_echo_destination_ = destination;
  if (core_.now - echo_sent_at_ < core_.failover_patience()) return;
  if (echoed_at_ < echo_sent_at_) {
    echoes_ = 0;
    destination = next_echo_destination_;
  }
  echo_destination_ = next_echo_destination_ = destination;
  echo_sent_at_ = core_.now;
  ++echo_path_;
  QueueEcho(destination, kSmallEchoBytes);
}

void Link::QueueMtuRound() {
  ++echo_path_;
  // Smallest first. Segmentation offload would join a large packet to a smaller one behind it, and
  // a virtual switch lets such a pair through whatever its MTU.
  for (uint32_t bytes = kMinMtu; bytes < mtu_search_.suspect(); bytes *= 2) QueueEcho(0, bytes);
  QueueEcho(0, mtu_search_.suspect());
}

void Link::OnEchoReply(const wire::EchoReply& reply) {
  if (reply.token != echo_token_ || reply.bytes > own_mtu_) return;
  if (reply.bytes == kSmallEchoBytes) {
    ++echoes_;
    echoed_at_ = core_.now;
    failed_ = false;
    return core_.WakeAt(core_.now);  // For the streams that wait to fail over.
  }
  if (mtu_search_.OnReply(reply.bytes)) return QueueMtuRound();
  if (const std::optional<uint32_t> found = mtu_search_.TakeResult()) {
    SetOwnMtu(path_mtu_ = *found);
    ++core_.statistics.paths_narrowed;
    core_.network.OnNarrowPath(ticket_, *found);
  }
}

void Link::MarkFailed() {
  if (!std::exchange(failed_, true)) core_.network.OnFailover(ticket_);
}

void Link::Wake(Owner owner, Ticket stream) {
  senders_.Push(owner, stream);
  if (WindowOpen()) MarkReady();
}

void Link::TryAnotherPath() { paths_.GiveUp(core_.now); }

void Link::ReportSilence() {
  if (core_.now < next_silence_report_) return;
  next_silence_report_ = core_.now + core_.config.timeout / 5;
  core_.network.OnSilence(ticket_);
}

void Link::MarkReady() {
  if (paths_.count() != 0 && !std::exchange(ready_, true)) core_.ready_links.Push(ticket_);
}

bool Link::WindowOpen() const {
  return in_flight_ < window_.packets() &&
         sent_.tail() - oldest_in_flight_ < CongestionWindow::kMax;
}

size_t Link::Transmit(size_t budget) {
  ready_ = false;
  used_at_ = kNever;
  size_t count = 0;
  while (acks_.due() || !controls_.empty() || !alone_.empty() ||
         (!senders_.empty() && WindowOpen())) {
    const std::span<std::byte> packet =
        count < budget ? core_.network.NextPacket(ticket_) : std::span<std::byte>();
    if (packet.empty()) {
      MarkReady();
      break;
    }
    const bool alone = !alone_.empty();
    if (SendOne(packet.data())) ++count;
    if (alone && alone_.empty())
      budget = count;  // Nothing may be joined to it; see QueueMtuRound().
  }
  return count;
}

bool Link::SendOne(std::byte* packet) {
  wire::Writer writer(packet);
  wire::Header header{.flags = rc_flag_, .link = name_};
  if (core_.has_moved) header.flags |= wire::Header::kMoved;
  writer.Put(header);
  if (alone_.empty()) [[likely]] {
    WriteFrames(writer, header);
  } else {
    WriteAlone(writer, header);
  }
  if (writer.size() == sizeof header) return false;
  writer.Patch(0, header);
  core_.network.SendPacket(ticket_, header.path, writer.size());
  ++core_.statistics.packets_sent;
  return true;
}

[[gnu::noinline]] void Link::WriteAlone(wire::Writer& writer, wire::Header& header) {
  const std::vector<std::byte> frame = std::move(alone_.front());
  alone_.erase(alone_.begin());
  const bool echo = static_cast<wire::Type>(frame.front()) == wire::Type::kEcho;
  header.path = (echo ? echo_path_ : reply_path_) % paths_.count();
  // The MTU may have fallen since it was queued.
  if (sizeof header + frame.size() <= own_mtu_) writer.Bytes(frame.data(), frame.size());
}

void Link::WriteFrames(wire::Writer& writer, wire::Header& header) {
  // A stream's own questions try our paths; answers go back on the path that is known to work.
  const bool asks = !controls_.empty() && IsQuestion(controls_.front());
  // The peer's MTU may have fallen, and only the answer to a small packet can tell us.
  const bool small = asks && silences_ > 1;
  WriteControls(writer, small ? kMinMtu : mtu_);
  header.path = paths_.current();
  if (asks) paths_.MarkTried();
  if (!small && !WritePayload(writer, header) && !asks) header.path = reply_path_ % paths_.count();
}

void Link::WriteControls(wire::Writer& writer, uint32_t room) {
  if (acks_.due() || (acks_.owed() && !controls_.empty())) {
    wire::Ack ack = acks_.Take();
    ack.queue_share = core_.queue_shares.share();
    ack.marks = std::exchange(marks_, 0);
    writer.PutFrame(ack);
  }
  while (!controls_.empty()) {
    const size_t most = IsQuestion(controls_.front()) ? wire::kMaxOpenBytes : wire::kMaxStatusBytes;
    if (writer.size() + most > room) return;
    WriteControl(controls_.Pop(), writer);
  }
}

void Link::WriteControl(const Control& control, wire::Writer& writer) {
  if (control.type == wire::Type::kReset) {
    writer.PutFrame(wire::Reset{control.theirs, control.own});
  } else if (control.type == wire::Type::kClose) {
    writer.PutFrame(wire::Close{control.theirs});
  } else if (control.type == wire::Type::kEchoReply) {
    writer.PutFrame(wire::EchoReply{control.own, control.theirs});
  } else if (control.type == wire::Type::kStatus) {
    Receiver* stream = core_.receivers.Find(control.own);
    if (stream != nullptr && &stream->link() == this) stream->WriteStatus(writer);
  } else if (Sender* stream = core_.senders.Find(control.own)) {
    if (&stream->link() == this) stream->WriteStatusRequest(writer);
  }
}

bool Link::WritePayload(wire::Writer& writer, wire::Header& header) {
  if (senders_.empty() || !WindowOpen()) return false;
  const uint32_t first_payload = payloads_.tail();
  bool ack_now = false;
  while (!senders_.empty() && WriteStream(writer, payloads_.tail() != first_payload, ack_now)) {
  }
  if (payloads_.tail() == first_payload) return false;

  while (sent_.size() >= wire::kAckSpan && sent_.head() != oldest_in_flight_) sent_.Pop();
  if (in_flight_++ == 0 || silences_ == 0) quiet_since_ = core_.now;
  header.number = sent_.tail();
  ack_now = ack_now || in_flight_ >= window_.packets() ||
            ++since_ack_request_ >= std::min(window_.packets() / 3, wire::kAckSpan / 4);
  if (ack_now) {
    header.flags |= wire::Header::kAckNow;
    since_ack_request_ = 0;
  }
  sent_.Push({first_payload, payloads_.tail(), core_.now, static_cast<uint16_t>(writer.size()),
              header.path, true, ack_now});
  paths_.OnSent(core_.now);
  if (!std::exchange(timed_, true)) core_.timed_links.tickets.push_back(ticket_);
  core_.WakeAt(Deadline());
  return true;
}

bool Link::WriteStream(wire::Writer& writer, bool joins, bool& ack_now) {
  Sender* stream = core_.senders.Find(senders_.front());
  if (stream == nullptr || &stream->link() != this || !stream->StayAwake()) {
    senders_.Pop();
    return true;
  }
  // What was lost goes alone, since it may have been another stream's bytes that made its packet
  // too large for the route.
  const bool repeats = stream->has_losses();
  Payload payload;
  if ((repeats && joins) || !stream->WritePayload(writer, payload)) return false;
  payloads_.Push(payload);
  const bool more = stream->StayAwake();
  if (!more || ++turn_packets_ % kPacketsPerStreamTurn == 0) {
    senders_.Pop();
    if (more) senders_.Push(stream->owner(), payload.stream);
  }
  // Messages are answered by a Status anyway. A flow's chunks are acknowledged a few at a time.
  const bool messages = payload.grant == wire::kNoGrant;
  ack_now = messages || !more;
  return messages && !more && !repeats;
}

template <typename Visit>
void Link::ForEachStream(const Sent& sent, Visit&& visit) {
  for (uint32_t at = sent.first_payload; at != sent.payloads_end; ++at) {
    if (Sender* stream = core_.senders.Find(payloads_[at].stream)) visit(*stream, payloads_[at]);
  }
}

void Link::OnPacket(const wire::Header& header) {
  used_at_ = kNever;
  reply_path_ = header.path;
  peer_has_rc_ = (header.flags & rc_flag_) != 0;
}

void Link::Acknowledge(const wire::Header& header) {
  core_.queue_shares.OnPacket(queue_use_, core_.now);
  marks_ += core_.marks;
  acks_.OnPacket(header);
  if (acks_.due()) MarkReady();
}

void Link::OnAck(const wire::Ack& ack) {
  if (!sent_.Holds(ack.largest)) return;
  if (!Before(ack.largest, acked_end_)) {
    acked_end_ = ack.largest + 1;
    if (const Sent& largest = sent_[ack.largest];
        largest.timed && Acknowledger::Has(ack, ack.largest)) {
      round_trip_.Add(core_.now - largest.at);
      first_retry_ = Backoff(0);
    }
    silences_ = 0;
    quiet_since_ = acked_at_ = core_.now;
  }
  const uint32_t in_flight_before = in_flight_;
  window_.SetLimit(capacity_.packets(), ack.queue_share);
  uint32_t number = ack.largest - (wire::kAckSpan - 1);
  if (Before(number, oldest_in_flight_)) number = oldest_in_flight_;
  for (; !Before(ack.largest, number); ++number) {
    Sent& sent = sent_[number];
    if (!sent.in_flight || !Acknowledger::Has(ack, number)) continue;
    sent.in_flight = false;
    --in_flight_;
    if (Before(acked_end_by_path_[sent.path], number + 1))
      acked_end_by_path_[sent.path] = number + 1;
    mtu_search_.OnDelivered(sent.bytes);
    paths_.OnAcked(sent.path);
    ForEachStream(sent, [](Sender& stream, const Payload&) { stream.OnProgress(); });
  }
  const uint32_t acked = in_flight_before - in_flight_;
  window_.OnAcked(acked, round_trip_.queueing(core_.config.harmless_delay));
  capacity_.OnAcked(acked, round_trip_.least_ever(), core_.now);
  if (ack.marks != 0 || round_marks_ != 0 || window_.remembers_marks()) [[unlikely]]
    CountMarks(ack);
  DetectLosses(&ack);
  core_.WakeAt(Deadline());
}

void Link::CountMarks(const wire::Ack& ack) {
  core_.statistics.congestion_marks += ack.marks;
  round_marks_ += ack.marks;
  if (round_end_ - ack.largest - 1 < CongestionWindow::kMax) return;  // The round goes on.
  window_.OnRound(std::exchange(round_marks_, 0));
  round_end_ = sent_.tail();
}

void Link::DetectLosses(const wire::Ack* ack) {
  for (uint32_t number = oldest_in_flight_; Before(number, acked_end_); ++number) {
    const Sent& sent = sent_[number];
    if (!sent.in_flight) continue;
    // An Ack says nothing of packets outside its span, and may have overtaken the one that does.
    const uint32_t path_end = acked_end_by_path_[sent.path];
    const bool denied = ack != nullptr && ack->largest - number < wire::kAckSpan &&
                        Acknowledger::Has(*ack, path_end - 1);
    if (LostAt(number) <= core_.now || (denied && Before(number + kReorderPackets, path_end))) {
      Lose(number, true);
    }
  }
  Settle();
}

void Link::Lose(uint32_t number, bool cuts_window) {
  Sent& sent = sent_[number];
  sent.in_flight = false;
  --in_flight_;
  ++core_.statistics.packets_lost;
  if (cuts_window) {
    const bool fresh = !Before(number, recovery_end_);
    window_.OnLost(fresh, round_trip_.queueing(core_.config.harmless_delay));
    if (fresh) recovery_end_ = sent_.tail();
  }
  if (paths_.OnLost(sent.path, core_.now)) ++core_.statistics.paths_avoided;
  if (sent.bytes <= own_mtu_ &&
      mtu_search_.OnLost(sent.bytes, core_.now, core_.failover_patience()))
    QueueMtuRound();
  ForEachStream(sent, [](Sender& stream, const Payload& payload) { stream.OnLost(payload); });
}

void Link::Settle() {
  while (oldest_in_flight_ != sent_.tail() && !sent_[oldest_in_flight_].in_flight) {
    payloads_.PopUntil(sent_[oldest_in_flight_++].payloads_end);
  }
  // Marks that fell half the number space behind would compare as if they were ahead.
  for (uint32_t& mark : acked_end_by_path_) {
    if (Before(mark, oldest_in_flight_)) mark = oldest_in_flight_;
  }
  if (Before(recovery_end_, oldest_in_flight_)) recovery_end_ = oldest_in_flight_;
  if (!senders_.empty() && WindowOpen()) MarkReady();
}

// Even at heavy loss, one of forty tries gets through before the peer is given up. Only a long
// route gets fewer, and not one late answer, which swells the estimate of the round trip for many
// more.
Time Link::LongestWait() const {
  return std::clamp(2 * round_trip_.least(), core_.config.timeout / 40, core_.config.timeout / 10);
}

Time Link::Backoff(uint32_t silences) const {
  return std::min(round_trip_.timeout(core_.config.min_retry) * (1 << std::min(silences, 10U)),
                  LongestWait());
}

Time Link::LostAt(uint32_t number) const {
  const Sent& sent = sent_[number];
  const bool overtaken_on_its_path =
      Before(number, acked_end_by_path_[sent.path]) && acked_end_ - number <= wire::kAckSpan;
  const Time limit = round_trip_.reorder_limit() + (overtaken_on_its_path ? Time() : kPathSkew);
  return sent.at + std::min(limit, LongestWait());
}

Time Link::Deadline() const {
  if (in_flight_ == 0) return kNever;
  const Time silence = quiet_since_ + RetryInterval(silences_);
  if (!Before(oldest_in_flight_, acked_end_)) return silence;
  return std::min(silence, LostAt(oldest_in_flight_));
}

Time Link::RunTimers() {
  DetectLosses(nullptr);
  if (in_flight_ != 0 && core_.now >= quiet_since_ + RetryInterval(silences_)) {
    // The peer may only be slow, so at first resend little. Its Ack will show what else is lost.
    uint32_t left = silences_ == 0 ? 2 : in_flight_;
    if (silences_++ != 0) window_.OnSilence();
    ++core_.statistics.retry_timeouts;
    // Senders that met at a full queue must not all come back to it at the same moment.
    quiet_since_ = core_.now - Time(core_.Random() % (RetryInterval(silences_).count() / 2 + 1));
    for (uint32_t number = oldest_in_flight_; left != 0 && number != sent_.tail(); ++number) {
      if (!sent_[number].in_flight) continue;
      Lose(number, false);
      --left;
    }
    TryAnotherPath();
    Settle();
  }
  timed_ = in_flight_ != 0;
  return Deadline();
}

bool Link::Sweep() {
  if (used_at_ == kNever) {
    used_at_ = core_.now;
    return false;
  }
  if (in_flight_ == 0) {
    sent_.Release();
    payloads_.Release();
  }
  acks_.ReleaseMemory();
  if (controls_.empty()) controls_.Release();
  if (senders_.empty()) senders_.Release();
  return streams_ == 0 && core_.now - used_at_ >= core_.config.timeout;
}

}  // namespace rdmad::transport
