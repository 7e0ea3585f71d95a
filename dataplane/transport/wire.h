// The packets between two transports; docs/protocol.md explains them. Each struct is sent as it
// lies in memory: little-endian, with no padding.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

#include "common/base/names.h"
#include "dataplane/transport/types.h"

namespace rdmad::transport::wire {

static_assert(std::endian::native == std::endian::little);

inline constexpr uint8_t kVersion = 4;

struct Header {
  static constexpr uint8_t kAckNow = 1;
  static constexpr uint8_t kHasRc = 2;         // Its sender has RC.
  static constexpr uint8_t kMoved = 4;         // Answer to this packet's source from now on.
  static constexpr uint8_t kHasRcOverTcp = 8;  // Its sender has a soft device's RC.

  uint8_t version = kVersion;
  uint8_t flags = 0;
  uint8_t path = 0;
  uint8_t qpn_top = 0;  // The network fills it in, for adapters that misreport a source QPN.
  uint32_t link = 0;    // The sender's name for its link; acknowledgements give it back.
  uint32_t number = 0;  // Only for a packet that has Messages or a Chunk. Never sent twice.
};

// Each frame starts with one of these bytes.
enum class Type : uint8_t {
  kAck = 1,
  kOpen,
  kStatus,
  kProbe,
  kReset,
  kClose,
  kMessages,
  kChunk,
  kSignal,
  kEcho,
  kEchoReply
};

inline constexpr uint32_t kAckSpan = 256;

struct Ack {
  static constexpr Type kType = Type::kAck;
  uint32_t link;
  uint32_t largest;
  uint32_t queue_share;  // How many packets of this link may wait in the receiver's queue.
  uint32_t marks;        // How many have come with a congestion mark since the last Ack.
  std::array<uint64_t, kAckSpan / 64> bits;  // Bit n % 256 is packet n, up to `largest`.
};

// In the frames below, `sender` and `receiver` are the two ends' tickets for one stream.
// The source's name follows an Open, and then a 64-bit proof of all that.
struct Open {
  static constexpr Type kType = Type::kOpen;
  uint64_t sender;
  uint64_t source;  // Incarnations.
  uint64_t destination;
  uint64_t origin;  // Random, and the same for all of one transport's...
  uint64_t serial;  // ...while this rises with each, also with one that is sent again.
  GroupTags group;
  uint32_t first;  // Sequence number.
  uint32_t mtu;
  // If not zero, the source has gone and never read so many of the destination's messages. The
  // stream then carries nothing else.
  uint32_t unread;
  uint32_t name_bytes;
};

inline constexpr int kGenerationBits = 20;
inline constexpr uint32_t kInvalidGeneration = (1U << kGenerationBits) - 1;
inline constexpr uint32_t kNoGrant = kInvalidGeneration;
inline constexpr uint32_t kWindowChunks = 1024;

// How many large messages a stream may have offered, and how many windows may be granted. They
// keep 400 Gbit/s busy for a round trip of 5 us with the smallest such messages.
inline constexpr uint32_t kMaxOffers = 12;
inline constexpr uint32_t kMaxGrants = 6;

// Lets one window of a large message come.
struct Grant {
  uint32_t name = kNoGrant;  // A flow slot above a generation.
  uint32_t sequence = 0;
  uint32_t offset = 0;
  uint32_t bytes = 0;
  RcTarget rc_target;  // With queue pairs, receives wait for it on that RC link. Otherwise it comes
                       // in chunks.

  bool over_rc() const { return rc_target.queue_pairs != 0; }
  friend bool operator==(const Grant&, const Grant&) = default;
};

// The receiver's whole state, so that the latest makes up for any that were lost. Its grants
// follow, oldest first.
struct Status {
  static constexpr Type kType = Type::kStatus;
  static constexpr uint8_t kBlocked = 1;  // Send nothing.
  static constexpr uint8_t kWaiting = 2;  // The delay is the receiver's, so do not time out.
  static constexpr uint8_t kRefused = 4;  // Send a skip in place of message `received`.
  static constexpr uint8_t kClosed = 8;   // The counts are final.

  uint64_t sender;
  uint64_t receiver;
  uint32_t serial;
  uint32_t received;   // Messages before this are in buffers...
  uint32_t confirmed;  // ...and those before this have succeeded.
  uint32_t limit;      // Those before this will probably find a buffer...
  uint32_t credit;     // ...if those that come in parts take no more than so many pages.
  uint32_t round;      // When it changes, all from `received` on must be sent again.
  uint32_t refused_bytes;
  uint16_t mtu;
  uint8_t flags;
  uint8_t grants;
};

// A place in a stream: a byte of a message. Sequence numbers wrap.
struct Position {
  uint32_t sequence = 0;
  uint32_t offset = 0;

