#include "server/port_opening.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>

#include "common/os/cpus.h"
#include "dataplane/device/soft/soft_device.h"

namespace rdmad::server {
namespace {

absl::StatusOr<std::unique_ptr<device::Device>> Open(const device::SelectedDevice& selected,
                                                     const device::EngineCounters& counters,
                                                     device::LinkMode link) {
  if (!selected.soft.empty()) return device::OpenSoftDevice(selected.soft, counters, link);
  RDMAD_RETURN_IF_ERROR(selected.verbs.usable);
  return device::OpenVerbsDevice(selected.verbs.name, selected.verbs.port, counters, link);
}

}  // namespace

// The last allowed CPU near the device: interrupts and housekeeping gather on the first ones.
int DefaultCpu(const device::SelectedDevice& device) {
  const std::vector<int> allowed = os::AllowedCpus();
  const std::vector<int> near = os::CpusOfNumaNode(device.verbs.numa_node);
  const auto best = std::find_first_of(allowed.rbegin(), allowed.rend(), near.begin(), near.end());
  return best != allowed.rend() ? *best : allowed.back();
}

absl::Status OpenPorts(const std::vector<device::SelectedDevice>& selection, device::LinkMode link,
                       resources::Resources& resources, os::Poller& events, uint64_t tag) {
  absl::Status first_problem;
  bool any_open = false;
  for (const device::SelectedDevice& selected : selection) {
    auto device = Open(selected, resources.engine_counters(), link);
    if (!device.ok()) {
      if (selected.named) return device.status();
      first_problem.Update(device.status());
      const device::VerbsPort& port = selected.verbs;
      resources.ports().AddUnusablePort(
          {.name = port.name, .port = port.port, .kind = "verbs", .numa_node = port.numa_node},
          device.status());
      continue;
    }
    any_open = true;
    if (const int descriptor = (*device)->event_descriptor(); descriptor >= 0) {
      RDMAD_RETURN_IF_ERROR(events.Add(descriptor, tag));
    }
    resources::GidFilter filter;
    if (selected.subnet) filter = std::bind_front(&device::Subnet::Contains, *selected.subnet);
    RDMAD_RETURN_IF_ERROR(
        resources.ports().AddPort(*std::move(device), selected.netdev, selected.rail, filter));
  }
  if (!any_open) return first_problem;
  for (const resources::PortReport& port : resources.ports().ListPorts()) {
    if (port.problem.ok()) {
      spdlog::info("using {} ({} device, {}), MTU {}", resources::PortName(port.info),
                   port.info.kind, port.info.hardware ? "hardware" : "software", port.state.mtu);
    } else {
      spdlog::warn("{}", std::string(port.problem.message()));
    }
  }
  return absl::OkStatus();
}

void WarnIfOnlyLoopback(const std::vector<resources::PortReport>& ports) {
  for (const resources::PortReport& port : ports) {
    const std::vector<GidEntry>& gids = port.state.gids.entries;
    const auto loopback = [](const GidEntry& entry) { return entry.gid.IsLoopback(); };
    if (gids.empty() || !std::all_of(gids.begin(), gids.end(), loopback)) return;
  }
  spdlog::warn(
      "this daemon is set up for other hosts, but all its ports are on loopback, where none can "
      "reach it; give --device an RDMA port or soft:INTERFACE");
}

}  // namespace rdmad::server
