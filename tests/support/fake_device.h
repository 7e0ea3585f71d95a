// An RDMA device in memory that fails the way hardware does where Soft-RoCE forgives:
//
//  - Only signalled and failed sends complete. A send's slot, address handle and memory stay in use
//    until its completion, or a later one, has been polled.
//  - An oversize send, a bad key or bounds, a hop limit of 1 and a short receive buffer each fail
//    the request and halt the queue pair, which flushes everything else.
//  - A failed completion holds junk after `halted`. So do bytes 0-19 of an IPv4 GRH, and the whole
//    GRH after the next PostReceives.
//  - Completions stay in their queue after Reset() and after the queue pair is destroyed.
//  - A completion queue that overflows is broken for good.
//  - Address handles and pinned memory are limited, and RoCE refuses a route without a GRH, as does
//    an InfiniBand port that requires one.
//  - An RC send waits for a receive, and fails at once if the other end is gone or out of reach.
//
// Packets move inside PostSends, and undeliverable ones vanish. Every call is thread-safe.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dataplane/device/device.h"

namespace rdmad::testing {

namespace fake {
struct Fabric;
struct Port;
}  // namespace fake

// The GID of an IPv4 or IPv6 address. Aborts on anything else.
Gid MakeGid(const std::string& ip);

enum class Profile : uint8_t {
  kUdAndRc,
  kUd,
  // RC alone, with no address handles. A halted queue pair refuses work, and failures have its
  // codes.
  kMana,
  // UD alone. Every send must be signalled and frees only its own slot, they complete in reverse,
  // and a receive does not say who sent it.
  kEfa,
  // UD and RC. It masks the top byte of a source QPN with 0x18.
  kBnxt,
};

struct FakeOptions {
  std::string name = "fake0";
  uint32_t port = 1;
  LinkLayer link_layer = LinkLayer::kEthernet;
  // On Ethernet the table holds this as RoCE v1 at index 2 and v2 at index 3, on "fakenet0", in a
  // /24 or /64. On InfiniBand it is index 0.
  Gid gid = MakeGid("192.0.2.1");
  uint16_t lid = 1;  // InfiniBand only, where it alone decides which device gets a packet.
  uint32_t mtu = 1024;
  uint32_t max_address_handles = 1024;
  uint32_t max_queue_depth = 16384;
  uint32_t max_completion_depth = 65536;
  uint32_t max_sends_per_peer = 256;
  size_t memlock_bytes = std::numeric_limits<size_t>::max();
  bool returns_receives = false;
  Profile profile = Profile::kUd;
  uint32_t speed_mbps = 0;
  RouteDefaults defaults;
};

struct FakeCounts {
  // Alive now.
  size_t protection_domains = 0;
  size_t memory_regions = 0;
  size_t completion_queues = 0;
  size_t queue_pairs = 0;
  size_t reliable_pairs = 0;  // Among those.
  size_t address_handles = 0;
  size_t pinned_bytes = 0;
  size_t blocked_creations = 0;  // Calls that wait for a Neighbour::kBlocked.
  size_t held_sends = 0;
  size_t waiting_receives = 0;
  // Since the start.
  size_t address_handle_creations = 0;  // Calls, failed and blocked ones too.
  size_t doorbells = 0;                 // Calls of PostSends.
  size_t sends = 0;
  size_t signalled_sends = 0;
  size_t resets = 0;
  size_t reliable_bytes = 0;  // Sent.

  size_t live_objects() const {
    return protection_domains + memory_regions + completion_queues + queue_pairs + address_handles;
  }
};

struct FakePacket {
  Gid source;
  Gid destination;
  uint32_t source_qpn = 0;
  uint32_t qpn = 0;
  uint32_t qkey = kDefaultQkey;
  std::string payload;
  std::optional<uint32_t> immediate;
  uint16_t source_lid = 0;
  uint8_t service_level = 0;
  bool global = true;  // False: the completion has no GRH.
  bool marked = false;
};

enum class FakeCall : uint8_t {
  kCreateProtectionDomain,
  kCreateCompletionQueue,
  kCreateQueuePair,
  kCreateAddressHandle,
  kRegister,
  kConnect,
  kReset,
  kQueryPort,
};

// What creating an address handle for a GID, or connecting to it, does.
enum class Neighbour : uint8_t {
  kReachable,
  kBlocked,      // Waits until the GID is given another state.
  kUnreachable,  // Fails with UNAVAILABLE.
};

// Joins fake devices. It and they may be destroyed in any order.
class FakeFabric {
 public:
  FakeFabric();

  // One line for each breach of the device interface on any of its devices: an address handle or
  // region destroyed while posted work names it, a parent destroyed before its child, objects of
  // different domains mixed, an unsignalled last send, an overfull queue or burst, a post outside
  // Start() and Stop(). A test should expect none.
  std::vector<std::string> violations() const;
  void SkipToQpn(uint32_t qpn);

 private:
  friend class FakeDevice;
  std::shared_ptr<fake::Fabric> state_;
};

// The calls that take a QPN abort if no such queue pair exists.
class FakeDevice final : public device::Device {
 public:
  explicit FakeDevice(FakeFabric& fabric, const FakeOptions& options = {}, size_t engines = 1);
  ~FakeDevice() override;

  const device::Info& info() const override;
  device::Channel& channel(size_t engine) override;
  absl::StatusOr<device::PortState> QueryPort() override;
  bool Suspend() override;
  void Release() override;
  absl::Status Reopen() override;
  std::vector<Gid> TakeMovedNeighbours() override;
  int event_descriptor() const override;
  absl::StatusOr<std::unique_ptr<device::ProtectionDomain>> CreateProtectionDomain() override;
  absl::StatusOr<std::unique_ptr<device::CompletionQueue>> CreateCompletionQueue(
      size_t engine, uint32_t depth, uint64_t cookie) override;

  FakeCounts counts() const;
  std::vector<Route> routes() const;  // Of the live address handles and RC queue pairs.

  // Held sends are accepted, but their memory is not read and they do not complete.
  void HoldSends(uint32_t from_bytes = 0);
  void ReleaseSends();

  // Flushes all posted work, and whatever is posted before the next Reset().
  void HaltQueuePair(uint32_t qpn);
  void HaltReliablePairs();
  // The queue pair takes `accepted` more sends, then halts and refuses all work until Reset().
  void RefuseSendsAfter(uint32_t qpn, size_t accepted);
  // As after an overrun.
  void BreakCompletionQueue(uint32_t qpn);
  // Adds `completion` as it stands to the queue pair's completion queue.
  void InjectCompletion(uint32_t qpn, const device::Completion& completion);
  // Delivers `packet` whatever its destination GID, as a flooding switch does.
  void InjectPacket(const FakePacket& packet);

  // Larger packets to or from the port vanish, though it stays active. With 0, all do.
  void SetWireMtu(uint32_t bytes);
  // Its packets arrive with a congestion mark.
  void MarkPackets();
  void SetNeighbour(const Gid& gid, Neighbour state);
  // Raises a port event. A port that is not active neither sends nor receives.
  void SetPort(const device::PortState& state);
  // Raises a port event; QueryPort then gives NOT_FOUND.
  void Remove();
  void Restore();
  // As Remove and Restore at once: it works again when it has been reopened.
  void Break();
  // Address handles that were made for it stop working. If `announced`, the others hear of it.
  void ChangeMac(bool announced);
  // Makes the next such call fail with `status`.
  void FailNext(FakeCall call, absl::Status status);

 private:
  std::shared_ptr<fake::Port> port_;
};

}  // namespace rdmad::testing
