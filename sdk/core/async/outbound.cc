#include "sdk/core/async/outbound.h"

namespace rdmad::core {
namespace {

// On a direct ring, the receiver copies one piece out while we copy the next in. Through the
// engines, each piece costs a grant, so they are larger.
constexpr uint64_t kDirectPieceBytes = (32 << 10) - sizeof(Frame);
constexpr uint64_t kEnginePieceBytes = (1 << 20) - sizeof(Frame);
constexpr uint64_t kMostUnfinishedPieceBytes = 16 << 20;
constexpr uint64_t kBytesPerAdvance = 512 << 10;  // They are copied under the lock.

uint8_t FlagIf(bool condition, uint8_t flag) { return condition ? flag : 0; }

}  // namespace

bool Outbound::Post(const SendOperation& send) {
  const size_t size = send.memory.size();
  // Offers take little credit, so a receiver that has fallen behind can still see many more sends.
  const bool small = size <= kMostInjectBytes || (size <= kMostEagerBytes && !writer_.direct());
  const bool eager = send.inject || (small && charged_ < kCreditBytes / 2);
  const Frame frame{.kind = eager ? FrameKind::kMessage : FrameKind::kOffer,
                    .flags = static_cast<uint8_t>(
                        FlagIf(send.tag.has_value(), Frame::kHasTag) |
                        FlagIf(send.data.has_value(), Frame::kHasData) |
                        FlagIf(eager && send.acknowledged, Frame::kWantsAcknowledgement)),
                    .number = ++last_number_,
                    .size = size,
                    .tag = send.tag.value_or(0),
                    .data = send.data.value_or(0)};
  out_of_credit_ = charged_ + frame.Charge() > kCreditBytes;
  // The numbers wrap, and an offer can wait for any time.
  if (out_of_credit_ || (!eager && offered_.contains(frame.number)) ||
      !writer_.Write(frame, send.memory, eager ? size : 0)) {
    return false;
  }
  charged_ += frame.Charge();
  if (eager) {
    OnWritten(send, frame.number);
  } else {
    offered_.emplace(frame.number, send);
  }
  return true;
}

void Outbound::OnWritten(const SendOperation& send, uint32_t number) {
  if (send.acknowledged) {
    unacknowledged_.emplace(number, Written{send.label, send.quiet});
  } else if (writer_.delivered() == writer_.written()) {
    Succeed(send.label, send.quiet);
  } else {
    undelivered_.push_back({send.label, send.quiet, writer_.written()});
  }
}

bool Outbound::OnRequest(const Frame& request) {
  const auto offer = offered_.find(request.number);
  if (offer == offered_.end() || request.size > offer->second.memory.size()) return false;
  if (request.size == 0) {
    Succeed(offer->second.label, offer->second.quiet);
  } else {
    requested_.push_back({offer->second, request.number, request.size});
  }
  offered_.erase(offer);
  return true;
}

bool Outbound::OnAcknowledgement(const Frame& acknowledgement) {
  const auto send = unacknowledged_.extract(acknowledgement.number);
  if (send) Succeed(send.mapped().label, send.mapped().quiet);
  return static_cast<bool>(send);
}

bool Outbound::OnCredit(const Frame& credit) {
  if (credit.size > charged_) return false;
  charged_ -= credit.size;
  out_of_credit_ = false;
  return true;
}

bool Outbound::Advance() {
  uint64_t bytes = 0;
  while (bytes < kBytesPerAdvance && can_write()) bytes += WritePiece();
  return CompleteDelivered() || bytes != 0;
}

bool Outbound::can_write() const {
  return !requested_.empty() && writer_.loss() == nullptr &&
         writer_.unfinished_piece_bytes() < kMostUnfinishedPieceBytes;
}

uint64_t Outbound::WritePiece() {
  auto& [send, number, bytes_left] = requested_.front();
  const uint64_t bytes =
      std::min(bytes_left, writer_.direct() ? kDirectPieceBytes : kEnginePieceBytes);
  bytes_left -= bytes;
  writer_.Write(
      {.kind = FrameKind::kPiece,
       .flags = FlagIf(bytes_left == 0 && send.acknowledged, Frame::kWantsAcknowledgement),
       .number = number,
       .size = bytes},
      send.memory, bytes);
  send.memory.Skip(bytes);
  if (bytes_left == 0) {
    OnWritten(send, number);
    requested_.pop_front();
  }
  return bytes;
}

bool Outbound::CompleteDelivered() {
  const size_t before = undelivered_.size();
  while (!undelivered_.empty() && undelivered_.front().last_frame <= writer_.delivered()) {
    Succeed(undelivered_.front().label, undelivered_.front().quiet);
    undelivered_.pop_front();
  }
  return undelivered_.size() != before;
}

void Outbound::FailAll() {
  CompleteDelivered();
  const auto fail = [&](const Label& label) {
    completions_.push_back(Completion::Failed(label, writer_.loss()));
  };
  for (const Written& send : std::exchange(undelivered_, {})) fail(send.label);
  for (const auto& [number, send] : std::exchange(unacknowledged_, {})) fail(send.label);
  for (const Requested& each : std::exchange(requested_, {})) fail(each.send.label);
  for (const auto& [number, send] : std::exchange(offered_, {})) fail(send.label);
  out_of_credit_ = false;
}

}  // namespace rdmad::core
