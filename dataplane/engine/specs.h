// What the control plane gives an engine, and what it hears back. An engine drops a shared_ptr when
// it has finished with the object, so deleters must not block.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/address/address.h"
#include "common/os/spin_wait.h"
#include "common/rings/layout.h"
#include "dataplane/device/burst.h"
#include "dataplane/engine/rc_specs.h"
#include "dataplane/transport/types.h"

namespace rdmad::engine {

struct PortSpec {
  device::Channel* channel = nullptr;
  uint32_t mtu = 0;
  uint32_t max_sends_per_peer = 0;
  std::vector<Gid> gids;         // A datagram for any other GID is dropped.
  bool unordered_sends = false;  // As in device::Info.
  bool hides_senders = false;
  bool rc_over_tcp = false;
  bool garbles_qpn_top = false;
  bool hardware = false;
  bool usable = true;
  std::string mac;  // As in device::PortState.

  bool Has(const Gid& gid) const { return std::find(gids.begin(), gids.end(), gid) != gids.end(); }
};

// A region as the RC links of one port know it.
struct RcKey {
  uint32_t key = 0;
  std::shared_ptr<void> registration;  // Null until it is registered there.
  bool asked = false;
};

struct RegionSpec {
  uint64_t handle = 0;
  uint64_t domain = 0;
  std::span<std::byte> memory;
  uint32_t key = 0;
  std::shared_ptr<void> owner;  // Keeps the memory mapped and registered.
  std::vector<RcKey> rc_keys;   // By port.
  uintptr_t former_base = 0;    // Where the predecessor had it mapped.
};

struct CompletionQueueSpec {
  uint64_t handle = 0;  // Also the device queue's cookie.
  size_t port = 0;
  std::shared_ptr<std::byte> ring;
  rings::CompletionShape shape;
  int wake_socket = -1;  // Open until the queue is removed.
  std::shared_ptr<device::CompletionQueue> device;
  bool inherited = false;  // The predecessor still serves it; see Loop::Carry.
};

struct QueuePairSpec {
  uint64_t handle = 0;
  uint64_t domain = 0;
  uint64_t completion_queue = 0;
  uint64_t vector = 0;  // The id of its PeerTable.
  std::shared_ptr<std::byte> rings;
  rings::QueuePairShape shape;
  Address address;
  std::shared_ptr<device::QueuePair> device;  // For datagrams.
  uint64_t message_port = 0;                  // For messages.
  bool confirms = false;
  transport::Owner owner = transport::kAdmins;
  transport::GroupTags group;                          // That of its vector.
  std::shared_ptr<std::atomic<int64_t>> spare_grants;  // Of its owner's quota; null for no limit.
  bool inherited = false;                              // As in CompletionQueueSpec.
};

// One for each of a link's paths.
using LinkHandles = std::vector<std::shared_ptr<const device::AddressHandle>>;

// Called on an engine's thread, never for each message.
class MessagePortEvents {
 public:
  virtual ~MessagePortEvents() = default;
  // Answer with Loop::SetLink.
  virtual void LinkWanted(uint64_t port, transport::LinkId link, const Address& peer) = 0;
  // Its address handles may be out of date; it takes Loop::SetLink again.
  virtual void LinkSilent(uint64_t /*port*/, transport::LinkId /*link*/) {}
  // As in transport::Network.
  virtual void LinkFailedOver(uint64_t /*port*/, transport::LinkId /*link*/) {}
  virtual void LinkNarrow(uint64_t /*port*/, transport::LinkId /*link*/, uint32_t /*mtu*/) {}
  virtual void LinkClosed(uint64_t port, transport::LinkId link) = 0;
  // Reset the device's queue pair, then call Loop::FinishReset.
  virtual void PortHalted(uint64_t port) = 0;
};

struct MessagePortSpec {
  // Buffers a power of two apart would compete for a few sets of the processor's cache.
  static size_t Stride(uint32_t mtu) { return mtu + 64; }
  // A buffer for each request, and a spare.
  size_t bytes(uint32_t mtu) const { return (send_depth + receive_depth + 1) * Stride(mtu); }

  uint64_t handle = 0;  // Also the device queue's cookie.
  size_t port = 0;
  MessagePortEvents* events = nullptr;
  RcEvents* rc_events = nullptr;  // Null if the port has no RC.
  uint32_t send_depth = 0;        // Both are powers of two.
  uint32_t receive_depth = 0;
  transport::Secrets* secrets = nullptr;  // Likewise.
  Address address;
  // The rest is unset if the port has no UD.
  std::span<std::byte> memory;  // It lives as long as `queue`.
  uint32_t key = 0;
  std::shared_ptr<device::CompletionQueue> completions;
  std::shared_ptr<device::QueuePair> queue;
};

struct PeerSpec {
  uint64_t id = 0;
  Address address;
  uint16_t port = 0;  // Ours, for messages to it.
  bool reachable = true;
  bool moved = false;  // The id is known already, with other addresses.
  std::string name;
  std::vector<transport::Host> hosts;  // As in transport::Client::HostsOf.
  bool hidden = false;                 // It can be sent to, but is never named as a sender.
};

// How to reach a peer.
struct PeerRoute {
  enum class Kind : uint8_t { kNone, kDevice, kLocal, kUnreachable };
  Kind kind = Kind::kNone;  // kNone: ask again at the next send.
  std::shared_ptr<const device::AddressHandle> address_handle;  // kDevice.
  uint64_t local_queue = 0;                                     // kLocal.
  size_t local_engine = 0;                                      // kLocal.
  os::Clock::time_point retry_at;  // kUnreachable: until then, sends fail at once.
};

// Our number for each of a predecessor's ports that we can use, by its own.
using PortMap = std::map<uint16_t, uint16_t>;

// Messages or datagrams that succeeded.
struct Traffic {
  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
};

// What a queue pair has carried, and the requests that are posted and not yet complete.
struct Load {
  Traffic traffic;
  uint32_t sends = 0;
  uint32_t receives = 0;
};

// Called on an engine's thread, at most once for each change of state and never for each message.
class Events {
 public:
  virtual ~Events() = default;
  // Answer with PeerTable::SetRoute or Remove.
  virtual void RouteWanted(size_t engine, uint64_t vector, uint64_t peer) = 0;
  // Messages to it time out or find no path. It needs no answer, and comes seldom for one peer.
  virtual void PeerFailed(uint64_t /*vector*/, uint64_t /*peer*/, transport::Result) {}
  // A message to it has failed; remove it.
  virtual void ExpiredPeerLost(uint64_t vector, uint64_t peer) = 0;
  // It comes once. Answer with Loop::SetRcKey, or else the region's messages are copied.
  virtual void RcKeyWanted(uint64_t /*region*/, size_t /*port*/) {}
  // Reset the device's queue pair, then call Loop::FinishReset.
  virtual void QueueHalted(uint64_t queue) = 0;
  // The queue pair does no more work; remove it.
  virtual void QueueFailed(uint64_t queue, rings::Failure failure) = 0;
};

// A client of the rings that runs on the engine's own thread, once a turn.
enum class Activity : uint8_t { kIdle, kWaiting /* The engine must not sleep. */, kWorked };
using InlineClient = std::function<Activity()>;

}  // namespace rdmad::engine
