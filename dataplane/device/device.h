// The slow calls on a device. They are safe from any number of threads at once and may block, so
// neither an engine nor the control thread makes them. Callers destroy an object before the objects
// that it was made from, and may do so on any thread.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/address/route.h"
#include "dataplane/device/burst.h"
#include "dataplane/device/counters.h"

namespace rdmad::device {

// Which kinds of queue pair a port is opened for. kAuto takes all that it has.
enum class LinkMode : uint8_t { kAuto, kUd, kRc };

// What an operator can set for all ports.
struct Options {
  LinkMode link = LinkMode::kAuto;
  // Unset: these follow the port's own settings.
  std::optional<uint8_t> traffic_class;
  std::optional<uint16_t> pkey;
  uint8_t service_level = 0;
  bool relaxed_ordering = false;  // PCIe writes to registered memory may overtake each other.
};

// What never changes while a device is open.
struct Info {
  std::string name;  // "mlx5_0", or "soft:127.0.0.2".
  uint32_t port = 1;
  std::string kind;       // "verbs" or "soft".
  std::string driver;     // "mlx5_core", "rxe", "udp".
  bool hardware = false;  // False for Soft-RoCE too.
  int numa_node = -1;
  uint32_t max_address_handles = 0;
  uint32_t max_queue_depth = 0;
  uint32_t max_completion_depth = 0;
  uint32_t max_sends_per_peer = 0;  // In flight, so that a dead peer cannot fill a queue pair.
  bool returns_receives = false;    // See QueuePair::ReclaimReceive.
  bool has_ud = true;               // And so address handles.
  bool has_rc = false;
  bool rc_over_tcp = false;  // Its RC reaches only others that say so too.
  // These two are EFA's ways. Every send must be signalled, and speaks for itself alone.
  bool unordered_sends = false;
  bool hides_senders = false;    // A receive has neither a GRH nor a LID.
  bool garbles_qpn_top = false;  // Only the low 16 bits of a receive's source QPN are right.
  uint32_t max_segments = 1;     // Of one request on RC; at most 256.

  bool can_answer_datagrams() const { return has_ud && !hides_senders; }
};

struct PortState {
  bool active = false;
  uint32_t mtu = 0;  // Payload bytes: 256 to 4096.
  uint16_t lid = 0;
  uint16_t pkey = kDefaultPkey;
  GidTable gids;
  uint32_t speed_mbps = 0;  // 0 if unknown.
  uint16_t pkey_index = 0;
  std::string mac;  // Only where the kernel, and not an address handle, finds the neighbours.

  friend bool operator==(const PortState&, const PortState&) = default;
};

class MemoryRegion {
 public:
  virtual ~MemoryRegion() = default;
  virtual uint32_t key() const noexcept = 0;
};

struct QueuePairOptions {
  uint32_t send_depth = 0;
  uint32_t receive_depth = 0;
  uint32_t qkey = kDefaultQkey;
  bool reliable = false;       // RC, in place of UD.
  uint32_t segments = 1;       // For RC, up to Info::max_segments.
  uint32_t wished_number = 0;  // A predecessor's. Only the soft device can grant it.
};

// The other end of an RC queue pair. A send waits for ever for a receive there, and fails after
// about a second of silence.
struct Connection {
  Route route;
  uint32_t qpn = 0;
  uint32_t mtu = 0;           // Both ends must give the same...
  uint32_t first_packet = 0;  // ...and here too. It has 24 bits.
  // These two are for a device that must find the other end and know it for the right one.
  uint64_t secret = 0;  // The same at both ends.
  bool other_end_has_connected = false;
  bool narrow = false;  // `mtu` is below our port's own.
};

class ProtectionDomain {
 public:
  virtual ~ProtectionDomain() = default;

  // For local access only: no remote key exists.
  virtual absl::StatusOr<std::unique_ptr<MemoryRegion>> Register(std::span<std::byte> memory) = 0;

  // On RoCE this can wait a second for the neighbour; UNAVAILABLE means that it did not answer.
  virtual absl::StatusOr<std::unique_ptr<AddressHandle>> CreateAddressHandle(
      const Route& route) = 0;

  // The caller makes sure that `completions` can hold the work of all its queue pairs.
  virtual absl::StatusOr<std::unique_ptr<QueuePair>> CreateQueuePair(
      CompletionQueue& completions, const QueuePairOptions& options) = 0;
};

// One port of one adapter. It is opened for a fixed set of engines, with one channel for each.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Info& info() const = 0;
  virtual Channel& channel(size_t engine) = 0;

  // Reads the port afresh. NOT_FOUND means that the device has been removed, or has broken.
  virtual absl::StatusOr<PortState> QueryPort() = 0;

  // After NOT_FOUND, from one thread. Suspend is false if the device needs none of this. Otherwise
  // sends are refused from then on, receives are swallowed and slow calls fail. Once every engine
  // has been between two calls, Release closes the device, so that its removal can finish.
  virtual bool Suspend() { return false; }
  virtual void Release() {}
  // Brings back channels, with new descriptors; domains; regions, under their old keys; and
  // completion queues, empty and unarmed. A UD queue pair comes back at its next Reset, with a new
  // number. Address handles and RC queue pairs never do.
  virtual absl::Status Reopen() { return absl::OkStatus(); }

  // For a successor, once its predecessor has stopped using the sockets that they share.
  virtual void TakeOver() {}
  // The addresses that have a new MAC since the last call; a handle may hold the old one. One
  // thread.
  virtual std::vector<Gid> TakeMovedNeighbours() { return {}; }

  // Readable when the port may have changed, until the next QueryPort; -1 if the device never says.
  // Some changes raise no event, so callers also query on a timer.
  virtual int event_descriptor() const { return -1; }

  virtual absl::StatusOr<std::unique_ptr<ProtectionDomain>> CreateProtectionDomain() = 0;

  // `cookie` is what the engine's channel reports for this queue. It starts unarmed.
  virtual absl::StatusOr<std::unique_ptr<CompletionQueue>> CreateCompletionQueue(
      size_t engine, uint32_t depth, uint64_t cookie) = 0;
};

// Where each engine's channel counts its drops. The counters outlive the device.
using EngineCounters = std::vector<Counters*>;

}  // namespace rdmad::device
