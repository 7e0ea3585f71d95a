#include "server/ports/ports.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::resources {

std::string PortName(const device::Info& info) {
  return info.kind == "soft" || info.port == 0 ? info.name
                                               : absl::StrCat(info.name, ":", info.port);
}

bool NamesRail(const std::string& device, const std::string& rail) {
  return !rail.empty() && absl::EqualsIgnoreCase(device, "rail=" + rail);
}

bool NamesPort(const std::string& device, const PortReport& port) {
  return device == port.info.name || device == PortName(port.info) || NamesRail(device, port.rail);
}

bool Port::Update(const absl::StatusOr<device::PortState>& reading) {
  const PortReport before = *this;
  if (!reading.ok()) {
    problem = absl::FailedPreconditionError(reading.status().message());
    return problem != before.problem;
  }
  state = *reading;
  if (filter)
    std::erase_if(state.gids.entries, [&](const auto& each) { return !filter(each.gid); });
  problem = state.active ? ChooseGid(state.gids, {.netdev = netdev}).chosen.status()
                         : absl::FailedPreconditionError(absl::StrCat(
                               "port ", name(), " is down; check its cable and `ip link`, and on ",
                               "InfiniBand that a subnet manager is running"));
  return state != before.state || problem != before.problem;
}

bool Port::IsOnLink(const Gid& destination) const {
  return std::any_of(state.gids.entries.begin(), state.gids.entries.end(),
                     [&](const GidEntry& entry) { return InSubnet(entry, destination); });
}

Address Port::Follow(const Address& first, const Address& present) const {
  const absl::StatusOr<Path> best = SelectPath(std::nullopt, {});
  // No peer could follow it to a link-local address, and another may be on its way.
  if (!best.ok() ||
      (best->address.gid.IsLinkLocal() && !present.gid.IsLinkLocal() && state.lid == 0))
    return present;
  const auto is_first = [&](const GidEntry& entry) {
    return entry.gid == first.gid && entry.protocol == first.protocol;
  };
  Address address = present;
  // A link-local one was taken only for want of a better.
  const bool stays = !first.gid.IsLinkLocal() &&
                     std::any_of(state.gids.entries.begin(), state.gids.entries.end(), is_first);
  address.gid = stays ? first.gid : best->address.gid;
  address.protocol = stays ? first.protocol : best->address.protocol;
  address.lid = state.lid;
  address.pkey = state.pkey;
  address.mtu = std::min(first.mtu, state.mtu);  // Its buffers are no larger.
  return address;
}

absl::StatusOr<GidEntry> Port::FindGid(uint32_t index) const {
  for (const GidEntry& entry : state.gids.entries) {
    if (entry.index == index && !entry.gid.IsZero()) return entry;
  }
  return absl::InvalidArgumentError(
      absl::StrCat(name(), " has no GID at index ", index,
                   "; leave the index out, or take one from `rdmactl devices --explain`"));
}

absl::StatusOr<Path> Port::SelectPath(const std::optional<Address>& peer,
                                      const RouteOptions& options) const {
  RDMAD_RETURN_IF_ERROR(problem);
  RDMAD_RETURN_IF_ERROR(ValidateRouteOptions(options, state.gids.link_layer));
  Path path{.device = info,
            .address = {.lid = state.lid, .pkey = state.pkey, .mtu = state.mtu},
            .rail = rail};
  if (peer) {
    RDMAD_ASSIGN_OR_RETURN(const Route route, PlanRoute(state.gids, *peer, options, netdev));
    path.gid_index = route.source_index;
    path.address.gid = route.source;
    path.address.protocol = route.protocol;
    path.route = WithFlowLabel(route);
    path.peer = *peer;
    return path;
  }
  RDMAD_ASSIGN_OR_RETURN(const GidEntry entry,
                         options.gid_index ? FindGid(*options.gid_index)
                                           : ChooseGid(state.gids, {.netdev = netdev}).chosen);
  path.gid_index = entry.index;
  path.address.gid = entry.gid;
  path.address.protocol = entry.protocol;
  return path;
}

Port& Ports::Add(PortReport report, std::unique_ptr<device::Device> device) {
  Port& port = ports_.emplace_back();
  static_cast<PortReport&>(port) = std::move(report);
  port.index = ports_.size() - 1;
  port.device = std::move(device);
  return port;
}

absl::StatusOr<Port*> Ports::Find(const std::string& name) {
  absl::Status problem;
  std::vector<std::string> names;
  for (Port& port : ports_) {
    names.push_back(port.name());
    if (!name.empty() && !NamesPort(name, port)) continue;
    if (port.problem.ok()) return &port;
    problem.Update(port.problem);
  }
  for (const PortReport& port : missing_) {
    names.push_back(PortName(port.info));
    if (name.empty() || NamesPort(name, port)) problem.Update(port.problem);
  }
  RDMAD_RETURN_IF_ERROR(problem);
  return absl::NotFoundError(absl::StrCat("this daemon has no device or port ", Quote(name),
                                          "; choose from ", absl::StrJoin(names, ", ")));
}

std::vector<PortReport> Ports::Reports() const {
  std::vector<PortReport> reports(ports_.begin(), ports_.end());
  reports.insert(reports.end(), missing_.begin(), missing_.end());
  return reports;
}

absl::StatusOr<Port*> Ports::Fastest() {
  RDMAD_ASSIGN_OR_RETURN(Port * fastest, Find(""));
  for (Port& port : ports_) {
    if (port.problem.ok() && port.state.speed_mbps > fastest->state.speed_mbps) fastest = &port;
  }
  return fastest;
}

absl::StatusOr<Path> Ports::SelectPath(const std::string& name, std::span<const PortAddress> peer,
                                       const RouteOptions& options) {
  RDMAD_ASSIGN_OR_RETURN(const Port* first, Find(name));
  if (peer.empty()) return first->SelectPath(std::nullopt, options);
  // Ports that are down take part too, so that an error blames the right one.
  std::vector<const Port*> candidates{first};
  for (const Port& port : ports_) {
    if (name.empty() && &port != first) candidates.push_back(&port);
  }
  RDMAD_ASSIGN_OR_RETURN(const Pairing pairing, PairPorts(ForPairing(candidates), peer));
  RDMAD_ASSIGN_OR_RETURN(Path path,
                         candidates[pairing.local]->SelectPath(pairing.address, options));
  path.peer_port = peer[pairing.remote].address.gid;
  return path;
}

std::vector<const Port*> Ports::usable() const {
  std::vector<const Port*> ports;
  for (const Port& port : ports_) {
    if (port.problem.ok()) ports.push_back(&port);
  }
  return ports;
}

std::vector<LocalPort> ForPairing(std::span<const Port* const> ports) {
  std::vector<LocalPort> local;
  local.reserve(ports.size());
  for (const Port* port : ports) local.push_back(port->for_pairing());
  return local;
}

}  // namespace rdmad::resources
