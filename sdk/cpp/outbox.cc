#include "sdk/cpp/outbox.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "sdk/cpp/explain.h"

namespace rdmad::sdk {
namespace {

// For each peer, so that one that is stalled takes nothing from the others.
constexpr uint64_t kMaxOutstandingBytes = 64 << 20;

}  // namespace

Outbox::Outbox(RawEndpoint& raw, PeerBook& peers, uint32_t spare)
    : raw_(raw),
      peers_(peers),
      pool_(raw),
      spare_(spare),
      sends_(raw.rings().send_depth() - spare) {
  for (auto slot = static_cast<uint32_t>(sends_.size()); slot-- > 0;) free_slots_.push_back(slot);
}

bool Outbox::ReadyFor(uint64_t peer_id, size_t size) const {
  if (const auto found = streams_.find(peer_id); found != streams_.end()) {
    const Stream& stream = found->second;
    if (!stream.loss.ok()) return stream.outstanding == 0;
    if (size > kSlotBytes && stream.bytes >= kMaxOutstandingBytes) return false;
  }
  return !free_slots_.empty() && raw_.rings().send_room() > spare_;
}

absl::Status Outbox::Post(const Peer& peer, const Destination& destination, uint32_t size,
                          Endpoint::Fill fill, bool watched) {
  RDMAD_RETURN_IF_ERROR(TakeLoss(destination.id));
  const uint32_t slot = free_slots_.back();
  BufferPool::Buffer buffer = pool_.OwnSlot(slot);
  if (size > kSlotBytes) {
    RDMAD_ASSIGN_OR_RETURN(buffer, pool_.Acquire(size));
  }
  fill({buffer.data, size});
  free_slots_.pop_back();
  sends_[slot] = {++totals_.posted, destination.id, size, buffer};
  if (watched) watched_number_ = totals_.posted;

  Stream& stream = streams_[destination.id];
  if (stream.outstanding++ == 0) {
    stream.peer = peer;
    stream.incarnation = destination.incarnation;
  }
  stream.bytes += size;
  raw_.rings().Post(rings::SendEntry{.user_data = slot,
                                     .region = buffer.region,
                                     .offset = buffer.offset,
                                     .peer = destination.id,
                                     .length = size});
  raw_.rings().RingDoorbells();
  return absl::OkStatus();
}

void Outbox::Finish(const rings::Completion& completion) {
  const auto slot = static_cast<uint32_t>(completion.user_data);
  const Send& send = sends_[slot];
  if (send.number == 0) return;  // It was abandoned.
  absl::Status cause;
  if (completion.status != 0) {
    rings::Completion failed = completion;
    failed.length = send.length;
    failed.peer = send.peer_id;
    if (completion.cause == rings::Cause::kRefused) {
      cause = ExplainCause(raw_, failed);
    } else {
      Stream& stream = streams_[send.peer_id];
      if (stream.loss.ok()) stream.loss = Diagnose(stream, failed);
      cause = stream.loss;
    }
  }
  Settle(slot, cause, (completion.flags & rings::kMaybeDelivered) != 0);
}

absl::Status Outbox::Diagnose(const Stream& stream, const rings::Completion& completion) const {
  using rings::Cause;
  const Cause cause = completion.cause;
  if (cause != Cause::kUnknownPeer && cause != Cause::kPeerClosed && cause != Cause::kTimedOut) {
    return ExplainCause(raw_, completion);
  }
  const Peer& peer = stream.peer;
  const std::string who =
      peer.name.empty() ? "the peer at " + ToString(peer.address) : "peer " + Quote(peer.name);
  if (peers_.HasRestarted(peer.name, stream.incarnation)) return PeerRestartedError(who);
  return cause == Cause::kTimedOut ? PeerTimedOutError(who, completion.detail)
                                   : PeerClosedError(who);
}

void Outbox::Abandon(const absl::Status& cause) {
  for (uint32_t slot = 0; slot < sends_.size(); ++slot) {
    if (sends_[slot].number != 0) Settle(slot, cause, /*maybe_delivered=*/true);
  }
}

void Outbox::Settle(uint32_t slot, const absl::Status& cause, bool maybe_delivered) {
  const Send send = std::exchange(sends_[slot], {});
  free_slots_.push_back(slot);
  pool_.Release(send.buffer);
  const auto stream = streams_.find(send.peer_id);
  stream->second.bytes -= send.length;
  if (--stream->second.outstanding == 0 && stream->second.loss.ok()) streams_.erase(stream);

  absl::Status outcome;
  if (cause.ok()) {
    ++totals_.succeeded;
    totals_.succeeded_bytes += send.length;
  } else {
    outcome = maybe_delivered ? MaybeDelivered(cause) : NotDelivered(cause);
    if (totals_.failed++ == 0 || send.number < totals_.first_failed) {
      totals_.first_failed = send.number;
    }
    if (maybe_delivered) ++totals_.maybe_delivered;
  }
  if (send.number == watched_number_) {
    watched_outcome_ = std::move(outcome);
  } else if (!outcome.ok()) {
    failures_.Add(send.number, std::move(outcome), maybe_delivered);
  }
}

std::optional<absl::Status> Outbox::Unwatch(uint64_t peer_id) {
  watched_number_ = 0;
  // The outcome tells the caller of the loss.
  if (watched_outcome_ && !watched_outcome_->ok() && Drained(peer_id)) {
    TakeLoss(peer_id).IgnoreError();
  }
  return std::exchange(watched_outcome_, std::nullopt);
}

absl::Status Outbox::TakeLoss(uint64_t peer_id) {
  const auto found = streams_.find(peer_id);
  if (found == streams_.end() || found->second.loss.ok()) return absl::OkStatus();
  absl::Status loss = found->second.loss;
  peers_.Forget(found->second.peer, peer_id);
  streams_.erase(found);
  return loss;
}

absl::Status Outbox::TakeFailures() {
  for (const auto& [peer_id, stream] : streams_) peers_.Forget(stream.peer, peer_id);
  streams_.clear();
  return std::exchange(failures_, {}).Summary();
}

bool Outbox::Drained(uint64_t peer_id) const {
  const auto found = streams_.find(peer_id);
  return found == streams_.end() || found->second.outstanding == 0;
}

std::vector<uint64_t> Outbox::Receivers() const {
  std::vector<uint64_t> incarnations;
  for (const auto& [peer_id, stream] : streams_) {
    if (stream.outstanding != 0) incarnations.push_back(stream.incarnation);
  }
  return incarnations;
}

}  // namespace rdmad::sdk
