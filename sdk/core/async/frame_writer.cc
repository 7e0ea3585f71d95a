#include "sdk/core/async/frame_writer.h"

namespace rdmad::core {

bool FrameWriter::Write(const Frame& frame, const IoVector& body, size_t bytes) {
  Settle();
  if (loss_ != nullptr && frame.kind != FrameKind::kReset) [[unlikely]] {
    ++written_;
    return true;
  }
  struct Parts {
    const Frame& frame;
    const IoVector& body;
  } parts{frame, body};
  // It runs again if a direct ring turns out to have closed.
  const auto gather = [](void* context, void* buffer, size_t size) {
    const Parts& from = *static_cast<Parts*>(context);
    std::memcpy(buffer, &from.frame, sizeof(Frame));
    IoVector(from.body).CopyTo(static_cast<std::byte*>(buffer) + sizeof(Frame),
                               size - sizeof(Frame));
  };
  const Payload payload{.size = sizeof frame + bytes, .fill = gather, .context = &parts};
  if (loss_ == nullptr && idle() && outbox_.TryDeliver(peer_, payload, {}, nullptr)) {
    delivered_ = ++written_;
    return true;
  }

  const bool overdraw = frame.kind != FrameKind::kMessage && frame.kind != FrameKind::kOffer;
  Draft draft;
  const Error error = outbox_.Reserve(peer_, payload.size, /*waits=*/false, overdraw, draft);
  if (error.status == RDMAD_RING_FULL) return false;
  ++written_;
  if (error) {
    Lose(error);
    return true;
  }
  payload.WriteTo(draft.buffer.data());
  unfinished_.push_back({outbox_.Commit(peer_, draft, /*watched=*/true),
                         frame.kind == FrameKind::kPiece ? bytes : 0});
  piece_bytes_ += unfinished_.back().piece_bytes;
  return true;
}

void FrameWriter::Settle() {
  for (; !unfinished_.empty(); unfinished_.pop_front()) {
    const std::optional<Error> outcome = outbox_.outcomes().Claim(unfinished_.front().ticket);
    if (!outcome) return;
    if (*outcome) Lose(*outcome);
    if (loss_ == nullptr) ++delivered_;
    piece_bytes_ -= unfinished_.front().piece_bytes;
  }
}

}  // namespace rdmad::core
