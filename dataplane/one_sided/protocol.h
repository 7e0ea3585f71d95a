// What two agents tell each other; docs/protocol.md explains it. All of it travels as messages of
// the transport, whose tag is a part's number and whose immediate is a Signal.
#pragma once

#include <cstdint>

#include "common/rings/transfers.h"

namespace rdmad::one_sided {

// A transfer moves in parts, so that a target never holds much for a peer.
inline constexpr uint32_t kPartRanges = 256;
inline constexpr uint32_t kPartBytes = 4 << 20;
// How many an initiator has under way to one target.
inline constexpr uint32_t kPartWindow = 12;
// Part numbers are below this, and not 0.
inline constexpr uint64_t kPartLimit = uint64_t{1} << 62;

enum class Signal : uint8_t {
  // From the initiator.
  kRequest = 1,  // A Request and its ranges. It may come again.
  kDrop,         // It will send no data for a part that the target has pulled.
  kWriteData,
  // From the target.
  kPull,  // It is ready for the part's kWriteData.
  kReadData,
  kDone,   // Answers a request for no bytes.
  kAgain,  // It has dropped the part, for no fault of the request's.
  // The rest are refusals.
  kBadToken,
  kExpired,
  kRevoked,
  kOutOfRange,
  kAccessDenied,
  kWrongPeer,
};

// These two are sent as they lie in memory.
struct Request {
  rings::GrantKey grant;
  uint64_t end;  // As in rings::TransferDescriptor.
  uint64_t access;
};

struct RemoteRange {
  uint64_t offset;
  uint64_t length;
};

inline constexpr uint32_t kMaxRequestBytes = sizeof(Request) + kPartRanges * sizeof(RemoteRange);

// An agent is two more endpoints of the transport. So nothing of it waits for the application, or
// holds up its messages, and no request waits behind data.
enum class Lane : uint64_t { kControl = 0x6f6e652d63746c00, kData = 0x6f6e652d64617400 };

// From an endpoint's incarnation to that of its lane, and back.
constexpr uint64_t OnLane(uint64_t incarnation, Lane lane) {
  return incarnation ^ static_cast<uint64_t>(lane);
}

}  // namespace rdmad::one_sided
