#include "server/port_finder.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>

#include "common/os/cpus.h"
#include "dataplane/device/interfaces.h"
#include "dataplane/device/soft/soft_device.h"

namespace rdmad::server {
namespace {

// A device's node and permissions follow it into sysfs a little later.
constexpr std::chrono::seconds kSettling{10};
constexpr std::chrono::seconds kBetweenScans{1};
constexpr std::chrono::seconds kBetweenQuietScans{30};

// What a selection depends on. Unlike a scan, this opens no device.
std::set<std::string> Inventory() {
  std::set<std::string> inventory = device::ListVerbsDevices();
  const auto addresses = device::ListInterfaceAddresses();
  if (!addresses.ok()) return inventory;
  for (const device::InterfaceAddress& address : *addresses) {
    // Each container that starts brings a link-local one.
    if (!address.gid.IsLinkLocal()) inventory.insert(address.netdev + " " + ToString(address.gid));
  }
  return inventory;
}

}  // namespace

// The last allowed CPU near each: interrupts and housekeeping gather on the first ones.
std::vector<int> DefaultCpus(const std::vector<device::SelectedDevice>& selection) {
  const std::vector<int> allowed = os::AllowedCpus();
  std::set<int> cpus;
  for (const device::SelectedDevice& each : selection) {
    const std::vector<int> near = os::CpusOfNumaNode(each.verbs.numa_node);
    const auto best =
        std::find_first_of(allowed.rbegin(), allowed.rend(), near.begin(), near.end());
    if (best != allowed.rend() && each.verbs.usable.ok()) cpus.insert(*best);
  }
  if (cpus.empty()) return {allowed.back()};
  return {cpus.begin(), cpus.end()};
}

absl::StatusOr<std::vector<device::SelectedDevice>> SelectPresent(
    const std::vector<std::string>& specs) {
  device::AbsentDevices absent;
  auto selection =
      device::SelectDevices(specs, device::ListVerbsPorts(), device::kRdmaDevices, &absent);
  if (selection.ok() && selection->empty()) return absent.front().second;
  return selection;
}

absl::Status PortFinder::Start() {
  RDMAD_ASSIGN_OR_RETURN(
      changes_, device::Netlink::Open({RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV6_IFADDR}));
  RDMAD_RETURN_IF_ERROR(events_.Add(changes_->descriptor(), tag_));
  inventory_ = Inventory();
  return Scan();
}

bool PortFinder::Poll() {
  if (changes_) changes_->Drain();
  const os::Clock::time_point now = os::Clock::now();
  if (std::exchange(inventory_, Inventory()) != inventory_) changed_at_ = now;
  const bool settling = now < changed_at_ + kSettling;
  if ((settling || !problems_.empty()) &&
      now >= scanned_at_ + (settling ? kBetweenScans : kBetweenQuietScans)) {
    Scan().IgnoreError();  // It has logged what is new.
  }
  return settling;
}

absl::Status PortFinder::Scan() {
  const bool starting = open_.empty();
  scanned_at_ = os::Clock::now();
  device::AbsentDevices absent;
  RDMAD_ASSIGN_OR_RETURN(
      const auto selection,
      device::SelectDevices(specs_, device::ListVerbsPorts(), device::kRdmaDevices, &absent));
  std::vector<resources::PortReport> missing;
  for (const device::SelectedDevice& selected : selection) {
    // The soft device never replaces an adapter that has gone.
    if (open_.contains(selected.name()) || (!starting && specs_.empty() && !selected.soft.empty()))
      continue;
    const absl::Status opened = Open(selected);
    if (opened.ok()) continue;
    if (starting && selected.named && !absl::IsNotFound(opened)) return opened;
    const device::VerbsPort& port = selected.verbs;
    device::Info info{
        .name = port.name, .port = port.port, .kind = "verbs", .numa_node = port.numa_node};
    if (!selected.soft.empty()) info = {.name = selected.name(), .kind = "soft"};
    missing.push_back({.info = info, .problem = opened, .rail = selected.rail});
  }
  for (const auto& [spec, problem] : absent) {
    // A port that was open and has gone tells of that itself.
    if (ever_matched_.contains(spec)) continue;
    missing.push_back({.info = {.name = spec, .port = 0, .kind = "verbs"}, .problem = problem});
  }
  for (const device::SelectedDevice& selected : selection) ever_matched_.insert(selected.spec);
  if (open_.empty() && !missing.empty()) return missing.front().problem;

  const std::set<std::string> known = std::exchange(problems_, {});
  for (const resources::PortReport& port : missing) {
    const std::string problem(port.problem.message());
    problems_.insert(problem);
    if (!known.contains(problem))
      spdlog::warn("doing without a port until it can be opened: {}", problem);
  }
  resources_.ports().SetMissing(std::move(missing));
  return absl::OkStatus();
}

absl::Status PortFinder::Open(const device::SelectedDevice& selected) {
  RDMAD_RETURN_IF_ERROR(selected.verbs.usable);
  const device::EngineCounters counters = resources_.engine_counters();
  RDMAD_ASSIGN_OR_RETURN(
      std::unique_ptr<device::Device> device,
      selected.soft.empty()
          ? device::OpenVerbsDevice(selected.verbs.name, selected.verbs.port, counters, options_)
          : device::OpenSoftDevice(selected.soft, counters, options_));
  if (device->event_descriptor() >= 0)
    RDMAD_RETURN_IF_ERROR(events_.Add(device->event_descriptor(), tag_));
  resources::GidFilter filter;
  if (selected.subnet) filter = std::bind_front(&device::Subnet::Contains, *selected.subnet);
  open_.insert(selected.name());
  RDMAD_RETURN_IF_ERROR(
      resources_.ports().AddPort(std::move(device), selected.netdev, selected.rail, filter));
  const resources::PortReport port = resources_.ports().ListPorts()[open_.size() - 1];
  if (port.problem.ok()) {
    spdlog::info("using {} ({} device, {}), MTU {}", resources::PortName(port.info), port.info.kind,
                 port.info.hardware ? "hardware" : "software", port.state.mtu);
  } else {
    spdlog::warn("{}", std::string(port.problem.message()));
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
