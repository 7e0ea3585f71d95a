// What a user of the transport gives it and gets back. docs/protocol.md has the contract.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <tuple>

#include "common/base/archive.h"
#include "dataplane/transport/scatter.h"

namespace rdmad::transport {

// Since any fixed moment. The transport has no clock of its own.
using Time = std::chrono::nanoseconds;
inline constexpr Time kNever = Time::max();

inline constexpr uint32_t kMaxMessageBytes = 1U << 30;
// A message up to this size is sent at once. A larger one waits for the receiver's grant.
inline constexpr uint32_t kMaxEagerBytes = 64 << 10;
// The unit of a receive area, and of the credit for it.
inline constexpr uint32_t kPageBytes = 4096;
inline constexpr uint32_t kMinMtu = 256;
// A link spreads its packets over this many flow labels.
inline constexpr uint8_t kPaths = 4;

// A queue pair of another transport, as seen from one of ours. Where there is a LID, the GID does
// not count.
struct Host {
  std::array<uint8_t, 16> gid{};
  uint32_t qpn = 0;
  uint16_t lid = 0;
  uint16_t port = 0;  // Ours.

  bool SameQueuePair(const Host& other) const {
    return qpn == other.qpn && lid == other.lid && (lid != 0 || gid == other.gid);
  }
  friend bool operator==(const Host& a, const Host& b) {
    return a.port == b.port && a.SameQueuePair(b);
  }
};

inline bool operator<(const Host& a, const Host& b) {
  if (a.port != b.port) return a.port < b.port;
  if (a.qpn != b.qpn || a.lid != b.lid) return std::tie(a.qpn, a.lid) < std::tie(b.qpn, b.lid);
  return a.lid == 0 && a.gid < b.gid;
}

// One start of one endpoint. The incarnation is random and not zero.
struct Remote {
  Host host;
  uint64_t incarnation = 0;
};

// Where a peer's stream was last found. Keeping one for each peer saves a search; any value is
// safe.
struct StreamHint {
  uint32_t slot = 0;
};

// The transport reads `data` until OnSent. It only passes on `quiet`, `user_data`, `region` and
// `peer`.
struct Message {
  const std::byte* data = nullptr;
  uint32_t length = 0;  // At most kMaxMessageBytes.
  uint32_t immediate = 0;
  bool has_immediate = false;
  bool quiet = false;
  uint8_t tag_kind = 0;  // Up to 3. Unless it is 0, it reaches the receiver with the tag.
  uint64_t user_data = 0;
  uint64_t region = 0;
  uint64_t peer = 0;
  uint64_t tag = 0;
  const Scatter* scatter = nullptr;  // In place of `data`. Such a message is always offered.
};

// The transport may write `data` until it comes back.
struct Buffer {
  std::byte* data = nullptr;
  uint32_t length = 0;
  // What to do with a message that does not fit: announce it, or else refuse it.
  bool announces = false;
  uint64_t user_data = 0;
  uint64_t region = 0;
  const Scatter* scatter = nullptr;  // In place of `data`, in a claim for an offer.
};

enum class Result : uint8_t {
  kOk,
  kRefused,      // The receiver's buffer, of `detail` bytes, was too small.
  kClosed,       // The other endpoint has closed, or its host does not know it.
  kTimedOut,     // Nothing moved for Config::timeout.
  kUnreachable,  // The network has no path to that host.
  kOverloaded,   // Config::max_streams or max_links has been reached.
  kCancelled,    // By Transport::Fail.
  kPaused,       // We were not polled for `detail` ms, and the receiver gave the stream up.
};

struct Verdict {
  Result result = Result::kOk;
  bool maybe_delivered = false;  // For a failure: false means certainly not.
  uint32_t detail = 0;
};

// A message in a buffer.
struct Delivery {
  const Buffer* buffer;
  uint32_t length;
  uint32_t immediate;
  bool has_immediate;
  uint8_t tag_kind;
  uint64_t tag;
  // If the bytes are not in the buffer: what Client::TakeRoom gave. Such a message comes alone.
  std::byte* room = nullptr;
};

// Why a buffer comes back with no message in it.
struct Arrival {
  const Remote* sender = nullptr;
  uint32_t length = 0;  // Of the message.
  uint32_t immediate = 0;
  bool has_immediate = false;
  uint64_t tag = 0;
  bool announcement = false;    // The message waits for Transport::Claim...
  Result result = Result::kOk;  // ...or else a claim has failed.
};

// One local endpoint. No call may call the transport.
class Client {
 public:
  virtual ~Client() = default;
  // Once for each message; for one incarnation, in the order of sending.
  virtual void OnSent(const Message& message, const Verdict& verdict) = 0;
  // Each buffer that has been used comes back through one of these, once. `name` is empty unless
  // the sender is a member of this endpoint's group.
  virtual void OnDelivered(const Remote& sender, std::string_view name,
                           std::span<const Delivery> deliveries) = 0;
  virtual void OnEmpty(const Buffer& buffer, const Arrival& arrival) = 0;
  // That endpoint has gone, and never read `count` of the messages that succeeded.
  virtual void OnUnread(uint64_t /*incarnation*/, uint32_t /*count*/) {}
  // For EndpointOptions::tracks_reads: how many delivered messages the application has read, modulo
  // 2^32. Untrusted.
  virtual uint32_t MessagesRead() const { return 0; }

