// What travels through the rings. docs/rings.md describes the protocol around them.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "common/rings/envelope.h"
#include "common/rings/transfers.h"

namespace rdmad::rings {

// Rises with every change to the layout or meaning of shared memory or of attach.h.
inline constexpr uint32_t kVersion = 3;

enum class Opcode : uint8_t {
  kSend = 1,
  kReceive = 2,
  // On the send ring of an endpoint opened with `confirm_receives`: the oldest `length` received
  // messages have been dealt with, and their senders may hear of success. It completes like a send.
  kConfirm = 3,

  // The rest are for managed message queue pairs. Those before kUnread go on the send ring.
  kCancel = 4,         // Fails the outstanding sends to the incarnation in `peer`.
  kStopReceiving = 5,  // No message is delivered after its completion.
  // As kSend, for a message above 64 KiB whose bytes are not there yet. It completes as a kSend.
  kSendUnwritten = 6,
  // The latest such message to the incarnation in `peer` now has its first `length` bytes.
  kWritten = 7,
  // The last claim ends early if it can, with kAnnouncement. Its message is then the next to claim.
  kUnclaim = 8,
  // Grants `tag` bytes to the incarnation in `peer`, or with 0 to anybody. `immediate` is the
  // access, and `length` its life in milliseconds, or 0 for no end. The completion has the key.
  kShare = 9,
  kRevoke = 10,    // The grant whose generation is `tag`. It completes once nothing touches it.
  kTransfer = 11,  // Its memory is a TransferDescriptor.
  kCancelTransfer = 12,  // The one to the incarnation in `peer` whose user data is `tag`.
  // A completion that nothing asked for: the incarnation in `peer` has gone, and never read
  // `length` of the messages that were delivered to it.
  kUnread = 13,
  // These two come unasked as well, for the direct ring in `user_data`.
  kDirectOffered = 14,  // To its receiver.
  kDirectEnded = 15,    // To either end. For the sender, also as kUnread, if `length` is not 0.
};

// A successful send without kSignalled gives no completion; a later one frees its slot.
inline constexpr uint8_t kSignalled = 1;
inline constexpr uint8_t kHasImmediate = 2;

// Flags of a receive entry, for messages only.
// A message that does not fit is not refused. The buffer completes empty, with kAnnouncement.
inline constexpr uint8_t kAnnounce = 1;
// For the oldest announced message alone. Each announcement takes one; a short one refuses it.
inline constexpr uint8_t kClaim = 2;

// Flags of a completion, beside kHasImmediate, for messages only.
inline constexpr uint8_t kAnnouncement = 4;    // A message of `length` bytes waits for a kClaim.
inline constexpr uint8_t kMaybeDelivered = 8;  // Without it, a failed message was not delivered.
inline constexpr uint8_t kStranger = 16;  // The sender has no peer id; `peer` is its incarnation.
// On a managed queue pair: the sender differs from the last one, and its PeerRecord has been
// written.
inline constexpr uint8_t kNewSender = 32;
// On a managed queue pair: the message is in the receive area, from page `detail`.
inline constexpr uint8_t kInArea = 64;
// On a managed queue pair: the message has an envelope.
inline constexpr uint8_t kHasEnvelope = 128;

inline constexpr uint32_t kMaxMessageBytes = 1U << 30;
// How many sends a managed queue pair may have outstanding, beyond one for each peer.
inline constexpr uint32_t kMaxManagedSends = 1U << 16;

// The bytes of large messages that a receiver takes in while its application reads nothing.
inline constexpr uint64_t kReceiveBudgetBytes = 64 << 20;

// Names no peer. A datagram from a sender that is not in the address vector carries it.
inline constexpr uint64_t kNoPeer = 0;

struct alignas(64) SendEntry {
  uint64_t user_data = 0;  // Comes back in the completion.
  uint64_t region = 0;     // A memory region's handle.
  uint64_t offset = 0;
  uint64_t peer = kNoPeer;
  uint32_t length = 0;
  uint32_t immediate = 0;
  Opcode opcode = Opcode::kSend;
  uint8_t flags = kSignalled;
  TagKind tag_kind = TagKind::kNone;  // These two count only on a managed queue pair.
  uint64_t tag = 0;
};

struct alignas(32) ReceiveEntry {
  uint64_t user_data = 0;
  uint64_t region = 0;
  uint64_t offset = 0;
  uint32_t length = 0;  // For datagrams, at least the queue pair's MTU.
  uint8_t flags = 0;
};

// Why a request failed, where the verbs status alone does not say.
enum class Cause : uint8_t {
  kNone = 0,
  kDevice = 1,          // `detail` is the device's own code.
  kFlushed = 2,         // The queue was reset or has failed.
  kUnknownPeer = 3,     // The peer id is stale, or was never in the vector.
  kUnreachable = 4,     // The vector's entry says why.
  kTooLong = 5,         // `detail` is the MTU towards that peer, or kMaxMessageBytes.
  kUnknownRegion = 6,   // Stale, or of another protection domain.
  kOutOfBounds = 7,     // Offset and length reach outside the region.
  kBufferTooSmall = 8,  // `detail` is the MTU.
  kWrongService = 9,    // One of the two endpoints is for messages, and the other for datagrams.
  kRefused = 10,        // The receiver's buffer was too small; `detail` is its size.
  kPeerClosed = 11,     // The other endpoint has closed, or its daemon does not know it.
  kTimedOut = 12,       // Nothing moved for `detail` milliseconds.
  kOverloaded = 13,     // The engine has reached its limit of peers.
  kCancelled = 14,
  kDaemonPaused = 15,  // Our own daemon did not run for `detail` milliseconds.
  // The rest are for grants and transfers.
  kBadToken = 16,
  kExpired = 17,
  kRevoked = 18,
  kOutsideGrant = 19,
  kAccessDenied = 20,  // The grant is only for reading, or only for writing.
  kNotOurGrant = 21,   // It is for one other peer.
  kTooManyGrants = 22,
};

struct alignas(64) Completion {
  // These take the place of the source's address, which a managed queue pair has no use for.
  void set_envelope(const Envelope& envelope) {
    std::memcpy(source_gid.data(), &envelope.tag, sizeof envelope.tag);
    service_level = static_cast<uint8_t>(envelope.kind);
  }
  Envelope envelope() const {
    Envelope envelope;
    if ((flags & kHasEnvelope) == 0) return envelope;
    std::memcpy(&envelope.tag, source_gid.data(), sizeof envelope.tag);
    envelope.kind = static_cast<TagKind>(service_level);
    return envelope;
  }
  void set_grant(const GrantKey& key) {
    source_gid = std::bit_cast<decltype(source_gid)>(std::array{key.generation, key.secret});
    peer = key.expires_at;
  }
  GrantKey grant() const {
    const auto [generation, secret] = std::bit_cast<std::array<uint64_t, 2>>(source_gid);
    return {generation, secret, peer};
  }

