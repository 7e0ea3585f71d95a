#pragma once

#include <deque>
#include <memory>

#include "sdk/core/async/frame_writer.h"
#include "sdk/core/async/operations.h"

namespace rdmad::core {

// Held by all that still write to the buffer of a receive with `least_room`. The last one frees it.
using BufferShare = std::shared_ptr<void>;

// What a peek tells of a message or an offer.
Completion Describe(const Label& label, const Frame& frame, uint64_t sender);

// The messages from one peer: its credit, and moving matched ones into the application's memory.
// Every call needs the endpoint's lock.
class Inbound {
 public:
  Inbound(FrameWriter& writer, Completions& completions)
      : writer_(writer), completions_(completions) {}

  // For a message or an offer that has just come. False if it breaks the rules.
  bool Admit(const Frame& frame, const Arrival& arrival);
  // For one that has been admitted and matched. With no `memory`, it is discarded.
  void Deliver(const Frame& frame, const Arrival& arrival, const Label& label,
               const IoVector* memory, BufferShare share = nullptr);
  // False if it breaks the rules.
  bool OnPiece(const Frame& piece, const Arrival& arrival);

  // Whether it waits for pieces.
  bool waiting() const { return !fetches_.empty(); }
  bool has_unmatched() const { return charged_ != owed_; }
  // Once the writer has lost the peer.
  void FailAll();

 private:
  struct Fetch {
    uint32_t number;
    uint64_t bytes_left;
    IoVector memory;
    Completion completion;
    BufferShare share;
  };

  void Acknowledge(const Frame& frame);
  void Complete(Completion&& completion, const BufferShare& share);

  FrameWriter& writer_;
  Completions& completions_;
  uint64_t charged_ = 0;       // Of the peer's credit.
  uint64_t owed_ = 0;          // The part of that which has been matched.
  std::deque<Fetch> fetches_;  // In the order of their requests.
};

}  // namespace rdmad::core
