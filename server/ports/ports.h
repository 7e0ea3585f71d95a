#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/address/pairing.h"
#include "common/address/route.h"
#include "common/base/status.h"
#include "common/os/spin_wait.h"
#include "dataplane/device/device.h"

namespace rdmad::resources {

// "mlx5_0:1", or "soft:127.0.0.1".
std::string PortName(const device::Info& device);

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
  Address peer;   // Where the route leads.
  Gid peer_port;  // The first address of that port, by which it is known.
  std::string rail;
};

using RouteFilter = absl::FunctionRef<bool(const Route&)>;
using GidFilter = std::function<bool(const Gid&)>;

// Whether `device` is "rail=LABEL" for that rail.
bool NamesRail(const std::string& device, const std::string& rail);
// Whether `device` means that port: by its name, its device's, or its rail.
bool NamesPort(const std::string& device, const PortReport& port);

struct Port : PortReport {
  size_t index = 0;  // The engines' number for it.
  std::unique_ptr<device::Device> device;
  std::vector<int> near_cpus;  // Those of its NUMA node.
  GidFilter filter;            // If set, `state` has only the GIDs that pass.
  // Its device waits to be opened again. Only the refreshing thread uses it.
  bool released = false;
  os::Clock::time_point changed_at = os::Clock::time_point::min();

  std::string name() const { return PortName(info); }

  LocalPort for_pairing() const {
    return {&state.gids, netdev, rail, problem.ok(), state.speed_mbps};
  }
  // What peers are told of a queue pair that has this address here.
  PortAddress Publish(const Address& address) const {
    return {address, rail, state.speed_mbps, OtherGids(state.gids, address, netdev)};
  }

  // Takes in a fresh reading, and says whether anything changed.
  bool Update(const absl::StatusOr<device::PortState>& reading);

  // It has changed lately, so what is wrong with it may pass.
  bool unsettled() const { return os::Clock::now() < changed_at + std::chrono::seconds(15); }
  bool IsOnLink(const Gid& destination) const;
  // What a queue pair's address should be now: its `first`, as far as the port still has that.
  Address Follow(const Address& first, const Address& present) const;

  absl::StatusOr<GidEntry> FindGid(uint32_t index) const;

  // The port's own address, and the route to `peer` if there is one.
  absl::StatusOr<Path> SelectPath(const std::optional<Address>& peer,
                                  const RouteOptions& options) const;
};

std::vector<LocalPort> ForPairing(std::span<const Port* const> ports);

// The ports that the daemon was asked to use. Control thread only, but a port never moves, and its
// `device`, `info` and `rail` never change.
class Ports {
 public:
  Port& Add(PortReport report, std::unique_ptr<device::Device> device);
  // Those that are absent, or could not be opened.
  void SetMissing(std::vector<PortReport> missing) { missing_ = std::move(missing); }
  // The open ones, and then the missing.
  std::vector<PortReport> Reports() const;

  // A usable port: the one named, or the first if `name` is empty.
  absl::StatusOr<Port*> Find(const std::string& name);

  // The first of the fastest that are usable.
  absl::StatusOr<Port*> Fastest();

  // Pairs the named port, or any, with one of the peer's. With no peer it is as Find.
  absl::StatusOr<Path> SelectPath(const std::string& name, std::span<const PortAddress> peer,
                                  const RouteOptions& options);

  // Those that can be used now.
  std::vector<const Port*> usable() const;

  auto begin() { return ports_.begin(); }
  auto end() { return ports_.end(); }

 private:
  std::deque<Port> ports_;
  std::vector<PortReport> missing_;
};

}  // namespace rdmad::resources
