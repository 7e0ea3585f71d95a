// The messages of attach.sock, a SOCK_SEQPACKET socket. Each request gets one reply. The connection
// is the session: when either side closes it or dies, the session ends.
#pragma once

#include <array>
#include <cstdint>

#include "common/rings/entries.h"

namespace rdmad::rings {

enum class AttachKind : uint32_t {
  kHello = 1,            // Comes first. The reply's text is the session's token.
  kMemoryRegion = 2,     // Descriptors: the memory.
  kCompletionQueue = 3,  // Descriptors: the ring, then the wake-up socket. Only once.
  kQueuePair = 4,        // Descriptors: the rings. Only once.
};

struct AttachRequest {
  uint32_t version = kVersion;  // Stays first in every version.
  AttachKind kind = AttachKind::kHello;
  uint64_t handle = 0;
};

struct AttachReply {
  int32_t code = 0;              // A gRPC status code. This and `text` stay first in every version.
  std::array<char, 508> text{};  // Ends with a NUL. On failure, the message.
  uint64_t bytes = 0;            // How much to map.
  uint32_t queue_id = 0;
  uint32_t depth = 0;  // Of the completion ring or the send ring.
  uint32_t receive_depth = 0;
  uint32_t reserved = 0;
};

// The gRPC metadata key that carries the token.
inline constexpr char kSessionMetadataKey[] = "rdmad-session";

}  // namespace rdmad::rings
