#pragma once

#include <deque>
#include <memory>

#include "sdk/core/async/frame.h"
#include "sdk/core/async/io_vector.h"
#include "sdk/core/outbox.h"

namespace rdmad::core {

// Sends frames to one peer, and follows their outcomes. The first failure leaves a gap, so it loses
// the peer for good. Every call needs the endpoint's lock.
class FrameWriter {
 public:
  FrameWriter(Outbox& outbox, const rdmad_address& address)
      : outbox_(outbox), peer_{.address = address} {}

  const rdmad_peer& peer() const { return peer_; }
  bool direct() const { return outbox_.IsDirect(peer_.address.incarnation); }

  // The frame is followed by the first `bytes` of `body`. False if the peer's window is full, which
  // holds back only messages and offers.
  bool Write(const Frame& frame, const IoVector& body, size_t bytes);
  void Write(const Frame& frame) { Write(frame, {}, 0); }
  // Takes in outcomes.
  void Settle();

  // These count frames.
  uint64_t written() const { return written_; }
  uint64_t delivered() const { return delivered_; }
  bool idle() const { return unfinished_.empty(); }
  uint64_t unfinished_piece_bytes() const { return piece_bytes_; }

  // Null unless it has been lost.
  const std::shared_ptr<const Error>& loss() const { return loss_; }
  void Lose(const Error& reason) {
    if (loss_ == nullptr) loss_ = std::make_shared<Error>(reason);
  }

 private:
  struct Unfinished {
    uint64_t ticket;
    uint64_t piece_bytes;
  };

  Outbox& outbox_;
  const rdmad_peer peer_;
  std::deque<Unfinished> unfinished_;  // Oldest first.
  uint64_t written_ = 0;
  uint64_t delivered_ = 0;
  uint64_t piece_bytes_ = 0;
  std::shared_ptr<const Error> loss_;
};

}  // namespace rdmad::core
