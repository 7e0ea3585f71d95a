#include "sdk/core/async/inbound.h"

namespace rdmad::core {

Completion Describe(const Label& label, const Frame& frame, uint64_t sender) {
  return {.label = label,
          .size = frame.size,
          .tag = frame.tag,
          .data = (frame.flags & Frame::kHasData) != 0 ? std::optional(frame.data) : std::nullopt,
          .sender = sender};
}

bool Inbound::Admit(const Frame& frame, const Arrival& arrival) {
  const size_t body = Frame::BodyOf(arrival).size();
  if (body != (frame.kind == FrameKind::kMessage ? frame.size : 0) || body > kMostEagerBytes ||
      charged_ + frame.Charge() > kCreditBytes) {
    return false;
  }
  charged_ += frame.Charge();
  Acknowledge(frame);
  return true;
}

void Inbound::Deliver(const Frame& frame, const Arrival& arrival, const Label& label,
                      const IoVector* memory, BufferShare share) {
  Completion completion = Describe(label, frame, writer_.peer().address.incarnation);
  IoVector place = memory != nullptr ? *memory : IoVector();
  const uint64_t bytes = std::min<uint64_t>(frame.size, place.size());
  completion.place = place.front();
  if (memory != nullptr && bytes != frame.size) {
    completion.ending = Completion::Ending::kTruncated;
    completion.size = bytes;
    completion.cut_off = frame.size - bytes;
  }
  if (frame.kind == FrameKind::kMessage) {
    place.CopyFrom(Frame::BodyOf(arrival).data(), bytes);
  } else {
    writer_.Write({.kind = FrameKind::kRequest, .number = frame.number, .size = bytes});
  }
  if (frame.kind == FrameKind::kMessage || bytes == 0) {
    Complete(std::move(completion), share);
  } else {
    fetches_.push_back({frame.number, bytes, place, std::move(completion), std::move(share)});
  }

  owed_ += frame.Charge();
  if (owed_ < kCreditBytes / 8) return;
  charged_ -= owed_;
  writer_.Write({.kind = FrameKind::kCredit, .size = std::exchange(owed_, 0)});
}

bool Inbound::OnPiece(const Frame& piece, const Arrival& arrival) {
  const std::span<const std::byte> body = Frame::BodyOf(arrival);
  if (fetches_.empty()) return false;
  Fetch& fetch = fetches_.front();
  if (piece.number != fetch.number || body.size() > fetch.bytes_left) return false;
  fetch.memory.CopyFrom(body.data(), body.size());
  fetch.bytes_left -= body.size();
  if (fetch.bytes_left != 0) return true;
  Acknowledge(piece);
  Complete(std::move(fetch.completion), fetch.share);
  fetches_.pop_front();
  return true;
}

void Inbound::Acknowledge(const Frame& frame) {
  if ((frame.flags & Frame::kWantsAcknowledgement) != 0)
    writer_.Write({.kind = FrameKind::kAcknowledgement, .number = frame.number});
}

void Inbound::Complete(Completion&& completion, const BufferShare& share) {
  completion.frees_buffer = share.use_count() == 1;
  completions_.push_back(std::move(completion));
}

void Inbound::FailAll() {
  for (; !fetches_.empty(); fetches_.pop_front()) {
    Fetch& fetch = fetches_.front();
    fetch.completion.ending = Completion::Ending::kFailed;
    fetch.completion.failure = writer_.loss();
    fetch.completion.size -= fetch.bytes_left;
    Complete(std::move(fetch.completion), fetch.share);
  }
}

}  // namespace rdmad::core
