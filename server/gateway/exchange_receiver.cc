#include "server/gateway/exchange_receiver.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/gateway/exchange_convert.h"

namespace rdmad::rpc {

absl::Status ExchangeReceiver::Confirm(uint32_t messages) {
  if (messages > unconfirmed_) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot confirm ", messages, " messages, with ", unconfirmed_,
                     " received and not yet confirmed; confirm each once, after its last piece"));
  }
  unconfirmed_ -= messages;
  // There is no need to wait: the engine takes it before any later stop or close.
  static_cast<void>(endpoint_.Confirm(messages, core::Deadline(0)));
  return absl::OkStatus();
}

void ExchangeReceiver::Stop() {
  if (!std::exchange(stopped_, true)) endpoint_.StopReceiving();
  EndInput();
}

void ExchangeReceiver::Deliver(ExchangeStream& stream) {
  constexpr size_t kMaxPieceBytes = 1 << 20;
  if (ended_) credit_ = 0;
  // Claims come first, or a flow of small messages could take every credit.
  endpoint_.LimitClaims(credit_);
  while (stream.HasRoom() && (mid_message() || credit_ != 0)) {
    v1::ExchangeResponse response;
    v1::Piece& piece = *response.mutable_piece();
    if (!mid_message()) {
      rdmad_message next{};
      if (endpoint_.Receive(next, SIZE_MAX, core::Deadline(0))) return;
      endpoint_.LimitClaims(--credit_);
      message_ = next;
      written_bytes_ = 0;
      *piece.mutable_peer() = ToProto(next.peer);
      piece.set_size(next.size);
      const rings::Envelope envelope = core::EnvelopeOf(next);
      piece.set_tag(envelope.tag);
      piece.set_kind(static_cast<v1::Piece::Kind>(envelope.piece_kind()));
    }
    const size_t bytes = std::min(message_->size - written_bytes_, kMaxPieceBytes);
    piece.set_data(static_cast<const char*>(message_->data) + written_bytes_, bytes);
    written_bytes_ += bytes;
    if (written_bytes_ == message_->size) {
      ++unconfirmed_;
      static_cast<void>(endpoint_.Release(std::exchange(message_, std::nullopt)->token));
    }
    stream.Write(std::move(response));
  }
}

}  // namespace rdmad::rpc
