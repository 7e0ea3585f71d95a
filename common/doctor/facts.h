// What is known about a host. Gathering fills it in, and judging reads nothing else.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "dataplane/device/device.h"
#include "dataplane/device/interfaces.h"
#include "dataplane/device/verbs/obstacle.h"

namespace rdmad::doctor {

struct Port {
  std::string name;  // "mlx5_0:1", or "soft:127.0.0.1".
  bool soft = false;
  bool hardware = false;  // False for Soft-RoCE too.
  std::string driver;
  std::string firmware;
  std::string rail;
  std::string netdev;  // If set, the port was selected for this interface alone.
  device::Obstacle obstacle = device::Obstacle::kNone;
  absl::Status problem;  // Goes with an obstacle.
  device::PortState state;
  int numa_node = -1;
  std::vector<int> near_cpus;
  uint64_t link_downs = 0;  // As the adapter counts them.
  std::map<std::string, uint64_t> errors;
};

struct Interface {
  std::string kind;    // "bond", "vxlan"; empty for a plain adapter.
  std::string lower;   // What a VLAN stands on.
  std::string master;  // Its bond or VRF.
  bool running = false;
  uint32_t mtu = 0;
  uint64_t link_downs = 0;
  int arp_ignore = 0;
  int arp_announce = 0;
  int arp_filter = 0;
};

// One table serves all network namespaces.
struct NeighbourTable {
  uint64_t entries = 0;
  uint64_t limit = 0;  // gc_thresh3.
  uint64_t overflows = 0;
};

struct Network {
  absl::Status problem;  // Why the rest could not be read.
  std::map<std::string, Interface> interfaces;
  std::vector<device::InterfaceAddress> addresses;
  std::vector<GidEntry> source_rules;  // The subnets that `ip rule` routes by source.
  // By address: the interface that its packets for its own subnet leave by, if that is another.
  std::map<std::string, std::string> wrong_exits;
  std::optional<NeighbourTable> ipv4_neighbours;
  std::optional<NeighbourTable> ipv6_neighbours;
};

struct BareAdapter {
  std::string pci_address;
  std::string module;  // The RDMA driver that it needs.
};

struct Memlock {
  std::optional<uint64_t> limit;  // In bytes; unset if there is none.
  uint64_t pinned = 0;
  bool exempt = false;  // By CAP_IPC_LOCK.
};

struct Certificate {
  std::string folder;
  absl::Status problem;
  absl::Time expires = absl::InfiniteFuture();
};

struct Engine {
  int cpu = 0;
  int core = 0;                   // The first CPU of its core.
  std::vector<int> allowed_cpus;  // Where it may run now; empty if it is not running.
};

// The tightest quota of the process's cgroup and of those above it.
struct CpuQuota {
  double cpus = 0;
  uint64_t throttled_periods = 0;
};

// What only a running daemon knows.
struct Daemon {
  std::string directory;  // Empty if it holds it.
  absl::Status directory_health;
  absl::Status registration;
  std::string config_problem;
  uint64_t nodes = 0;  // 0 if they could not be counted.
  bool reaches_other_hosts = false;
  std::map<std::string, uint64_t> counters;
  std::map<std::string, std::string> settings;  // Those that should be the same on every host.
};

struct Facts {
  std::string node;
  std::optional<Daemon> daemon;
  std::vector<Port> ports;
  bool ports_named = false;  // Otherwise they are simply all that the host has.
  std::vector<Engine> engines;
  bool always_spins = false;
  std::vector<Certificate> certificates;

  absl::Time now;
  std::string kernel;
  std::vector<std::string> adapters;          // RDMA devices that are hardware.
  std::vector<std::string> software_devices;  // Those that the kernel emulates.
  std::vector<BareAdapter> bare_adapters;     // On the PCI bus, with no RDMA device.
  std::optional<bool> kernel_has_rxe;
  bool has_providers = false;
  Memlock memlock;
  std::optional<CpuQuota> cpu_quota;
  std::optional<uint64_t> rmem_max;
  Network network;
};

}  // namespace rdmad::doctor
