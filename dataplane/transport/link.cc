#include "dataplane/transport/link.h"

#include <algorithm>

#include "dataplane/transport/core.h"

namespace rdmad::transport {
namespace {

// A packet is lost once so many later ones on its path have been acknowledged.
constexpr uint32_t kReorderPackets = 3;
// One path may be this much slower than another, through the queues of its switches.
constexpr Time kPathSkew = std::chrono::microseconds(100);
constexpr uint32_t kPacketsPerStreamTurn = 15;
// Anybody can make us owe a Reset.
constexpr uint32_t kMaxQueuedResets = 1024;

bool TestBit(const wire::Ack& ack, uint32_t number) {
  return (ack.bits[number % wire::kAckSpan / 64] >> (number % 64) & 1) != 0;
}

void SetBit(wire::Ack& ack, uint32_t number, bool value) {
  uint64_t& word = ack.bits[number % wire::kAckSpan / 64];
  word = (word & ~(uint64_t{1} << (number % 64))) | uint64_t{value} << (number % 64);
}

// A Probe may leave as an Open.
bool IsQuestion(const Control& control) {
  return control.type == wire::Type::kOpen || control.type == wire::Type::kProbe;
}

}  // namespace

Link::Link(Ticket ticket, Core& core, const Host& host)
    : ticket_(ticket),
      core_(core),
      host_(host),
      name_(static_cast<uint32_t>(core.Random() << Core::kLinkSlotBits) |
            Slab<Link>::SlotOf(ticket)),
      has_lanes_(core.lanes != nullptr && core.lanes->Serves(host)),
      sent_(core.FirstNumber()),
      oldest_in_flight_(sent_.tail()),
      acked_end_(sent_.tail()),
      recovery_end_(sent_.tail()) {
  acked_end_by_path_.fill(sent_.tail());
}

void Link::SetPaths(uint8_t count) {
  paths_.SetCount(count);
  MarkReady();
}

void Link::Queue(const Control& control) {
  if (control.type == wire::Type::kReset && controls_.size() >= kMaxQueuedResets) return;
  controls_.Push(control);
  MarkReady();
}

void Link::Signal(std::span<const std::byte> signal) {
  signal_.assign(signal.begin(), signal.end());
  MarkReady();
}

void Link::Wake(Ticket stream) {
  senders_.Push(stream);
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
  return in_flight_ < window_.packets() && sent_.tail() - oldest_in_flight_ < wire::kAckSpan;
}

size_t Link::Transmit(size_t budget) {
  ready_ = false;
  used_at_ = kNever;
  size_t count = 0;
  while (ack_due_ || !controls_.empty() || !signal_.empty() ||
         (!senders_.empty() && WindowOpen())) {
    const std::span<std::byte> packet =
        count < budget ? core_.network.NextPacket(ticket_) : std::span<std::byte>();
    if (packet.empty()) {
      MarkReady();
      break;
    }
    if (SendOne(packet.data())) ++count;
  }
  return count;
}

bool Link::SendOne(std::byte* packet) {
  wire::Writer writer(packet);
  wire::Header header{.flags = has_lanes_ ? wire::Header::kHasLanes : uint8_t{0}, .link = name_};
  if (core_.has_moved) header.flags |= wire::Header::kMoved;
  writer.Put(header);
  if (signal_.empty()) [[likely]] {
    WriteFrames(writer, header);
  } else {
    header.path = reply_path_ % paths_.count();
    writer.Put(wire::Type::kSignal);
    writer.Bytes(signal_.data(), signal_.size());
    signal_ = {};
  }
  if (writer.size() == sizeof header) return false;
  writer.Patch(0, header);
  core_.network.SendPacket(ticket_, header.path, writer.size());
  ++core_.statistics.packets_sent;
  return true;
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
  if (ack_due_ || (ack_owed_ && !controls_.empty())) {
    writer.PutFrame(ack_);
    ack_due_ = ack_owed_ = false;
  }
  while (!controls_.empty()) {
    const size_t most =
        IsQuestion(controls_.front()) ? wire::kMaxOpenBytes : wire::kFrameBytes<wire::LaneStatus>;
    if (writer.size() + most > room) break;
    WriteControl(controls_.Pop(), writer);
  }
}

void Link::WriteControl(const Control& control, wire::Writer& writer) {
  if (control.type == wire::Type::kReset) {
    writer.PutFrame(wire::Reset{control.theirs, control.own});
  } else if (control.type == wire::Type::kClose) {
    writer.PutFrame(wire::Close{control.theirs});
  } else if (control.type == wire::Type::kStatus) {
    Receiver* stream = core_.receivers.Find(control.own);
    if (stream != nullptr && &stream->link() == this) stream->WriteStatus(writer);
  } else if (Sender* stream = core_.senders.Find(control.own)) {
    if (&stream->link() == this) stream->WriteQuestion(writer);
  }
}

bool Link::WritePayload(wire::Writer& writer, wire::Header& header) {
  while (!senders_.empty() && WindowOpen()) {
    Sender* stream = core_.senders.Find(senders_.front());
    if (stream == nullptr || &stream->link() != this || !stream->StayAwake()) {
      senders_.Pop();
      continue;
    }
    Payload payload;
    if (!stream->WritePayload(writer, payload)) return false;  // It needs an empty packet.

    if (sent_.size() == wire::kAckSpan) sent_.Pop();
    if (in_flight_++ == 0 || silences_ == 0) quiet_since_ = core_.now;
    header.number = sent_.tail();
    const bool more = stream->StayAwake();
    if (!more || ++turn_packets_ % kPacketsPerStreamTurn == 0) {
      senders_.Pop();
      if (more) senders_.Push(payload.stream);
    }
    // Messages are answered by a Status anyway. A flow's chunks are acknowledged a few at a time.
    const bool ack_now = payload.grant == wire::kNoGrant || !more ||
                         in_flight_ >= window_.packets() ||
                         sent_.tail() + 1 - oldest_in_flight_ >= wire::kAckSpan ||
                         ++since_ack_request_ >= window_.packets() / 3;
    if (ack_now) {
      header.flags |= wire::Header::kAckNow;
      since_ack_request_ = 0;
    }
    sent_.Push({payload, core_.now, header.path, true, ack_now});
    paths_.OnSent(core_.now);
    if (!std::exchange(timed_, true)) core_.timed_links.push_back(ticket_);
    core_.WakeAt(Deadline());
    return true;
  }
  return false;
}

void Link::OnPacket(const wire::Header& header) {
  used_at_ = kNever;
  reply_path_ = header.path;
  peer_has_lanes_ = (header.flags & wire::Header::kHasLanes) != 0;
}

void Link::Acknowledge(const wire::Header& header) {
  if (!std::exchange(has_received_, true) || ack_.link != header.link) {
    ack_ = {.link = header.link, .largest = header.number - 1};
  }
  const bool in_order = header.number == ack_.largest + 1;
  if (Before(ack_.largest, header.number)) {
    const uint32_t gap = std::min(header.number - ack_.largest - 1, wire::kAckSpan);
    for (uint32_t i = 1; i <= gap; ++i) SetBit(ack_, header.number - i, false);
    ack_.largest = header.number;
  } else if (ack_.largest - header.number >= wire::kAckSpan) {
    // Very late, or else a stray number has put us far ahead, which must not last.
    ack_ = {.link = header.link, .largest = header.number};
  }
  SetBit(ack_, header.number, true);
  ack_owed_ = true;
  // After a gap, the next few are what proves the loss.
  after_gap_ = in_order ? after_gap_ - (after_gap_ != 0 ? 1 : 0) : kReorderPackets + 1;
  if (after_gap_ == 0 && (header.flags & wire::Header::kAckNow) == 0) return;
  ack_due_ = true;
  MarkReady();
}

void Link::OnAck(const wire::Ack& ack) {
  if (!sent_.Holds(ack.largest)) return;
  if (!Before(ack.largest, acked_end_)) {
    acked_end_ = ack.largest + 1;
    if (const Sent& largest = sent_[ack.largest]; largest.timed) {
      round_trip_.Add(core_.now - largest.at);
    }
    silences_ = 0;
    quiet_since_ = acked_at_ = core_.now;
  }
  const bool queueing = round_trip_.queueing();
  for (uint32_t number = oldest_in_flight_; !Before(ack.largest, number); ++number) {
    Sent& sent = sent_[number];
    if (!sent.in_flight || !TestBit(ack, number)) continue;
    sent.in_flight = false;
    --in_flight_;
    if (Before(acked_end_by_path_[sent.path], number + 1))
      acked_end_by_path_[sent.path] = number + 1;
    window_.OnAcked(queueing);
    paths_.OnAcked(sent.path);
    if (Sender* stream = core_.senders.Find(sent.payload.stream)) stream->OnProgress();
  }
  DetectLosses();
  core_.WakeAt(Deadline());
}

void Link::DetectLosses() {
  for (uint32_t number = oldest_in_flight_; Before(number, acked_end_); ++number) {
    const Sent& sent = sent_[number];
    if (sent.in_flight && (LostAt(number) <= core_.now ||
                           Before(number + kReorderPackets, acked_end_by_path_[sent.path]))) {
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
    window_.OnLost(fresh, round_trip_.queueing());
    if (fresh) recovery_end_ = sent_.tail();
  }
  if (paths_.OnLost(sent.path, core_.now)) ++core_.statistics.paths_avoided;
  if (Sender* stream = core_.senders.Find(sent.payload.stream)) stream->OnLost(sent.payload);
}

void Link::Settle() {
  while (oldest_in_flight_ != sent_.tail() && !sent_[oldest_in_flight_].in_flight) {
    ++oldest_in_flight_;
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

Time Link::RetryInterval(uint32_t silences) const {
  return std::min(round_trip_.timeout() * (1 << std::min(silences, 10U)), LongestWait());
}

Time Link::LostAt(uint32_t number) const {
  const Sent& sent = sent_[number];
  const bool overtaken_on_its_path = Before(number, acked_end_by_path_[sent.path]);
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
  DetectLosses();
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
  if (in_flight_ == 0) sent_.Release();
  if (controls_.empty()) controls_.Release();
  if (senders_.empty()) senders_.Release();
  return streams_ == 0 && core_.now - used_at_ >= core_.config.timeout;
}

}  // namespace rdmad::transport