  // For EndpointOptions::hears_sweeps: every twentieth of Config::timeout, while there is a link.
  virtual void OnSweep() {}

  // The pairs of ports that may reach that endpoint, best first. With fewer than two, a stream has
  // nowhere to fail over to.
  virtual std::span<const Host> HostsOf(uint64_t /*incarnation*/) { return {}; }

  // The receive area, for an eager message that would otherwise be announced. Null if it has no
  // room. The room comes back with its message, or else through ReturnRoom.
  virtual std::byte* TakeRoom(uint32_t /*bytes*/) { return nullptr; }
  virtual void ReturnRoom(std::byte* /*room*/, uint32_t /*bytes*/) {}
  // How many more pages TakeRoom can probably give.
  virtual uint32_t FreePages() { return 0; }

  // For Transport::Carry: each has the predecessor's pointers, and gets ours. False if its memory
  // is not here. `sender` is 0 for a buffer that no message has met.
  virtual bool Relocate(Message& /*message*/) { return false; }
  virtual bool Relocate(Buffer& /*buffer*/, uint64_t /*sender*/) { return false; }
  virtual void RelocateRoom(std::byte*& /*room*/) {}
};

// One hand-over of a transport, as either end sees it.
struct HandOver {
  void Carry(Host& host) const {
    archive(host);
    if (archive.loading()) host = rehome(host);
  }
  void Require(bool relocated) const {
    if (!relocated) archive.Fail("a request names memory that was being deleted; try again");
  }

  Archive& archive;
  Time now;
  // Gives our name for a host that the predecessor knew.
  std::function<Host(const Host&)> rehome;
};

// Names a user of the host. Each has a share of the tables and of every link.
using Owner = uint32_t;
// Has no limit of its own, and may use the reserve.
inline constexpr Owner kAdmins = 0;

// Hashes that stand for an endpoint's group; 0 for none. A sender's name means something to a
// receiver only if one of the two is equal.
struct GroupTags {
  uint64_t owned = 0;   // Of the group and the endpoint's owner.
  uint64_t shared = 0;  // Of the group alone, if a rule lets owners meet there.
};

struct EndpointOptions {
  bool confirms = false;      // A sender hears of success only after Transport::Confirm.
  bool tracks_reads = false;  // At its close, senders hear of their messages that are unread.
  Owner owner = kAdmins;
  bool hears_sweeps = false;
};

// What the transports of a cluster have, and their clients and all others lack.
class Secrets {
 public:
  virtual ~Secrets() = default;
  // Nobody can predict it.
  virtual uint64_t Random() = 0;
  // `attempt` counts earlier proofs that have had no answer.
  virtual uint64_t Prove(std::span<const std::byte> bytes, uint32_t attempt) = 0;
  virtual bool Verify(std::span<const std::byte> bytes, uint64_t proof) = 0;
};

// Never reused.
using LinkId = uint64_t;

// Unreliable datagrams. No call may call the transport.
class Network {
 public:
  virtual ~Network() = default;
  // Gives the MTU of our end, from kMinMtu to Config::mtu. Answer later with
  // Transport::SetLinkPaths.
  virtual uint32_t OpenLink(LinkId link, const Host& host) = 0;
  virtual void CloseLink(LinkId link) = 0;
  // Nothing has come back for a while, so its paths may be out of date.
  virtual void OnSilence(LinkId /*link*/) {}
  // Streams have begun to leave it for a link that answers.
  virtual void OnFailover(LinkId /*link*/) {}
  // Its path loses all packets above that size, so none is sent any more.
  virtual void OnNarrowPath(LinkId /*link*/, uint32_t /*mtu*/) {}
  // That many bytes for the next packet on `link`; empty if there is no room now. The transport
  // may ask again without sending.
  virtual std::span<std::byte> NextPacket(LinkId link) = 0;
  virtual void SendPacket(LinkId link, uint8_t path, size_t bytes) = 0;
};

// On which of a host's ports the device can reach a region.
enum class Reach : uint8_t { kNowhere, kOwnPort, kAllPorts };

// Some queue pairs of one RC link, under names that both its ends know.
struct RcTarget {
  uint64_t link = 0;
  uint64_t queue_pairs = 0;  // A bit for each.

