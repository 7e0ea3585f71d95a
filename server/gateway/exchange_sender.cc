#include "server/gateway/exchange_sender.h"

#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/gateway/exchange_convert.h"

namespace rdmad::rpc {
namespace {

// What one peer may have without an outcome, when the call cannot wait for its window.
constexpr uint64_t kSendLimitBytes = (uint64_t{64} << 20) + rings::kMaxMessageBytes;
// Messages and lookups with no answer yet, so that a client which reads nothing cannot pile them
// up.
constexpr uint64_t kMostUnanswered = 1 << 18;

absl::Status TooManyError() {
  return absl::ResourceExhaustedError(
      absl::StrCat("the call has ", kMostUnanswered,
                   " messages or lookups with no answer, its limit; read its responses"));
}

}  // namespace

absl::StatusOr<bool> ExchangeSender::Add(const v1::Piece& piece, bool may_wait) {
  const bool first = piece.has_peer() || piece.has_size();
  if (first && draft_.buffer) {
    return absl::InvalidArgumentError(
        absl::StrCat("a piece has a peer or a size while message ", begun_, " still lacks ",
                     missing_bytes_, " bytes; send those first, in pieces that have only data"));
  }
  if (first || missing_bytes_ == 0) {
    RDMAD_ASSIGN_OR_RETURN(const bool begun, Begin(piece, may_wait));
    if (!begun) return false;
  }

  const std::string& data = piece.data();
  if (data.size() > missing_bytes_) {
    return absl::InvalidArgumentError(
        absl::StrCat("a piece has ", data.size(), " bytes, but message ", begun_, " lacks only ",
                     missing_bytes_, "; make the pieces add up to the size in the first one"));
  }
  if (draft_.buffer)
    std::memcpy(draft_.buffer.data() + (draft_.size - missing_bytes_), data.data(), data.size());
  missing_bytes_ -= data.size();
  if (draft_.buffer && missing_bytes_ == 0) {
    Outgoing& message = by_peer_.at(newest_key_).messages.back();
    message.failure = endpoint_.Commit(newest_peer_.view(), draft_, message.ticket);
  }
  return true;
}

absl::StatusOr<bool> ExchangeSender::Begin(const v1::Piece& piece, bool may_wait) {
  if (!piece.has_peer()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the first piece of message ", begun_ + 1,
        " has no peer; give one, or if the piece belongs to the message before, give that one's "
        "whole size in its first piece"));
  }
  if (begun_ - reported_ == kMostUnanswered) return TooManyError();
  const std::string& name = piece.peer().name();
  newest_key_ = name.empty() ? absl::StrCat("#", piece.peer().address().incarnation())
                             : name.substr(0, kMaxNameBytes + 1);
  PeerMessages& peer = by_peer_[newest_key_];
  if (peer.messages.size() == credit_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("message ", begun_ + 1, " exceeds its peer's send credit of ", credit_,
                     "; wait for an outcome before sending another"));
  }
  const uint64_t size = piece.has_size() ? piece.size() : piece.data().size();
  if (!v1::Piece::Kind_IsValid(piece.kind())) {
    return absl::InvalidArgumentError(absl::StrCat("message ", begun_ + 1, " has the unknown kind ",
                                                   piece.kind(),
                                                   "; leave it out, or give a call or a reply"));
  }
  draft_.envelope = rings::Envelope::OfPiece(piece.kind(), piece.tag());
  const core::Error error = Reserve(piece.peer(), size, peer.bytes, may_wait);
  if (error.status == RDMAD_TIMED_OUT || error.status == RDMAD_RING_FULL) return false;
  missing_bytes_ = size;
  peer.messages.push_back({.number = ++begun_, .size = error ? 0 : size, .failure = error});
  peer.bytes += peer.messages.back().size;
  return true;
}

core::Error ExchangeSender::Reserve(const v1::Peer& peer, uint64_t size, uint64_t bytes_before,
                                    bool may_wait) {
  const absl::StatusOr<core::Peer> checked = FromProto(peer);
  if (!checked.ok()) return ToError(checked.status());
  newest_peer_ = *checked;
  core::Error error = endpoint_.Reserve(newest_peer_.view(), size, /*overdraw=*/false, draft_);
  if (error.status != RDMAD_RING_FULL || may_wait) return error;
  if (bytes_before + size <= kSendLimitBytes)
    return endpoint_.Reserve(newest_peer_.view(), size, /*overdraw=*/true, draft_);
  return {RDMAD_NO_RESOURCES,
          absl::StrCat("a message of ", size, " bytes, beside the ", bytes_before,
                       " that have no outcome yet, is above the limit of ", kSendLimitBytes,
                       " for one peer; send it again after those outcomes")};
}

absl::Status ExchangeSender::Find(const std::string& name) {
  RDMAD_RETURN_IF_ERROR(ValidateName("peer name", name));
  if (names_to_find_.size() == kMostUnanswered) return TooManyError();
  endpoint_.ForgetName(name);
  names_to_find_.push_back(name);
  return absl::OkStatus();
}

absl::Status ExchangeSender::Abandon(const v1::Peer& peer) {
  RDMAD_ASSIGN_OR_RETURN(const core::Peer checked, FromProto(peer));
  uint64_t count = 0;
  return ToStatus(endpoint_.Abandon(checked.view(), count));
}

void ExchangeSender::Report(ExchangeStream& stream) {
  for (auto peer = by_peer_.begin(); peer != by_peer_.end();) {
    ReportOutcomes(peer->second, stream);
    peer = peer->second.messages.empty() ? by_peer_.erase(peer) : std::next(peer);
  }
  std::erase_if(names_to_find_, [&](const std::string& name) {
    if (!stream.HasRoom()) return false;
    rdmad_peer peer{name.c_str()};
    const core::Error error = endpoint_.Resolve(peer.name, peer.address, core::Deadline(0));
    if (error.status == RDMAD_TIMED_OUT) return false;
    v1::ExchangeResponse response;
    *response.mutable_found()->mutable_peer() = ToProto(peer);
    *response.mutable_found()->mutable_status() = ToProto(ToStatus(error));
    response.mutable_found()->set_reason(error.status);
    stream.Write(std::move(response));
    return true;
  });
}

// The credit returns only here, so a client that reads nothing cannot pile up outcomes.
void ExchangeSender::ReportOutcomes(PeerMessages& peer, ExchangeStream& stream) {
  for (; !peer.messages.empty() && stream.HasRoom(); peer.messages.pop_front(), ++reported_) {
    const Outgoing& oldest = peer.messages.front();
    std::optional<core::Error> error;
    if (oldest.failure) error = oldest.failure;
    if (oldest.ticket != 0) error = endpoint_.TakeOutcome(oldest.ticket);
    if (!error) return;
    peer.bytes -= oldest.size;
    v1::ExchangeResponse response;
    v1::ExchangeResponse::Outcome& outcome = *response.mutable_outcome();
    outcome.set_number(oldest.number);
    *outcome.mutable_status() = ToProto(ToStatus(*error));
    outcome.set_maybe_delivered(error->maybe_delivered);
    outcome.set_reason(error->status);
    stream.Write(std::move(response));
  }
}

void ExchangeSender::EndInput() {
  if (!draft_.buffer) return;
  endpoint_.Discard(draft_);
  by_peer_.at(newest_key_).messages.pop_back();
}

}  // namespace rdmad::rpc
