// What two AsyncEndpoints say to each other. Each frame is one message, and so they keep their
// order. docs/protocol.md has the rules.
#pragma once

#include <cstring>
#include <span>

#include "sdk/core/passed_over.h"

namespace rdmad::core {

enum class FrameKind : uint8_t {
  kInvalid,
  kMessage,          // A whole message follows.
  kOffer,            // Stands for a message of `size` bytes, which is still in its sender's memory.
  kRequest,          // Asks for the first `size` bytes of an offer.
  kPiece,            // The next bytes of the oldest request follow.
  kAcknowledgement,  // Answers a frame with kWantsAcknowledgement.
  kCredit,           // Gives back `size` bytes of credit.
  kProbe,            // Its failure shows that the peer has gone.
  kReset,            // Answers a peer that we have given up.
};

// It comes from another process, and is not trusted.
struct Frame {
  static constexpr uint16_t kVersion = 0xf101;
  static constexpr uint8_t kHasTag = 1;
  static constexpr uint8_t kHasData = 2;
  static constexpr uint8_t kWantsAcknowledgement = 4;

  static Frame Of(const Arrival& arrival) {
    Frame frame;
    if (arrival.size >= sizeof frame) std::memcpy(&frame, arrival.data, sizeof frame);
    return frame.version == kVersion ? frame : Frame();
  }
  static std::span<const std::byte> BodyOf(const Arrival& arrival) {
    return std::span(arrival.data, arrival.size).subspan(sizeof(Frame));
  }

  // What a message or an offer takes of its sender's credit, until it has been matched.
  uint64_t Charge() const {
    return PassedOver::kBookkeepingBytes + (kind == FrameKind::kMessage ? size : 0);
  }

  uint16_t version = kVersion;
  FrameKind kind = FrameKind::kInvalid;
  uint8_t flags = 0;
  uint32_t number = 0;  // Of the send that it belongs to.
  uint64_t size = 0;
  uint64_t tag = 0;
  uint64_t data = 0;
};

// With its frame, such a message is an eager one of the transport too.
inline constexpr size_t kMostInjectBytes = rings::kMaxAreaMessageBytes - sizeof(Frame);
// Through the engines, an offer's round trip takes longer than a further copy of so much.
inline constexpr size_t kMostEagerBytes = 256 << 10;
// The most that one sender can leave unmatched with a receiver.
inline constexpr uint64_t kCreditBytes = 32 << 20;

}  // namespace rdmad::core
