// What the manager's callers give it and get back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/address/pairing.h"
#include "common/address/route.h"
#include "common/rings/layout.h"
#include "dataplane/device/device.h"
#include "dataplane/engine/specs.h"
#include "dataplane/engine/timesheet.h"
#include "server/resources/sessions.h"

namespace rdmad::resources {

enum class Kind : uint8_t {
  kProtectionDomain,
  kMemoryRegion,
  kCompletionQueue,
  kQueuePair,
  kAddressHandle,
  kAddressVector,
  kEndpoint,
};

// "protection domain".
std::string ToString(Kind kind);

// "mlx5_0:1", or "soft:127.0.0.1".
std::string PortName(const device::Info& device);

struct Caller {
  OwnerId owner = 0;
  bool admin = false;  // May see and delete others' objects, but not build on them.
};

// A handle, or else a name.
struct Ref {
  uint64_t handle = 0;
  std::string name;

  bool empty() const { return handle == 0 && name.empty(); }
};

struct Identity {
  uint64_t handle = 0;
  std::string name;
  OwnerId owner = 0;
  std::string owner_name;
};

struct DomainInfo : Identity {
  device::Info device;
  std::string rail;
};

struct RegionInfo : Identity {
  std::string domain;
  uint64_t size = 0;
};

struct CompletionQueueInfo : Identity {
  device::Info device;
  rings::CompletionShape shape;
  uint32_t committed = 0;
  size_t engine = 0;
};

struct QueuePairInfo : Identity {
  std::string domain;
  std::string completion_queue;
  std::string vector;
  rings::QueuePairShape shape;
  Address address;
  rings::Failure failure = rings::Failure::kNone;
};

struct AddressHandleInfo : Identity {
  std::string domain;
  Route route;
  Address destination;  // These two are as they were asked for.
  RouteOptions options;
};

struct VectorInfo : Identity {
  std::string domain;
  std::string group;
  uint64_t size = 0;
  RouteOptions options;
};

// One of the operator's objects that is to go.
struct Retirement {
  Kind kind = Kind::kProtectionDomain;
  uint64_t handle = 0;
  uint64_t successor = 0;  // If set, that object takes over its name.
};

struct EndpointInfo : Identity {
  std::string group;
  std::string member;  // Empty if it does not join.
  std::string blob;
  DomainInfo domain;
  RegionInfo region;
  CompletionQueueInfo completion_queue;
  QueuePairInfo queue_pair;
  VectorInfo vector;
  std::vector<PortAddress> ports;  // The queue pair's own first.
};

// Names, zeros and unset fields mean what they do in resources.proto.
struct CompletionQueueRequest {
  std::string name;
  std::string device;
  uint32_t depth = 0;
  std::optional<uint32_t> completion_vector;
};

struct QueuePairRequest {
  std::string name;
  Ref domain;
  Ref completion_queue;
  Ref vector;
  uint32_t send_depth = 0;
  uint32_t receive_depth = 0;
  uint32_t qkey = kDefaultQkey;
  bool messages = false;
  bool confirm_receives = false;
  bool managed = false;  // As in rings::QueuePairShape.
};

// The numbers are those of rdmad.v1.Entry.State.
enum class EntryState : uint8_t { kIdle = 1, kResolving, kReady, kLocal, kUnreachable };

struct EntryInfo {
  uint64_t id = 0;
  std::string name;
  Address address;
  bool followed = false;
  EntryState state = EntryState::kIdle;
  std::string problem;
  std::optional<Route> route;
  uint16_t udp_source_port = 0;  // As the address handle reports it.
};

struct NewEntry {
  std::string name;
  Address address;
  // For unnamed entries, which may then share an address: it replaces the vector's.
  uint32_t flow_label = 0;
};

// The peer id of a message, whose sender may have left since.
struct SenderId {
  uint64_t id = 0;
};

// A peer id, a name, an address or a sender.
using EntryKey = std::variant<uint64_t, std::string, Address, SenderId>;

// A member of a followed group; one with no address has left.
struct MemberChange {
  std::string name;
  std::optional<Address> address;
  std::vector<PortAddress> ports;  // These three are as in directory.h.
  std::string problem;
  bool lapsed = false;
};

struct PortReport {
  device::Info info;
  device::PortState state;
  std::string netdev;    // If set, the port was selected for this interface alone.
  absl::Status problem;  // Why it cannot be used now.
  std::string rail;
};

struct Path {
  device::Info device;
  uint32_t gid_index = 0;
  Address address;  // The port's; no queue pair yet.
  std::optional<Route> route;
  Address peer;  // Where the route leads.
  std::string rail;
};

struct EngineReport {
  int cpu = 0;
  size_t queue_pairs = 0;
  size_t active_queue_pairs = 0;
  std::map<std::string, uint64_t> counters;
  engine::TimeSpent time;
};

struct EndpointLoad {
  uint64_t handle = 0;
  std::string name;  // GROUP/NAME, or the object's.
  std::string owner;
  size_t engine = 0;
  rings::QueuePairShape shape;
  engine::Load load;
};

// What has become of an entry of some address vector.
struct PeerEvent {
  enum class Kind : uint8_t { kTimedOut, kUnreachable, kLapsed, kRestarted };
  Kind kind = Kind::kTimedOut;
  std::string group;  // Empty if the entry was inserted by hand.
  std::string name;
  Address address;
  std::string owner;  // The vector's, as in Account::Holder.
};

struct Report {
  std::vector<EngineReport> engines;
  std::map<std::string, uint64_t> counters;
  std::map<std::string, uint64_t> objects;
};

}  // namespace rdmad::resources
