#include "server/rpc/exchange_receiver.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace rdmad::rpc {
namespace {

constexpr uint32_t kMaxPieceBytes = 1 << 20;
// Large messages that are arriving or not yet written. One alone may be above it.
constexpr uint64_t kReceiveWindowBytes = uint64_t{64} << 20;

absl::Status RingFault(const char* what, const rings::Completion& completion) {
  return absl::AbortedError(absl::StrCat(what, " failed with ibv_wc_status ", completion.status,
                                         " and cause ", static_cast<int>(completion.cause),
                                         "; see the daemon's log, and call Exchange again"));
}

}  // namespace

ExchangeReceiver::ExchangeReceiver(ExchangeEndpoint& endpoint, ExchangePeers& peers)
    : endpoint_(endpoint), peers_(peers), next_claim_(endpoint.max_receives()) {
  for (uint32_t slot = 0; slot < endpoint_.max_receives(); ++slot) {
    slots_.push_back(endpoint_.TakeSlot());
    PostSlot(slot);
  }
}

bool ExchangeReceiver::holds_messages() const {
  return unconfirmed_ != 0 || !received_.empty() || !announced_.empty() || !claims_.empty();
}

void ExchangeReceiver::PostSlot(uint32_t slot) {
  endpoint_.Post(rings::ReceiveEntry{slot, slots_[slot]->region, slots_[slot]->offset,
                                     ExchangeEndpoint::kSlotBytes, rings::kAnnounce});
}

absl::Status ExchangeReceiver::Confirm(uint32_t messages) {
  if (messages > unconfirmed_) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot confirm ", messages, " messages, with ", unconfirmed_,
                     " received and not yet confirmed; confirm each once, after its last piece"));
  }
  unconfirmed_ -= messages;
  confirms_to_post_ += messages;
  PostConfirm();
  return absl::OkStatus();
}

void ExchangeReceiver::PostConfirm() {
  if (confirm_posted_ || confirms_to_post_ == 0) return;
  confirm_posted_ = true;
  endpoint_.Post(rings::SendEntry{.length = std::exchange(confirms_to_post_, 0),
                                  .opcode = rings::Opcode::kConfirm});
}

absl::Status ExchangeReceiver::OnCompletion(const rings::Completion& completion) {
  const bool failed = completion.status != 0;
  if (completion.opcode == rings::Opcode::kConfirm) {
    confirm_posted_ = false;
    if (failed) return RingFault("a confirm", completion);
    PostConfirm();
    return absl::OkStatus();
  }

  Incoming message;
  if (auto claim = claims_.extract(completion.user_data)) {
    message = std::move(claim.mapped());
    if (failed) {  // Its sender has gone, or has been told.
      Release(message);
      return absl::OkStatus();
    }
  } else if (failed) {
    return RingFault("a receive", completion);
  } else {
    const auto slot = static_cast<uint32_t>(completion.user_data);
    message = {slot, slots_[slot], completion.length};
  }
  if ((completion.flags & rings::kAnnouncement) != 0) {
    announced_.push_back(std::move(message));
  } else {
    message.sender = peers_.SenderOf(completion);
    received_.push_back(std::move(message));
  }
  return absl::OkStatus();
}

void ExchangeReceiver::Claim() {
  while (!announced_.empty() && credit_ > claims_.size()) {
    const uint32_t size = announced_.front().size;
    if (large_messages_ == ExchangeEndpoint::kMaxClaims) return;
    if (large_messages_ != 0 && large_bytes_ + size > kReceiveWindowBytes) return;
    Release(announced_.front());
    announced_.pop_front();

    const absl::StatusOr<ExchangeEndpoint::HeldBuffer> buffer = endpoint_.MakeRegion(size);
    if (!buffer.ok()) {
      spdlog::warn("refusing a message of {} bytes: {}", size, buffer.status().ToString());
    }
    // A claim with no room refuses the message, and so tells its sender.
    const Incoming claim{.buffer = buffer.value_or(slots_.front()), .size = buffer.ok() ? size : 0};
    ++large_messages_;
    large_bytes_ += claim.size;
    endpoint_.Post(rings::ReceiveEntry{next_claim_, claim.buffer->region, claim.buffer->offset,
                                       claim.size, rings::kClaim});
    claims_[next_claim_++] = claim;
  }
}

void ExchangeReceiver::Release(const Incoming& message) {
  if (message.slot) return PostSlot(*message.slot);
  --large_messages_;
  large_bytes_ -= message.size;
}

void ExchangeReceiver::Deliver(ExchangeStream& stream) {
  // Claims come first, or a flow of small messages could take every credit.
  for (Claim(); !received_.empty() && (mid_message() || credit_ != 0) && stream.HasRoom();
       Claim()) {
    Incoming& message = received_.front();
    v1::ExchangeResponse response;
    v1::Piece& piece = *response.mutable_piece();
    if (!mid_message()) {
      --credit_;
      *piece.mutable_peer() = std::move(message.sender);
      piece.set_size(message.size);
    }
    const uint32_t bytes = std::min(message.size - written_bytes_, kMaxPieceBytes);
    piece.set_data(message.buffer->data + written_bytes_, bytes);
    written_bytes_ += bytes;
    if (written_bytes_ == message.size) {
      written_bytes_ = 0;
      ++unconfirmed_;
      Release(message);
      received_.pop_front();
    }
    stream.Write(std::move(response));
  }
}

}  // namespace rdmad::rpc
