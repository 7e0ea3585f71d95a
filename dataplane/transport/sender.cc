#include "dataplane/transport/sender.h"

#include <algorithm>

#include "dataplane/transport/core.h"

namespace rdmad::transport {

Sender::Sender(Ticket ticket, Core& core, Endpoint& endpoint, Link& link, const Remote& remote)
    : ticket_(ticket),
      core_(core),
      endpoint_(endpoint),
      link_(&link),
      remote_(remote),
      queue_(core.FirstNumber()),
      received_(queue_.head()),
      confirmed_(received_),
      next_(received_),
      sent_end_(received_),
      limit_(received_) {
  link_->AddStream();
  Ask();
}

void Sender::Add(std::span<const Message> messages) {
  if (queue_.empty()) {
    progress_at_ = kNever;
    core_.started_senders.push_back(ticket_);
  }
  queue_.PushAll(messages);
  Wake();
}

void Sender::ReportUnread(uint32_t count) {
  if (std::exchange(unread_, unread_ + count) == 0) core_.started_senders.push_back(ticket_);
}

void Sender::Start() {
  progress_at_ = asked_at_ = core_.now;
  silences_ = 0;
  if (!std::exchange(timed_, true)) core_.timed_senders.push_back(ticket_);
  core_.WakeAt(core_.now + link_->RetryInterval(0));
}

void Sender::Redirect(const Host& host) {
  pinned_until_ = core_.now + core_.config.timeout / 2;
  MoveTo(host);
}

void Sender::MoveTo(const Host& host) {
  Link* link = host == link_->host() ? nullptr : core_.LinkTo(host);
  if (link == nullptr) return;
  std::exchange(link_, link)->RemoveStream();
  link_->AddStream();
  remote_.host = host;
  // The old link may never say what it has lost.
  next_ = received_;
  offer_.reset();
  flow_.next = 0;
  awake_ = asking_ = false;
  silences_ = 0;
  Ask();
  Wake();
}

void Sender::Ask() {
  if (std::exchange(asking_, true)) return;
  link_->Queue({receiver_ == 0 ? wire::Type::kOpen : wire::Type::kProbe, ticket_});
}

void Sender::WriteQuestion(wire::Writer& writer) {
  asking_ = false;
  if (receiver_ != 0 && !oversize()) return writer.PutFrame(wire::Probe{receiver_, ticket_});
  served_at_ = core_.now;
  writer.PutFrame(wire::Open{ticket_, endpoint_.incarnation, remote_.incarnation, queue_.head(),
                             link_->own_mtu(), endpoint_.group, unread_,
                             static_cast<uint32_t>(endpoint_.name.size())});
  writer.Bytes(endpoint_.name.data(), endpoint_.name.size());
}

void Sender::Wake() {
  if (!awake_ && StayAwake()) link_->Wake(ticket_);
}

bool Sender::StayAwake() {
  return awake_ = !ending_ && !oversize() &&
                  (HasLostMessages() || HasNewMessages() || !lost_chunks_.empty() ||
                   flow_.next != flow_.chunks);
}

bool Sender::HasLostMessages() {
  for (; !lost_messages_.empty(); lost_messages_.Pop()) {
    Range& range = lost_messages_.front();
    if (Before(range.first, received_)) range.first = received_;
    if (Before(next_, range.end)) range.end = next_;
    if (Before(range.first, range.end)) return true;
  }
  return false;
}

bool Sender::HasNewMessages() const {
  if (receiver_ == 0 || blocked_ || !Before(next_, limit_) || next_ == queue_.tail()) return false;
  if (!offer_) return true;
  // What follows a large message waits in the receiver's stash, so it leaves only after the last
  // chunk. That is still early enough to save a round trip between two large ones.
  return *offer_ == received_ && flow_.grant != wire::kNoGrant && flow_.next == flow_.chunks &&
         flow_.offset + flow_.bytes == queue_[received_].message.length;
}

bool Sender::IsOffer(const Outgoing& outgoing, uint32_t mtu) {
  return !outgoing.refused_bytes && outgoing.message.length > wire::MaxInlineBytes(mtu);
}

bool Sender::WritePayload(wire::Writer& writer, Payload& payload) {
  payload.stream = ticket_;
  served_at_ = core_.now;
  if (HasLostMessages()) {
    Range& range = lost_messages_.front();
    payload.first = range.first;
    payload.count = WriteMessages(writer, range);
    range.first += payload.count;
    return payload.count != 0;
  }
  if (lost_chunks_.empty() && HasNewMessages()) {
    payload.first = next_;
    payload.count =
        WriteMessages(writer, {next_, Before(limit_, queue_.tail()) ? limit_ : queue_.tail()});
    if (payload.count == 0) return false;
    next_ += payload.count;
    if (Before(sent_end_, next_)) sent_end_ = next_;
    if (IsOffer(queue_[next_ - 1], mtu_)) offer_ = next_ - 1;
    return true;
  }
  if (writer.size() != sizeof(wire::Header)) return false;
  payload.grant = flow_.grant;
  payload.first = lost_chunks_.empty() ? flow_.next++ : lost_chunks_.Pop();
  WriteChunk(writer, payload.first);
  return true;
}

// Packs as many as fit, and returns how many. An offer ends its packet.
uint32_t Sender::WriteMessages(wire::Writer& writer, Range range) {
  const auto fits = [&](const Outgoing& outgoing, size_t extra) {
    const bool has_bytes = !outgoing.refused_bytes && !IsOffer(outgoing, mtu_);
    return writer.size() + extra + wire::kMaxRecordHeader +
               (has_bytes ? outgoing.message.length : 0) <=
           mtu_;
  };
  if (!fits(queue_[range.first], wire::kFrameBytes<wire::Messages>)) return 0;
  writer.PutFrame(wire::Messages{receiver_, range.first, 0});
  const size_t count_offset = writer.size() - sizeof(uint32_t);

  uint32_t count = 0;
  for (wire::Kind kind{}; kind != wire::Kind::kOffer && range.first + count != range.end; ++count) {
    const Outgoing& outgoing = queue_[range.first + count];
    if (!fits(outgoing, 0)) break;
    const Message& message = outgoing.message;
    kind = outgoing.refused_bytes    ? wire::Kind::kSkip
           : IsOffer(outgoing, mtu_) ? wire::Kind::kOffer
                                     : wire::Kind::kInline;
    uint8_t flag = message.has_immediate ? wire::kKindHasImmediate : 0;
    if (kind == wire::Kind::kOffer) flag |= ReachBits(message);
    writer.Put<uint8_t>(static_cast<uint8_t>(kind) | flag);
    writer.Put(message.length);
    if (message.has_immediate) writer.Put(message.immediate);
    if (kind != wire::Kind::kInline) continue;
    writer.Bytes(message.data, message.length);
    core_.statistics.bytes_copied += message.length;
  }
  writer.Patch(count_offset, count);
  return count;
}

uint8_t Sender::ReachBits(const Message& message) const {
  if (message.length < core_.config.min_lane_bytes || !link_->both_have_lanes()) return 0;
  return static_cast<uint8_t>(core_.lanes->ReachOf(link_->host(), message.region))
         << wire::kKindReachShift;
}

void Sender::WriteChunk(wire::Writer& writer, uint32_t index) {
  const uint32_t start = index * wire::ChunkBytes(mtu_);
  writer.PutFrame(wire::Chunk{receiver_, flow_.grant, index});
  const uint32_t bytes = std::min(wire::ChunkBytes(mtu_), flow_.bytes - start);
  writer.Bytes(queue_[received_].message.data + flow_.offset + start, bytes);
  core_.statistics.bytes_copied += bytes;
}

void Sender::OnProgress() {
  if (progress_at_ != kNever) progress_at_ = asked_at_ = core_.now;
  if (std::exchange(silences_, 0) != 0) core_.WakeAt(core_.now + link_->RetryInterval(0));
}

void Sender::OnLost(const Payload& payload) {
  if (payload.grant == wire::kNoGrant) {
    lost_messages_.Push({payload.first, payload.first + payload.count});
  } else if (payload.grant == flow_.grant && payload.first < flow_.chunks) {
    lost_chunks_.Push(payload.first);
  }
  Wake();
}

bool Sender::Plausible(const wire::Status& status, const Lane& lane) const {
  const uint32_t mtu = status.mtu;
  if (status.receiver == 0 || mtu < kMinMtu || mtu > (receiver_ != 0 ? mtu_ : core_.config.mtu) ||
      status.received - received_ > sent_end_ - received_ ||
      status.confirmed - confirmed_ > status.received - confirmed_) {
    return false;
  }
  const bool granted = status.grant != wire::kNoGrant;
  if (!granted && (status.flags & wire::Status::kRefused) == 0) return true;
  if (status.received == sent_end_) return false;
  const Outgoing& outgoing = queue_[status.received];
  return !granted ||
         (IsOffer(outgoing, mtu) && status.grant_bytes != 0 &&
          uint64_t{status.grant_offset} + status.grant_bytes <= outgoing.message.length &&
          (lane.stripes != 0 ? link_->has_lanes()
                             : wire::ChunksIn(status.grant_bytes, mtu) <= wire::kWindowChunks));
}

void Sender::OnStatus(const wire::Status& status, const Lane& lane, const wire::Header& header,
                      const Host& from) {
  if (ending_) return;
  // It sends no Close, so the other end keeps the stream and knows a late copy of the Open.
  if (unread_ != 0) return Destroy(std::nullopt);
  if (receiver_ != 0 && (status.receiver != receiver_ || !Before(serial_, status.serial))) {
    ++core_.statistics.drop_duplicate;
    return;
  }
  if (!Plausible(status, lane)) {
    ++core_.statistics.drop_malformed;
    return;
  }
  if ((header.flags & wire::Header::kMoved) != 0 && core_.now >= pinned_until_) [[unlikely]]
    MoveTo(from);
  link_->OnPacket(header);
  const bool blocked = (status.flags & wire::Status::kBlocked) != 0;
  if (receiver_ == 0 || status.received != received_ || status.confirmed != confirmed_ ||
      status.round != round_ || blocked != blocked_) {
    OnProgress();
  } else if ((status.flags & wire::Status::kWaiting) != 0 && progress_at_ != kNever) {
    progress_at_ = core_.now;
  }
  if (std::exchange(receiver_, status.receiver) == 0) link_->GuessRoundTrip(core_.now - served_at_);
  if (std::exchange(mtu_, status.mtu) != mtu_) link_->SetMtu(mtu_);
  serial_ = status.serial;
  blocked_ = blocked;
  if (std::exchange(received_, status.received) != received_) flow_ = {};
  // One message may always try, which is how the receiver learns that we are waiting.
  limit_ = Before(received_, status.limit) ? status.limit : received_ + 1;
  if ((status.flags & wire::Status::kRefused) != 0) {
    queue_[received_].refused_bytes = status.refused_bytes;
  }
  if (std::exchange(round_, status.round) != round_ || Before(next_, received_)) {
    next_ = received_;
    offer_.reset();
  }
  if (offer_ && Before(*offer_, received_)) offer_.reset();
  TakeGrant(status, lane);

  confirmed_ = status.confirmed;
  CompleteConfirmed();
  if ((status.flags & wire::Status::kClosed) == 0) return Wake();
  sent_end_ = received_;  // The receiver's counts are final, so the rest certainly did not arrive.
  Destroy(Result::kClosed);
}

void Sender::TakeGrant(const wire::Status& status, const Lane& lane) {
  if (status.grant == flow_.grant && flow_.grant != wire::kNoGrant) return;
  while (!lost_chunks_.empty()) lost_chunks_.Pop();
  flow_ = {};
  if (status.grant == wire::kNoGrant) return;
  // The receiver has the offer, even if a new round has just taken us back to it.
  if (next_ == received_) offer_ = next_++;
  if (lane.stripes == 0) {
    flow_ = {status.grant, status.grant_offset, status.grant_bytes,
             wire::ChunksIn(status.grant_bytes, mtu_)};
    return;
  }
  const Message& message = queue_[received_].message;
  const Transfer transfer{TransferOf(status.grant), message.region,
                          const_cast<std::byte*>(message.data) + status.grant_offset,
                          status.grant_bytes};
  // Our end of the link may not be ready yet. The next Status brings the grant again.
  if (!core_.lanes->Send(link_->host(), lane, transfer)) return;
  flow_ = {status.grant, status.grant_offset, status.grant_bytes};
  transfers_.push_back({status.grant, received_});
}

void Sender::OnTransferEnd(uint32_t grant, bool whole) {
  const auto ended = std::find_if(transfers_.begin(), transfers_.end(),
                                  [&](const OnLane& each) { return each.grant == grant; });
  transfers_.erase(ended);
  CompleteConfirmed();
  if (ending_) return Destroy(ending_);
  if (whole) {
    OnProgress();
  } else if (flow_.grant == grant) {
    flow_ = {};
  }
  core_.WakeAt(asked_at_ + AskInterval());
}

void Sender::CompleteConfirmed() {
  const bool held = !transfers_.empty() && Before(transfers_.front().sequence, confirmed_);
  const uint32_t end = held ? transfers_.front().sequence : confirmed_;
  static constexpr Verdict kDelivered;
  while (queue_.head() != end) Complete(kDelivered);
}

// During a transfer the device does the retrying, and questions only keep the stream alive.
Time Sender::AskInterval() const {
  return transfers_.empty() ? link_->RetryInterval(silences_) : core_.sweep_interval();
}

void Sender::OnReset(const wire::Reset& reset) {
  if (reset.receiver == receiver_ && !ending_) Destroy(Result::kClosed);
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
    if (transfers_.empty() && silences_++ != 0) link_->TryAnotherPath();
    if (core_.now - progress_at_ >= core_.config.timeout / 10) link_->ReportSilence();
    Ask();
  }
  return std::min(asked_at_ + AskInterval(), progress_at_ + core_.config.timeout);
}

