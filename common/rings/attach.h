// The messages of attach.sock, a SOCK_SEQPACKET socket. Each request gets one reply, and replies
// come in any order. The connection is the session: when either side closes it or dies, the session
// ends. So does a request that is malformed.
#pragma once

#include <array>
#include <cstdint>

#include "common/rings/entries.h"
#include "common/rings/peer_record.h"

namespace rdmad::rings {

// Each comment says what the request's `handle` names, and what the reply brings.
enum class AttachKind : uint32_t {
  kHello = 1,            // Comes first. The reply's text is the session's token.
  kMemoryRegion = 2,     // A region. Descriptors: the memory.
  kCompletionQueue = 3,  // A queue. Descriptors: the ring, then the wake-up socket.
  kQueuePair = 4,        // A queue pair. Descriptors: the rings.

  // The client core's requests.
  // An OpenRequest follows. An OpenReply and a serialized rdmad.v1.Endpoint follow the reply.
  // Descriptors: the memory, the work rings, the completion ring and the wake-up socket.
  kOpen = 5,
  kJoin = 6,   // An endpoint.
  kLeave = 7,  // An endpoint.
  kClose = 8,  // An endpoint.
  // A vector, and a PeerRecord follows. The reply has a peer id as its handle, and a PeerRecord.
  // With a name, this finds the member in the vector, unless that still has the record's
  // incarnation. With none, it inserts the address.
  kFindPeer = 9,
  kPeerProblem = 10,  // A vector; `argument` is a peer id. The text says why it is unreachable.
  kRemovePeer = 11,   // A vector; `argument` is a peer id.
  kAllocate = 12,     // A domain; `argument` is a size. The reply is as to kMemoryRegion.
  kFree = 13,         // A region.
  kAwaitPeer = 14,    // As kFindPeer with a name, but it asks the directory, and so may take long.

  // A queue pair, and `argument` is a peer's incarnation. The reply's handle is a new direct ring
  // to that peer. Descriptors: its memory, and a socket that wakes the peer.
  kOfferDirect = 15,
  kAcceptDirect = 16,  // A direct ring. The reply is as above, and the sender's PeerRecord follows.
  kEndDirect = 17,     // A direct ring. `argument` is 1 from its receiver, and 0 from its sender.

  kAdopt = 18,  // A domain, and a sealed memfd comes with it. The reply is as to kAllocate.
};

// More requests than these without a reply are malformed.
inline constexpr size_t kMaxAttachRequests = 64;
inline constexpr size_t kMaxAttachReplyBytes = 8192;

struct AttachRequest {
  uint32_t version = kVersion;  // Stays first in every version.
  AttachKind kind = AttachKind::kHello;
  uint64_t handle = 0;
  uint64_t id = 0;  // Comes back in the reply.
  uint64_t argument = 0;
};

struct AttachReply {
  int32_t code = 0;              // A gRPC status code. This and `text` stay first in every version.
  std::array<char, 508> text{};  // Ends with a NUL. On failure, the message.
  uint64_t bytes = 0;            // How much to map.
  uint32_t queue_id = 0;
  uint32_t depth = 0;  // Of the completion ring or the send ring.
  uint32_t receive_depth = 0;
  uint32_t reserved = 0;
  uint64_t id = 0;
  uint64_t handle = 0;  // Of what was made or found.
};

// The fields mean what they do in endpoints.proto, and a negative one is unset. A message endpoint
// joins at once, and a datagram endpoint with kJoin.
struct OpenRequest {
  FixedText<kMaxNameBytes> group;
  FixedText<kMaxNameBytes> name;
  FixedText<256> device;
  FixedText<1024> blob;
  uint64_t memory_size = 0;
  int64_t qkey = -1;
  int64_t completion_vector = -1;
  uint32_t send_depth = 0;
  uint32_t receive_depth = 0;
  uint32_t datagrams = 0;
  uint32_t confirm_receives = 0;

  // Of rdmad.v1.RouteOptions.
  int64_t service_level = -1;
  int64_t gid_index = -1;
  int32_t global = -1;
  uint32_t flow_label = 0;
  uint32_t traffic_class = 0;
  uint32_t hop_limit = 0;
  uint32_t path_bits = 0;
  uint32_t static_rate = 0;
};

// The reply's own fields have the endpoint's handle, its memory's size and its queue pair's shape.
struct OpenReply {
  uint64_t domain = 0;
  uint64_t region = 0;
  uint64_t vector = 0;
  uint32_t completion_queue_id = 0;
  uint32_t completion_depth = 0;
  PackedAddress address;
  uint64_t memory_quota = 0;  // In bytes, for all the regions of the client's user.
  uint64_t area_pages = 0;
  uint64_t queue_pair = 0;
};

static_assert(std::has_unique_object_representations_v<OpenRequest> &&
              std::has_unique_object_representations_v<OpenReply>);

// The gRPC metadata key that carries the token.
inline constexpr char kSessionMetadataKey[] = "rdmad-session";
// In the trailer of an UNAVAILABLE or CANCELLED that is the daemon's own, and no lost connection.
inline constexpr char kAnsweredMetadataKey[] = "rdmad-answered";

}  // namespace rdmad::rings
