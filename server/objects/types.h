// What the callers of this folder give it and get back.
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
#include "common/os/mapping.h"
#include "common/rings/layout.h"
#include "dataplane/device/device.h"
#include "dataplane/engine/specs.h"
#include "dataplane/engine/timesheet.h"
#include "server/objects/sessions.h"
#include "server/ports/ports.h"
#include "server/routing/entry_types.h"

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

struct Caller {
  OwnerId owner = 0;
  bool admin = false;  // May see and delete others' objects, but not build on them.
};

// Who is behind an owner, for people.
struct Program {
  std::string user;     // As in "uid 1000", "certificate front-1" or "operator".
  uint32_t pid = 0;     // 0 unless it came through attach.sock.
  std::string command;  // Its process's own word, so untrusted. It may be empty.

  void Carry(Archive& archive) { archive(user, pid, command); }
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
  uint64_t table = 0;  // Its AddressTable, which it may share.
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

// What an object keeps from the daemon's predecessor, which may still be serving it.
struct Heritage {
  uint64_t handle = 0;
  uint64_t engine_name = 0;  // A completion queue's cookie, or the id of an address table.
  std::optional<os::SharedMemory> memory;
  // For a completion queue.
  size_t engine = 0;
  os::Descriptor engine_socket;
  os::Descriptor client_socket;
  // For a queue pair.
  Address address;
  rings::Failure failure = rings::Failure::kNone;
};

// Names, zeros and unset fields mean what they do in resources.proto.
struct CompletionQueueRequest {
  std::string name;
  std::string device;
  uint32_t depth = 0;
  std::optional<uint32_t> completion_vector;
  bool only_messages = false;  // It then takes none of the device's own queues.
  bool any_port = false;       // Its engine need not be near `device`.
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

struct EngineReport {
  int cpu = 0;
  size_t queue_pairs = 0;
  size_t active_queue_pairs = 0;
  std::map<std::string, uint64_t> counters;
  engine::TimeSpent time;
  std::vector<int> allowed_cpus;  // Just `cpu`, unless somebody has moved it.
};

struct EndpointLoad {
  uint64_t handle = 0;
  std::string path;  // GROUP/NAME, GROUP or nothing, as it was opened.
  std::string name;  // GROUP/NAME if it has one; otherwise this says whose it is.
  Program program;
  Address address;
  uint64_t vector = 0;
  uint64_t peers = 0;
  std::string queue_pair;
  size_t engine = 0;
  rings::QueuePairShape shape;
  engine::Load load;
};

struct Report {
  std::vector<EngineReport> engines;
  std::map<std::string, uint64_t> counters;
  std::map<std::string, uint64_t> objects;
};

}  // namespace rdmad::resources
