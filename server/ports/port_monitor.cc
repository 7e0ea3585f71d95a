#include "server/ports/port_monitor.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/status.h"
#include "common/os/cpus.h"

namespace rdmad::resources {

absl::Status PortMonitor::AddPort(std::unique_ptr<device::Device> device, const std::string& netdev,
                                  const std::string& rail, GidFilter filter) {
  const absl::StatusOr<device::PortState> reading = device->QueryPort();
  std::vector<absl::Status> results(threads_.engines.size());
  threads_.Call([&] {
    PortReport report{.info = device->info(), .netdev = netdev, .rail = rail};
    Port& port = ports_.Add(std::move(report), std::move(device));
    port.filter = std::move(filter);
    port.near_cpus = os::CpusOfNumaNode(port.info.numa_node);
    port.Update(reading);
    PublishPort(port, &results);
  });
  for (const absl::Status& result : results) RDMAD_RETURN_IF_ERROR(result);
  listener_.refreshed();
  return absl::OkStatus();
}

void PortMonitor::SetMissing(std::vector<PortReport> missing) {
  threads_.Call([&] { ports_.SetMissing(std::move(missing)); });
}

std::vector<PortReport> PortMonitor::ListPorts() {
  return threads_.Call([this] { return ports_.Reports(); });
}

absl::StatusOr<Path> PortMonitor::SelectPath(const std::string& device,
                                             std::span<const PortAddress> peer,
                                             const RouteOptions& options) {
  return threads_.Call([&] { return ports_.SelectPath(device, peer, options); });
}

std::string PortMonitor::ChoosePort(
    const std::function<std::vector<std::vector<PortAddress>>()>& peers) {
  const std::vector<const Port*> usable = threads_.Call([this] { return ports_.usable(); });
  if (usable.size() < 2) return "";
  const std::vector<std::vector<PortAddress>> known = peers();
  return threads_.Call([&] { return usable[ChooseSharedPort(ForPairing(usable), known)]->name(); });
}

void PortMonitor::PublishPort(const Port& port, std::vector<absl::Status>* results) {
  for (size_t i = 0; i < threads_.engines.size(); ++i) {
    engine::PortSpec spec{.channel = &port.device->channel(i),
                          .mtu = port.state.mtu,
                          .max_sends_per_peer = port.info.max_sends_per_peer,
                          .unordered_sends = port.info.unordered_sends,
                          .hides_senders = port.info.hides_senders,
                          .rc_over_tcp = port.info.rc_over_tcp,
                          .garbles_qpn_top = port.info.garbles_qpn_top,
                          .hardware = port.info.hardware,
                          .usable = port.problem.ok(),
                          .mac = port.state.mac};
    for (const GidEntry& entry : port.state.gids.entries) spec.gids.push_back(entry.gid);
    threads_.engines[i].Post([=, index = port.index](engine::Loop& loop) {
      const absl::Status status = loop.SetPort(index, spec);
      if (results != nullptr) (*results)[i] = status;
    });
  }
}

bool PortMonitor::RefreshPorts() {
  const std::lock_guard lock(refreshing_);
  const std::vector<Port*> open = threads_.Call([this] {
    std::vector<Port*> ports;
    for (Port& port : ports_) ports.push_back(&port);
    return ports;
  });
  bool unread = false;
  for (Port* port : open) unread |= !RefreshPort(*port);
  listener_.refreshed();
  return unread || threads_.Call([&] {
    return std::any_of(open.begin(), open.end(),
                       [](const Port* port) { return port->unsettled(); });
  });
}

bool PortMonitor::RefreshPort(Port& port) {
  device::Device& device = *port.device;
  const auto halt_all = [&](bool reopened) {
    for (size_t i = 0; i < threads_.engines.size(); ++i) {
      threads_.engines[i].Run([&](engine::Loop& loop) { loop.HaltPort(port.index, reopened); });
    }
  };
  absl::StatusOr<device::PortState> reading = device.QueryPort();
  // A lack of descriptors or memory says nothing about the port.
  if (absl::IsResourceExhausted(reading.status())) return false;
  if (!port.released && absl::IsNotFound(reading.status()) && device.Suspend()) {
    threads_.Call([&] { UpdatePort(port, reading, false); });
    halt_all(false);  // After which no engine is within a call on the device.
    device.Release();
    port.released = true;
  }
  bool reopened = false;
  if (port.released) {
    const absl::Status status = device.Reopen();
    reopened = status.ok();
    port.released = !reopened;
    if (reopened) reading = device.QueryPort();
    if (!reopened && !absl::IsNotFound(status)) reading = status;
  }
  const std::vector<Gid> moved = device.TakeMovedNeighbours();
  bool new_pkey = false;
  threads_.Call([&] {
    new_pkey = reading.ok() && reading->pkey_index != port.state.pkey_index;
    UpdatePort(port, reading, reopened);
    if (moved.empty()) return;
    // One that is not a destination may be the router to one.
    listener_.routes_changed(port, [&](const Route& route) {
      return std::find(moved.begin(), moved.end(), route.destination) != moved.end() ||
             !port.IsOnLink(route.destination);
    });
  });
  // A queue pair takes its P_Key when it is reset.
  if (reopened || new_pkey) halt_all(true);
  return true;
}

void PortMonitor::UpdatePort(Port& port, const absl::StatusOr<device::PortState>& reading,
                             bool reopened) {
  threads_.AssertOnControl();
  const PortReport before = port;
  if (!port.Update(reading) && !reopened) return;
  port.changed_at = os::Clock::now();
  reopenings_ += reopened ? 1 : 0;
  spdlog::info("port {} changed: {}", port.name(),
               port.problem.ok() ? "it is usable" : std::string(port.problem.message()));
  PublishPort(port, nullptr);
  // A handle may hold the port's MAC too, whose change shows only in the default GID.
  if (reopened || port.problem != before.problem || port.state.gids != before.state.gids ||
      port.state.lid != before.state.lid) {
    listener_.routes_changed(port, [](const Route&) { return true; });
  }
  listener_.addresses_changed(port);
}

void PortMonitor::TakeOver() {
  // Not Threads::Call, which would wait for the engines.
  threads_.control.Call([this] {
    for (const Port& port : ports_) port.device->TakeOver();
  });
}

}  // namespace rdmad::resources