  friend bool operator<(const Position& a, const Position& b) {
    return a.sequence != b.sequence ? static_cast<int32_t>(a.sequence - b.sequence) < 0
                                    : a.offset < b.offset;
  }
};

// Asks for a Status.
struct Probe {
  static constexpr Type kType = Type::kProbe;
  uint64_t receiver;
  uint64_t sender;
  Position written;  // The sender's application has written everything before this.
};

// Answers an Open for an unknown endpoint, with `receiver` 0, or a Probe for an unknown stream.
struct Reset {
  static constexpr Type kType = Type::kReset;
  uint64_t sender;
  uint64_t receiver;
};

struct Close {
  static constexpr Type kType = Type::kClose;
  uint64_t receiver;
};

// Tries a path, and leaves every stream where it is. Padding follows, up to the end of the packet.
struct Echo {
  static constexpr Type kType = Type::kEcho;
  uint64_t token;        // The asking link's name, below 32 random bits.
  uint64_t destination;  // If not zero, only the host of that incarnation answers.
};

struct EchoReply {
  static constexpr Type kType = Type::kEchoReply;
  uint64_t token;
  uint64_t bytes;  // Of the Echo's whole packet.
};

// So many records follow: a kind byte, the message's 32-bit length, and the immediate and the
// 64-bit tag if the kind says so. An inline record then has the whole message. A part has a 16-bit
// offset, a 16-bit size and that many bytes. Only the first part of a frame can start, and only the
// last can end, in the middle of its message. An offer has the 32-bit count of its bytes that have
// been written so far. Only offers follow an offer.
struct Messages {
  static constexpr Type kType = Type::kMessages;
  uint64_t receiver;
  uint32_t first;
  uint32_t count;
};

enum class Kind : uint8_t { kInline, kOffer, kSkip, kPart };
inline constexpr uint8_t kKindHasImmediate = 0x80;
inline constexpr int kKindTagShift = 3;  // Message::tag_kind has two bits there.
inline constexpr uint8_t kKindTagBits = 3 << kKindTagShift;
inline constexpr int kKindReachShift = 5;  // An offer has its Reach in two bits there.
inline constexpr size_t kMaxInlineHeader = 17;
inline constexpr size_t kMaxPartHeader = kMaxInlineHeader + 4;

// Its bytes follow, up to the end of the packet.
struct Chunk {
  static constexpr Type kType = Type::kChunk;
  uint64_t receiver;
  uint32_t grant;
  uint32_t index;
};

template <typename Frame>
inline constexpr size_t kFrameBytes = 1 + sizeof(Frame);

constexpr uint32_t ChunkBytes(uint32_t mtu) { return mtu - 32; }
constexpr uint32_t MaxInlineBytes(uint32_t mtu) {
  return mtu - sizeof(Header) - kFrameBytes<Messages> - kMaxInlineHeader;
}
constexpr uint32_t ChunksIn(uint32_t bytes, uint32_t mtu) {
  return (bytes + ChunkBytes(mtu) - 1) / ChunkBytes(mtu);
}
constexpr uint32_t PagesIn(uint32_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes; }
inline constexpr size_t kMaxOpenBytes = kFrameBytes<Open> + kMaxNameBytes + sizeof(uint64_t);
inline constexpr size_t kMaxStatusBytes = kFrameBytes<Status> + kMaxGrants * sizeof(Grant);
static_assert(sizeof(Header) + kMaxOpenBytes <= kMinMtu);
static_assert(sizeof(Header) + kMaxStatusBytes <= kMinMtu);
static_assert(sizeof(Header) + kFrameBytes<Chunk> <= 32);
static_assert(sizeof(Header) + sizeof(Type) + kMaxSignalBytes <= kMinMtu);

// The caller checks for room.
class Writer {
 public:
  explicit Writer(std::byte* packet) : packet_(packet) {}

  size_t size() const { return size_; }
  std::span<const std::byte> Since(size_t start) const { return {packet_ + start, size_ - start}; }
  void Truncate(size_t size) { size_ = size; }

  void Bytes(const void* bytes, size_t count) {
    if (count != 0) std::memcpy(packet_ + size_, bytes, count);
    size_ += count;
  }
  template <typename Value>
  void Put(const Value& value) {
    static_assert(std::has_unique_object_representations_v<Value>);
    Bytes(&value, sizeof value);
  }
  template <typename Value>
  void Patch(size_t offset, const Value& value) {
    std::memcpy(packet_ + offset, &value, sizeof value);
  }
  template <typename Frame>
  void PutFrame(const Frame& frame) {
    Put(Frame::kType);
    Put(frame);
  }