  uint64_t user_data = 0;
  uint64_t peer = kNoPeer;
  std::array<uint8_t, 16> source_gid{};  // The source fields are for successful receives.
  uint32_t source_qpn = 0;
  uint32_t length = 0;
  uint32_t immediate = 0;
  uint32_t detail = 0;
  uint32_t queue = 0;    // The queue pair's id.
  uint32_t retired = 0;  // Every slot of that work ring before this index is free again.
  uint16_t source_lid = 0;
  uint8_t service_level = 0;
  Opcode opcode = Opcode::kSend;
  uint8_t status = 0;  // An ibv_wc_status; 0 is success.
  Cause cause = Cause::kNone;
  uint8_t flags = 0;
  uint8_t owner = 0;  // The lap, modulo 8. Written last.
};

static_assert(sizeof(SendEntry) == 64 && sizeof(ReceiveEntry) == 32 && sizeof(Completion) == 64);

// Why a queue has stopped for good.
enum class Failure : uint32_t {
  kNone = 0,
  kBadDoorbell = 1,
  kBadEntry = 2,
  kBadCompletionDoorbell = 3,
  kDevice = 4,
  kDeleted = 5,
  kBadOwnerBits = 6,  // Found by the client itself.
  kUnanswered = 7,
  // These two are decided by the control plane.
  kNameTaken = 8,
  kNotAllowed = 9,
};

// The cause and the remedy.
const char* Describe(Failure failure);

}  // namespace rdmad::rings