  friend bool operator==(const RcTarget&, const RcTarget&) = default;
};

struct TransferId {
  uint64_t stream = 0;
  LinkId link = 0;
  uint32_t grant = 0;
  bool sending = false;

  // A stream may move to another link meanwhile.
  friend bool operator==(const TransferId& a, const TransferId& b) {
    return a.stream == b.stream && a.grant == b.grant && a.sending == b.sending;
  }
};

// One window of a large message, which the device moves from or to the client's own memory.
struct Transfer {
  // Calls `visit(data, length)` with each piece of so many bytes, from `start` in the window.
  template <typename Visit>
  void ForEach(uint32_t start, uint32_t length, Visit&& visit) const {
    if (scatter != nullptr) return scatter->ForEach(offset + start, length, visit);
    visit(data + offset + start, length);
  }

  TransferId id;
  uint64_t region = 0;
  std::byte* data = nullptr;  // These two are the whole message's.
  const Scatter* scatter = nullptr;
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

// Reliable connections beside the network. Each transfer that starts is ended by one call of
// Transport::EndTransfer, once no device can touch its memory. No call may call the transport.
class RcTransfers {
 public:
  enum class Start : uint8_t { kStarted, kBusy /* Until a transfer ends. */, kNoLink };

  virtual ~RcTransfers() = default;
  virtual bool Serves(const Host& host) const = 0;
  // A soft device's links reach only another's, and an adapter's only an adapter's.
  virtual bool OverTcp(const Host& /*host*/) const { return false; }
  virtual Reach ReachOf(const Host& host, uint64_t region) = 0;
  // Posts receives for the first bytes of `transfer`, and shortens it to those. One stream's
  // transfers may queue behind each other, so their sender must start them in the same order.
  virtual Start Receive(const Host& host, Reach senders, Transfer& transfer,
                        RcTarget& rc_target) = 0;
  // `rc_target` is untrusted. False if nothing was posted.
  virtual bool Send(const Host& host, const RcTarget& rc_target, const Transfer& transfer) = 0;
  virtual void Cancel(const TransferId& id) = 0;
  // What the other end gave to Transport::Signal. Untrusted.
  virtual void OnSignal(const Host& host, std::span<const std::byte> signal) = 0;
};

inline constexpr size_t kMaxSignalBytes = 240;

struct Config {
  uint32_t mtu = 4096;  // The largest of any link.
  // A sender gives up after this long without progress, and a receiver on a silent sender. Idle
  // state is forgotten after twice as long by a sender, and six times by a receiver.
  Time timeout = std::chrono::seconds(10);
  // These two allow for hosts whose kernel moves the packets.
  Time harmless_delay = std::chrono::microseconds(500);  // Beyond twice the least round trip.
  Time min_retry = std::chrono::milliseconds(1);         // No shorter silence is taken for a loss.
  uint32_t eager_bytes = kMaxEagerBytes;                 // At most that.
  uint32_t flow_slots = 64;          // Windows of large messages that can be arriving at once.
  uint32_t stash_slots = 4096;       // Packets that can wait for an earlier one.
  uint32_t receive_queue = 256;      // Packets that the device holds for us. Busy links share it.
  uint32_t min_rc_bytes = 64 << 10;  // Below it a copy costs less than a transfer over RC.
  // Of each of these, one owner gets a quarter, and the last eighth is for kAdmins.
  uint32_t max_streams = 1U << 19;
  uint32_t max_links = 1U << 16;
  // If not zero, sequence numbers, packet numbers and generations start this far before they wrap.
  uint32_t before_wrap = 0;

  void SuitHardware() {
    harmless_delay = std::chrono::microseconds(20);
    min_retry = std::chrono::microseconds(200);
  }
};

// docs/daemon.md says what each one means.
struct Statistics {
  uint64_t packets_sent = 0;
  uint64_t packets_received = 0;
  uint64_t packets_lost = 0;
  uint64_t retry_timeouts = 0;
  uint64_t drop_malformed = 0;
  uint64_t drop_wire_version = 0;
  uint64_t drop_unproven = 0;
  uint64_t drop_stale_stream = 0;
  uint64_t drop_stale_generation = 0;
  uint64_t drop_duplicate = 0;
  uint64_t drop_stash_full = 0;
  uint64_t stall_receiver_full = 0;
  uint64_t stall_flow_pool = 0;
  uint64_t flows_granted = 0;
  uint64_t flows_recovered = 0;
  uint64_t paths_avoided = 0;
  uint64_t paths_narrowed = 0;
  uint64_t failovers = 0;
  uint64_t congestion_marks = 0;
  uint64_t peer_timeouts = 0;
  uint64_t bytes_copied = 0;
  uint64_t messages_unread = 0;
};

// What a transport holds now.
struct Usage {
  size_t links = 0;
  size_t streams = 0;
  size_t flow_slots = 0;
  size_t stash_slots = 0;
};

}  // namespace rdmad::transport