void Sender::Sweep() {
  if (!queue_.empty() || progress_at_ == kNever) return;
  const Time idle = core_.now - progress_at_;
  if (idle >= 2 * core_.config.timeout) return Destroy(std::nullopt);
  if (idle < core_.sweep_interval()) return;
  queue_.Release();
  transfers_.shrink_to_fit();
  lost_messages_.Release();
  lost_chunks_.Release();
}

void Sender::Destroy(std::optional<Result> result) {
  for (const OnLane& each : transfers_) core_.lanes->Cancel(TransferOf(each.grant));
  if (result && !transfers_.empty()) {
    // Were the client to reuse the memory now, the receiver could get those bytes as the message.
    if (!ending_) ending_ = result;
    return;
  }
  const auto timeout = std::chrono::duration_cast<std::chrono::milliseconds>(core_.config.timeout);
  while (result && !queue_.empty()) {
    Complete({*result, Before(queue_.head(), sent_end_),
              result == Result::kTimedOut ? static_cast<uint32_t>(timeout.count()) : 0});
  }
  if (receiver_ != 0) link_->Queue({wire::Type::kClose, 0, receiver_});
  link_->RemoveStream();
  endpoint_.senders.erase(remote_.incarnation);
  core_.senders.Remove(ticket_);
}

void Sender::ForEachRegion(const std::function<void(uint64_t)>& visit) const {
  for (uint32_t at = queue_.head(); at != queue_.tail(); ++at) visit(queue_[at].message.region);
}

}  // namespace rdmad::transport
