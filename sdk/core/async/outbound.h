#pragma once

#include <deque>
#include <unordered_map>

#include "sdk/core/async/frame_writer.h"
#include "sdk/core/async/operations.h"

namespace rdmad::core {

// The sends to one peer. A small message goes at once, under that peer's credit. Any other is
// offered, and goes in pieces once the peer has matched it. Every call needs the endpoint's lock.
class Outbound {
 public:
  Outbound(FrameWriter& writer, Completions& completions)
      : writer_(writer), completions_(completions) {}

  // False if there is no room for it yet.
  bool Post(const SendOperation& send);
  // Each is false if the frame breaks the rules.
  bool OnRequest(const Frame& request);
  bool OnAcknowledgement(const Frame& acknowledgement);
  bool OnCredit(const Frame& credit);

  // Completes what has been delivered, and writes some pieces. False if nothing has changed.
  bool Advance();
  bool needs_advance() const { return !undelivered_.empty() || !requested_.empty(); }
  // Whether Advance would write pieces now.
  bool can_write() const;
  // Whether it waits for a word from the peer.
  bool waiting() const { return !offered_.empty() || !unacknowledged_.empty() || out_of_credit_; }

  // Once the writer has lost the peer.
  void FailAll();

 private:
  // What is left of a send once its bytes have been written.
  struct Written {
    Label label;
    bool quiet;
    uint64_t last_frame;
  };
  struct Requested {
    SendOperation send;
    uint32_t number;
    uint64_t bytes_left;
  };

  void OnWritten(const SendOperation& send, uint32_t number);
  void Succeed(const Label& label, bool quiet) {
    if (!quiet) completions_.push_back({label});
  }
  bool CompleteDelivered();
  // Gives its size.
  uint64_t WritePiece();

  FrameWriter& writer_;
  Completions& completions_;
  uint32_t last_number_ = 0;
  uint64_t charged_ = 0;  // Of the credit.
  bool out_of_credit_ = false;

  // A send passes through these in turn. The first two are only for offers, and it skips one of
  // the last two.
  std::unordered_map<uint32_t, SendOperation> offered_;  // By number.
  std::deque<Requested> requested_;
  std::deque<Written> undelivered_;
  std::unordered_map<uint32_t, Written> unacknowledged_;
};

}  // namespace rdmad::core