 private:
  std::byte* packet_;
  size_t size_ = 0;
};

struct Record {
  Kind kind = Kind::kInline;
  bool has_immediate = false;
  Reach reach = Reach::kNowhere;
  uint8_t tag_kind = 0;
  uint32_t length = 0;  // Of the message.
  uint32_t immediate = 0;
  uint32_t offset = 0;  // In the message, of the `bytes` at `data`.
  uint32_t bytes = 0;
  const std::byte* data = nullptr;
  uint32_t written = 0;  // Of an offer. No more may be granted.
  uint64_t tag = 0;
};

// A Messages frame that makes sense.
struct Records {
  Position start;
  Position end;
  std::span<const std::byte> bytes;
};

// Each call gives false if the packet is too short or makes no sense.
class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : rest_(bytes) {}

  std::span<const std::byte> rest() const { return rest_; }

  template <typename Value>
  bool Get(Value& value) {
    if (rest_.size() < sizeof value) return false;
    std::memcpy(&value, rest_.data(), sizeof value);
    rest_ = rest_.subspan(sizeof value);
    return true;
  }

  bool GetName(size_t bytes, std::string_view& name) {
    if (bytes > std::min(rest_.size(), kMaxNameBytes)) return false;
    name = {reinterpret_cast<const char*>(rest_.data()), bytes};
    rest_ = rest_.subspan(bytes);
    return name.empty() || IsValidName(name);
  }

  // Left to itself, the compiler makes two calls of it for each small message.
  [[gnu::always_inline]] bool GetRecord(Record& record) {
    uint8_t kind = 0;
    if (!Get(kind) || !Get(record.length)) return false;
    record.kind = static_cast<Kind>(kind & ((1 << kKindTagShift) - 1));
    record.reach = static_cast<Reach>((kind & ~kKindHasImmediate) >> kKindReachShift);
    record.has_immediate = (kind & kKindHasImmediate) != 0;
    record.immediate = record.offset = 0;
    record.bytes = record.length;
    record.tag_kind = (kind & kKindTagBits) >> kKindTagShift;
    record.tag = 0;
    if (kind != 0) {
      if (record.has_immediate && !Get(record.immediate)) return false;
      if (record.tag_kind != 0 && !Get(record.tag)) return false;
      if ((kind & ~(kKindHasImmediate | kKindTagBits)) != 0 && !GetRestOfHeader(record))
        return false;
    }
    if (record.bytes > rest_.size()) return false;
    record.data = rest_.data();
    rest_ = rest_.subspan(record.bytes);
    return true;
  }

  bool GetRecords(const Messages& frame, Records& records) {
    const std::span<const std::byte> before = rest_;
    records.start = records.end = {frame.first};
    bool offered = false;
    for (uint32_t i = 0; i < frame.count; ++i) {
      Record record;
      if (!GetRecord(record) || (offered && record.kind != Kind::kOffer)) return false;
      if (record.kind == Kind::kInline) [[likely]]
        continue;
      offered = record.kind == Kind::kOffer;
      const uint32_t end = record.offset + record.bytes;
      const bool unfinished = record.kind == Kind::kPart && end != record.length;
      if ((record.offset != 0 && i != 0) || (unfinished && i + 1 != frame.count)) return false;
      if (i == 0) records.start.offset = record.offset;
      if (unfinished) records.end = {frame.first - 1, end};
    }
    records.end.sequence += frame.count;
    records.bytes = before.first(before.size() - rest_.size());
    return frame.count != 0;
  }

 private:
  // For a record that is not inline.
  bool GetRestOfHeader(Record& record) {
    record.bytes = 0;
    if (record.kind == Kind::kOffer) {
      return Get(record.written) && record.written <= record.length &&
             record.reach <= Reach::kAllPorts && record.length != 0 &&
             record.length <= kMaxMessageBytes;
    }
    if (record.reach != Reach::kNowhere) return false;
    std::array<uint16_t, 2> range{};
    if (record.kind != Kind::kPart || !Get(range)) return record.kind == Kind::kSkip;
    record.offset = range[0];
    record.bytes = range[1];
    return record.bytes != 0 && record.offset + record.bytes <= record.length &&
           record.length <= kMaxEagerBytes;
  }

  std::span<const std::byte> rest_;
};

}  // namespace rdmad::transport::wire
