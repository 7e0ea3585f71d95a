#include "dataplane/transport/sender.h"

#include <algorithm>

#include "dataplane/transport/core.h"

namespace rdmad::transport {
namespace {

[[gnu::always_inline]] inline void PutRecordHeader(wire::Writer& writer, uint8_t kind,
                                                   const Message& message) {
  writer.Put<uint8_t>(kind | (message.has_immediate ? wire::kKindHasImmediate : 0) |
                      message.tag_kind << wire::kKindTagShift);
  writer.Put(message.length);
  if (message.has_immediate) writer.Put(message.immediate);
  if (message.tag_kind != 0) writer.Put(message.tag);
}

// Below this, a request's segments cost the device more than a copy costs us.
constexpr uint32_t kLeastMeanExtentOnRc = 256;

}  // namespace

Sender::Sender(Ticket ticket, Core& core, Endpoint& endpoint, Link& link, const Remote& remote)
    : ticket_(ticket),
      core_(core),
      endpoint_(endpoint),
      link_(&link),
      remote_(remote),
      queue_(core.FirstNumber()),
      received_(queue_.head()),
      confirmed_(received_),
      next_{received_},
      sent_end_(received_),
      limit_(received_),
      flows_sent_end_(received_) {
  link_->AddStream();
  core_.stream_shares.Add(owner());
  RequestStatus();
}

Owner Sender::owner() const { return endpoint_.options.owner; }

void Sender::Add(std::span<const Message> messages) {
  if (queue_.empty()) {
    progress_at_ = kNever;
    core_.started_senders.push_back(ticket_);
  }
  queue_.PushAll(messages);
  Wake();
}

void Sender::StartWriting() {
  written_ = {queue_.tail() - 1};
  writing_ = true;
}

void Sender::OnWritten(uint32_t bytes) {
  writing_ = writing_ && queue_.Holds(written_.sequence);  // It may have been refused.
  if (!writing_ || bytes <= written_.offset) return;
  written_.offset = bytes;
  writing_ = bytes < queue_[written_.sequence].message.length;
  if (Before(written_.sequence, sent_end_)) RequestStatus();  // Otherwise its offer will tell.
}

void Sender::ReportUnread(uint32_t count) {
  if (std::exchange(unread_, unread_ + count) == 0) core_.started_senders.push_back(ticket_);
}

void Sender::Start() {
  progress_at_ = asked_at_ = core_.now;
  silent_since_ = kNever;
  silences_ = 0;
  shrunk_ = false;
  if (!std::exchange(timed_, true)) core_.timed_senders.tickets.push_back(ticket_);
  core_.WakeAt(core_.now + link_->RetryInterval(0));
}

void Sender::Redirect(const Host& host) {
  pinned_until_ = core_.now + core_.config.timeout / 2;
  MoveTo(host);
}

void Sender::MoveTo(const Host& host) {
  Link* link = host == link_->host() ? nullptr : core_.LinkTo(host, owner());
  if (link == nullptr) return;
  std::exchange(link_, link)->RemoveStream();
  link_->AddStream();
  remote_.host = host;
  // The old link may never say what it has lost.
  Rewind();
  for (Window& window : windows_) window.next = 0;
  for (const RcSend& each : transfers_) core_.rc->Cancel(TransferOf(each.grant));
  awake_ = asking_ = false;
  silences_ = 0;
  asked_at_ = silent_since_ = core_.now;
  if (timed_) core_.WakeAt(core_.now + link_->RetryInterval(0));
  RequestStatus();
  Wake();
}

std::span<const Host> Sender::Hosts() const {
  if (endpoint_.client == nullptr) return {};
  return endpoint_.client->HostsOf(remote_.incarnation);
}

bool Sender::TryHosts(std::span<const Host> hosts, uint32_t echoes, Time since) {
  for (const Host& host : hosts) {
    Link* link = host == link_->host() ? nullptr : core_.LinkTo(host, owner());
    if (link == nullptr) continue;
    if (link->Echoed(echoes, since)) {
      Redirect(host);
      return true;
    }
    link->Echo(remote_.incarnation);
  }
  return false;
}

// A peer that is only slow answers on this path as soon as on any other, and the stream stays.
Time Sender::FailOverIfSilent() {
  if (silent_since_ == kNever) return kNever;
  const Time patience = std::max(core_.failover_patience(), 2 * link_->RetryInterval(0));
  const Time overdue = silent_since_ + patience;
  if (core_.now < overdue) return overdue;
  const std::span<const Host> hosts = Hosts();
  if (hosts.empty()) return kNever;
  Link& silent = *link_;
  if (TryHosts(hosts, 1, overdue)) {
    silent.MarkFailed();
    ++core_.statistics.failovers;
    detoured_ = true;
  }
  // A dead peer is asked ever less often.
  return core_.now + std::max(patience, (core_.now - overdue) / 4);
}

void Sender::ReturnToBetterPath() {
  // The question that went with the last move may have been lost.
  if (core_.now < pinned_until_) RequestStatus();
  const std::span<const Host> hosts = Hosts();
  const Host& present = link_->host();
  auto own = std::ranges::find(hosts, present);
  if (own == hosts.end()) {  // It has followed the peer to another address of that port.
    own = std::ranges::find_if(hosts, [&](const Host& host) {
      return host.port == present.port && host.qpn == present.qpn;
    });
  }
  detoured_ = own != hosts.begin() || core_.now < pinned_until_;
  // Two answers, a sweep apart, keep it off a link that flaps.
  TryHosts({hosts.begin(), own}, 2, core_.now - 2 * core_.sweep_interval());
}

void Sender::OnUnreachable() {
  const std::span<const Host> hosts = Hosts();
  const Link* const dead = link_;
  auto next = std::ranges::find(hosts, dead->host());
  next = next == hosts.end() ? hosts.begin() : next + 1;
  if (next != hosts.end() && !ending_) Redirect(*next);
  if (link_ == dead) return Destroy(Result::kUnreachable);
  detoured_ = true;
}

void Sender::OnPause(Time pause) {
  if (pause >= core_.config.timeout / 2) paused_ms_ = pause / std::chrono::milliseconds(1);
  silent_since_ = kNever;
  if (!queue_.empty() && progress_at_ != kNever)
    progress_at_ = std::min(progress_at_ + pause, core_.now);
}

void Sender::RequestStatus() {
  if (std::exchange(asking_, true)) return;
  link_->Queue({receiver_ == 0 ? wire::Type::kOpen : wire::Type::kProbe, ticket_});
}

void Sender::WriteStatusRequest(wire::Writer& writer) {
  asking_ = false;
  if (receiver_ != 0 && !oversize()) {
    return writer.PutFrame(
        wire::Probe{receiver_, ticket_, writing_ ? written_ : wire::Position{queue_.tail()}});
  }
  served_at_ = core_.now;
  writer.Put(wire::Open::kType);
  const size_t start = writer.size();
  writer.Put(wire::Open{ticket_, endpoint_.incarnation, remote_.incarnation, core_.origin,
                        ++core_.opens_sent, endpoint_.group, queue_.head(), link_->own_mtu(),
                        unread_, static_cast<uint32_t>(endpoint_.name.size())});
  writer.Bytes(endpoint_.name.data(), endpoint_.name.size());
  writer.Put(core_.secrets.Prove(writer.Since(start), silences_));
}

inline void Sender::Wake() {
  if (!awake_ && StayAwake()) link_->Wake(owner(), ticket_);
}

bool Sender::HasPayload() {
  return !ending_ && !oversize() &&
         ((!lost_.empty() && HasLosses()) || HasNewMessages() ||
          (!windows_.empty() && std::ranges::any_of(windows_, &Window::unsent)));
}

bool Sender::HasLosses() {
  for (; !lost_.empty(); lost_.Pop()) {
    Payload& lost = lost_.front();
    if (lost.grant != wire::kNoGrant) {
      const Window* window = FindWindow(lost.grant);
      if (window != nullptr && lost.chunk < window->chunks) return true;
    } else {
      lost.start = std::max(lost.start, {received_});
      lost.end = std::min(lost.end, next_);
      if (lost.start < lost.end) return true;
    }
  }
  return false;
}

inline bool Sender::HasNewMessages() const {
  return next_.sequence != queue_.tail() && receiver_ != 0 && !blocked_ &&
         (next_.offset != 0 || next_.sequence == received_ ||
          (Before(next_.sequence, limit_) && MayStart(next_.sequence)));
}

bool Sender::MayStart(uint32_t sequence) const {
  if (sequence == received_) return true;  // That is how the receiver learns that we are waiting.
  const Outgoing& outgoing = queue_[sequence];
  const bool follows_offer = IsOffer(queue_[sequence - 1]);
  if (IsOffer(outgoing)) return !follows_offer || sequence - received_ < wire::kMaxOffers;
  // What follows a large message waits in the receiver's stash, so it leaves only after the last
  // chunk. That is still early enough to save a round trip.
  if (follows_offer && Before(flows_sent_end_, sequence)) return false;
  const uint32_t length = outgoing.message.length;
  return length <= wire::MaxInlineBytes(mtu_) || pages_ + wire::PagesIn(length) <= credit_;
}

void Sender::Rewind() {
  next_ = {received_};
  in_parts_.PopUntil(in_parts_.tail());
  pages_ = 0;
}

Sender::Window* Sender::FindWindow(uint32_t name) {
  const auto found =
      std::ranges::find(windows_, name, [](const Window& window) { return window.grant.name; });
  return found != windows_.end() ? &*found : nullptr;
}

bool Sender::WritePayload(wire::Writer& writer, Payload& payload) {
  served_at_ = core_.now;
  const bool empty = writer.size() == sizeof(wire::Header);
  if (has_losses()) [[unlikely]] {
    Payload& lost = lost_.front();
    payload = lost;
    if (lost.grant == wire::kNoGrant) {
      lost.start = payload.end = WriteMessages(writer, lost.start, lost.end, /*fresh=*/false);
      return payload.start < payload.end;
    }
    if (empty) WriteChunk(writer, *FindWindow(payload.grant), lost_.Pop().chunk);
    return empty;
  }
  if (HasNewMessages()) {
    // One that has begun goes on, even if the limit has fallen since.
    const uint32_t limit = Before(next_.sequence, limit_) ? limit_ : next_.sequence + 1;
    const wire::Position end = std::min<wire::Position>({limit}, {queue_.tail()});
    payload = {ticket_, next_, WriteMessages(writer, next_, end, /*fresh=*/true)};
    next_ = payload.end;
    const uint32_t touched = next_.sequence + (next_.offset != 0 ? 1 : 0);
    if (Before(sent_end_, touched)) sent_end_ = touched;
    return payload.start < payload.end;
  }
  if (!empty) return false;
  Window& window = *std::ranges::find_if(windows_, &Window::unsent);
  payload = {.stream = ticket_, .grant = window.grant.name, .chunk = window.next++};
  WriteChunk(writer, window, payload.chunk);
  if (!window.unsent()) OnWindowSent(window.grant);
  return true;
}

void Sender::OnWindowSent(const wire::Grant& grant) {
  if (grant.offset + grant.bytes == queue_[grant.sequence].message.length &&
      !Before(grant.sequence, flows_sent_end_)) {
    flows_sent_end_ = grant.sequence + 1;
  }
}

wire::Position Sender::WriteMessages(wire::Writer& writer, wire::Position at, wire::Position end,
                                     bool fresh) {
  const size_t frame_start = writer.size();
  if (frame_start + wire::kFrameBytes<wire::Messages> + wire::kMaxInlineHeader > mtu_) return at;
  writer.PutFrame(wire::Messages{receiver_, at.sequence, 0});
  const size_t count_offset = writer.size() - sizeof(uint32_t);
  const uint32_t inline_bytes = std::min(wire::MaxInlineBytes(mtu_), eager_bytes_);
  uint32_t count = 0;
  uint64_t copied = 0;
  for (bool offered = false; at < end; ++count) {
    const Outgoing& outgoing = queue_[at.sequence];
    const Message& message = outgoing.message;
    if (message.length > inline_bytes || outgoing.refused_bytes || offered ||
        message.scatter != nullptr) [[unlikely]] {
      if ((offered && !IsOffer(outgoing)) || (count != 0 && at.offset != 0)) break;
      offered = IsOffer(outgoing);
      wire::Position next = at;
      if (!WriteOther(writer, next, end, fresh)) break;
      at = next;
      continue;
    }
    if (writer.size() + wire::kMaxInlineHeader + message.length > mtu_) break;
    wire::Writer record = writer;  // A copy stays in registers while its bytes are stored.
    PutRecordHeader(record, 0, message);
    record.Bytes(message.data, message.length);
    writer = record;
    copied += message.length;
    ++at.sequence;
  }
  core_.statistics.bytes_copied += copied;
  writer.Patch(count_offset, count);
  if (count == 0) writer.Truncate(frame_start);
  return at;
}

bool Sender::WriteOther(wire::Writer& writer, wire::Position& at, wire::Position end, bool fresh) {
  const bool starts = fresh && at.offset == 0;
  if (writer.size() + wire::kMaxPartHeader >= mtu_ || (starts && !MayStart(at.sequence)))
    return false;
  const Outgoing& outgoing = queue_[at.sequence];
  const Message& message = outgoing.message;
  const auto kind = [](wire::Kind value) { return static_cast<uint8_t>(value); };
  if (outgoing.refused_bytes || IsOffer(outgoing)) {
    PutRecordHeader(writer,
                    outgoing.refused_bytes ? kind(wire::Kind::kSkip)
                                           : kind(wire::Kind::kOffer) | ReachBits(message),
                    message);
    if (!outgoing.refused_bytes) writer.Put(WrittenOf(at.sequence));
    at = {at.sequence + 1};
    return true;
  }
  if (starts) {
    in_parts_.Push(at.sequence);
    pages_ += wire::PagesIn(message.length);
  }
  PutRecordHeader(writer, kind(wire::Kind::kPart), message);
  // It fills the packet, because the soft device sends packets of one size in one call.
  const uint32_t stop = at.sequence == end.sequence ? end.offset : message.length;
  const uint32_t bytes =
      std::min<uint32_t>(stop - at.offset, mtu_ - writer.size() - 2 * sizeof(uint16_t));
  writer.Put<uint16_t>(at.offset);
  writer.Put<uint16_t>(bytes);
  writer.Bytes(message.data + at.offset, bytes);
  core_.statistics.bytes_copied += bytes;
  at.offset += bytes;
  if (at.offset == message.length) at = {at.sequence + 1};
  return true;
}

uint8_t Sender::ReachBits(const Message& message) const {
  const size_t least = message.scatter != nullptr
                           ? message.scatter->extents() * kLeastMeanExtentOnRc
                           : core_.config.min_rc_bytes;
  if (message.length < least || !link_->both_have_rc()) return 0;
  return static_cast<uint8_t>(core_.rc->ReachOf(link_->host(), message.region))
         << wire::kKindReachShift;
}

Transfer Sender::WindowOf(const wire::Grant& grant) const {
  const Message& message = queue_[grant.sequence].message;
  return {TransferOf(grant.name), message.region, const_cast<std::byte*>(message.data),
          message.scatter,        grant.offset,   grant.bytes};
}

void Sender::WriteChunk(wire::Writer& writer, const Window& window, uint32_t index) {
  const wire::Grant& grant = window.grant;
  const uint32_t start = index * wire::ChunkBytes(mtu_);
  writer.PutFrame(wire::Chunk{receiver_, grant.name, index});
  const uint32_t bytes = std::min(wire::ChunkBytes(mtu_), grant.bytes - start);
  WindowOf(grant).ForEach(
      start, bytes, [&](const std::byte* data, uint32_t length) { writer.Bytes(data, length); });
  core_.statistics.bytes_copied += bytes;
}

void Sender::OnProgress() {
  silent_since_ = kNever;
  if (progress_at_ != kNever) progress_at_ = asked_at_ = core_.now;
  if (std::exchange(silences_, 0) != 0) core_.WakeAt(core_.now + link_->RetryInterval(0));
}

void Sender::OnLost(const Payload& payload) {
  lost_.Push(payload);
  Wake();
}

inline bool Sender::Plausible(const wire::Status& status,
                              std::span<const wire::Grant> grants) const {
  const uint32_t mtu = status.mtu;
  const uint32_t unreceived = sent_end_ - status.received;
  if (status.receiver == 0 || mtu < kMinMtu || mtu > (receiver_ != 0 ? mtu_ : core_.config.mtu) ||
      status.received - received_ > sent_end_ - received_ ||
      status.confirmed - confirmed_ > status.received - confirmed_ ||
      ((status.flags & wire::Status::kRefused) != 0 && unreceived == 0)) {
    return false;
  }
  for (const wire::Grant& grant : grants) {
    if (grant.sequence - status.received >= unreceived) return false;
    const Outgoing& outgoing = queue_[grant.sequence];
    if (!IsOffer(outgoing) || grant.name == wire::kNoGrant || grant.bytes == 0 ||
        uint64_t{grant.offset} + grant.bytes > WrittenOf(grant.sequence) ||
        (grant.over_rc() ? !link_->has_rc()
                         : wire::ChunksIn(grant.bytes, mtu) > wire::kWindowChunks)) {
      return false;
    }
  }
  return true;
}

void Sender::OnStatus(const wire::Status& status, std::span<const wire::Grant> grants,
                      const wire::Header& header, const Host& from) {
  if (ending_) return;
  // It sends no Close, so the other end keeps the stream and knows a late copy of the Open.
  if (unread_ != 0) return Destroy(std::nullopt);
  if (receiver_ != 0 && (status.receiver != receiver_ || !Before(serial_, status.serial))) {
    ++core_.statistics.drop_duplicate;
    return;
  }
  if (!Plausible(status, grants)) {
    ++core_.statistics.drop_malformed;
    return;
  }
  if ((header.flags & wire::Header::kMoved) != 0 && core_.now >= pinned_until_) [[unlikely]]
    MoveTo(from);
  link_->OnPacket(header);
  silent_since_ = kNever;
  paused_ms_ = 0;
  const bool blocked = (status.flags & wire::Status::kBlocked) != 0;
  if (receiver_ == 0 || status.received != received_ || status.confirmed != confirmed_ ||
      status.round != round_ || blocked != blocked_) {
    OnProgress();
  } else if ((status.flags & wire::Status::kWaiting) != 0 && progress_at_ != kNever) {
    progress_at_ = core_.now;
  }
  if (std::exchange(receiver_, status.receiver) == 0) {
    link_->GuessRoundTrip(core_.now - served_at_);
    eager_bytes_ = std::min(core_.config.eager_bytes,
                            link_->rc_saves_copies() ? core_.config.min_rc_bytes - 1 : UINT32_MAX);
  }
  if (std::exchange(mtu_, status.mtu) != mtu_) link_->SetMtu(mtu_);
  serial_ = status.serial;
  blocked_ = blocked;
  received_ = status.received;
  credit_ = status.credit;
  while (!in_parts_.empty() && Before(in_parts_.front(), received_)) {
    pages_ -= wire::PagesIn(queue_[in_parts_.Pop()].message.length);
  }
  if (Before(flows_sent_end_, received_)) flows_sent_end_ = received_;
  // One message may always try; see MayStart().
  limit_ = Before(received_, status.limit) ? status.limit : received_ + 1;
  if ((status.flags & wire::Status::kRefused) != 0) {
    queue_[received_].refused_bytes = status.refused_bytes;
  }
  if (std::exchange(round_, status.round) != round_ || Before(next_.sequence, received_)) Rewind();
  if (!grants.empty() || !windows_.empty()) TakeGrants(grants);

  confirmed_ = status.confirmed;
  CompleteConfirmed();
  if ((status.flags & wire::Status::kClosed) == 0) return Wake();
  sent_end_ = received_;  // The receiver's counts are final, so the rest certainly did not arrive.
  Destroy(Result::kClosed);
}

void Sender::TakeGrants(std::span<const wire::Grant> grants) {
  std::erase_if(windows_, [&](const Window& window) {
    return std::ranges::find(grants, window.grant) == grants.end();
  });
  bool rc_is_ready = true;
  for (const wire::Grant& grant : grants) {
    if (FindWindow(grant.name) != nullptr) continue;
    if (!grant.over_rc()) {
      windows_.push_back({grant, wire::ChunksIn(grant.bytes, mtu_)});
      continue;
    }
    // Our end of the link may not be ready yet. The next Status brings the grant again, and no
    // later one may go first, since it would land in this one's receives.
    rc_is_ready = rc_is_ready && core_.rc->Send(link_->host(), grant.rc_target, WindowOf(grant));
    if (!rc_is_ready) continue;
    windows_.push_back({grant});
    transfers_.push_back({grant.name, grant.sequence});
    OnWindowSent(grant);
  }
}

void Sender::OnTransferEnd(uint32_t grant, bool whole) {
  const auto ended = std::find_if(transfers_.begin(), transfers_.end(),
                                  [&](const RcSend& each) { return each.grant == grant; });
  transfers_.erase(ended);
  CompleteConfirmed();
  if (ending_) return Destroy(ending_);
  if (whole) {
    OnProgress();
  } else {
    std::erase_if(windows_, [&](const Window& window) { return window.grant.name == grant; });
  }
  core_.WakeAt(asked_at_ + AskInterval());
}

inline void Sender::CompleteConfirmed() {
  uint32_t end = confirmed_;
  for (const RcSend& transfer : transfers_) {
    if (Before(transfer.sequence, end)) end = transfer.sequence;
  }
  static constexpr Verdict kDelivered;
  while (queue_.head() != end) Complete(kDelivered);
}

// During a transfer the device does the retrying, and questions only show that the path is alive.
Time Sender::AskInterval() const {
  if (transfers_.empty() || silent_since_ != kNever) return link_->RetryInterval(silences_);
  return 4 * core_.failover_patience();
}

void Sender::OnReset(const wire::Reset& reset) {
  if (reset.receiver != receiver_ || ending_) return;
  Destroy(paused_ms_ != 0 && receiver_ != 0 ? Result::kPaused : Result::kClosed);
}

inline void Sender::Complete(const Verdict& verdict) {
  const Outgoing& outgoing = queue_.Pop();
  if (!outgoing.refused_bytes) [[likely]]
    return endpoint_.client->OnSent(outgoing.message, verdict);
  endpoint_.client->OnSent(outgoing.message, {Result::kRefused, false, *outgoing.refused_bytes});
}

Time Sender::RunTimers() {
  if ((queue_.empty() && unread_ == 0) || ending_) {
    timed_ = false;
    return kNever;
  }
  if (core_.now - progress_at_ >= core_.config.timeout) {
    ++core_.statistics.peer_timeouts;
    Destroy(Result::kTimedOut);
    return kNever;
  }
  if (core_.now >= asked_at_ + AskInterval()) {
    // Time spent waiting for a turn on a link that moves is not the receiver's silence.
    if (awake_ && served_at_ < asked_at_ && link_->acked_at() > asked_at_) {
      progress_at_ = std::min(progress_at_ + (core_.now - asked_at_), core_.now);
    }
    asked_at_ = core_.now;
    if ((transfers_.empty() || silent_since_ != kNever) && silences_++ != 0)
      link_->TryAnotherPath();
    silent_since_ = std::min(silent_since_, core_.now);
    if (core_.now - progress_at_ >= core_.config.timeout / 10) link_->ReportSilence();
    RequestStatus();
  }
  const Time next_try = FailOverIfSilent();
  return std::min({next_try, asked_at_ + AskInterval(), progress_at_ + core_.config.timeout});
}

void Sender::Sweep() {
  if (detoured_ && !ending_) ReturnToBetterPath();
  if (!queue_.empty() || progress_at_ == kNever) return;
  const Time idle = core_.now - progress_at_;
  if (idle >= 2 * core_.config.timeout) return Destroy(std::nullopt);
  // Once is enough. The smallest queue stays, so that a rare message needs no allocation.
  if (idle < core_.sweep_interval() || std::exchange(shrunk_, true)) return;
  if (queue_.capacity() > 2) queue_.Release();
  transfers_.shrink_to_fit();
  windows_.shrink_to_fit();
  in_parts_.Release();
  lost_.Release();
}

void Sender::Destroy(std::optional<Result> result) {
  for (const RcSend& each : transfers_) core_.rc->Cancel(TransferOf(each.grant));
  if (result && !transfers_.empty()) {
    // Were the client to reuse the memory now, the receiver could get those bytes as the message.
    if (!ending_) ending_ = result;
    return;
  }
  uint32_t detail = result == Result::kPaused ? paused_ms_ : 0;
  if (result == Result::kTimedOut) detail = core_.config.timeout / std::chrono::milliseconds(1);
  while (result && !queue_.empty()) Complete({*result, Before(queue_.head(), sent_end_), detail});
  if (receiver_ != 0) link_->Queue({wire::Type::kClose, 0, receiver_});
  link_->RemoveStream();
  core_.stream_shares.Remove(owner());
  endpoint_.senders.erase(remote_.incarnation);
  core_.senders.Remove(ticket_);
}

void Sender::ForEachRegion(const std::function<void(uint64_t)>& visit) const {
  for (uint32_t at = queue_.head(); at != queue_.tail(); ++at) visit(queue_[at].message.region);
}

void Sender::Carry(const HandOver& hand_over) {
  hand_over.archive(receiver_, pinned_until_, mtu_, eager_bytes_, queue_, received_, confirmed_,
                    sent_end_, limit_, written_, serial_, round_, flows_sent_end_, credit_, unread_,
                    writing_, blocked_, detoured_);
  if (!hand_over.archive.loading()) return;
  queue_.ForEach(
      [&](Outgoing& each) { hand_over.Require(endpoint_.client->Relocate(each.message)); });
  if (receiver_ != 0) link_->SetMtu(mtu_);
  core_.started_senders.push_back(ticket_);
  Rewind();
  Wake();
}

}  // namespace rdmad::transport
