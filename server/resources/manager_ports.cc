// Following ports: opening a device again, and moving what is on it to new routes and addresses.
#include <spdlog/spdlog.h>

#include "server/resources/manager.h"

namespace rdmad::resources {

absl::Status Manager::AddPort(std::unique_ptr<device::Device> device, const std::string& netdev,
                              const std::string& rail, GidFilter filter) {
  const absl::StatusOr<device::PortState> reading = device->QueryPort();
  return control_.Call([&] {
    PortReport report{.info = device->info(), .netdev = netdev, .rail = rail};
    Port& port = ports_.Add(std::move(report), std::move(device));
    port.filter = std::move(filter);
    port.Update(reading);
    return PublishPort(port);
  });
}

void Manager::AddUnusablePort(device::Info info, absl::Status problem) {
  control_.Call([&] { ports_.Add({.info = info, .problem = problem}, nullptr); });
}

std::vector<PortReport> Manager::ListPorts() {
  return control_.Call([this] { return std::vector<PortReport>(ports_.begin(), ports_.end()); });
}

absl::StatusOr<Path> Manager::SelectPath(const std::string& device,
                                         std::span<const PortAddress> peer,
                                         const RouteOptions& options) {
  return control_.Call([&] { return ports_.SelectPath(device, peer, options); });
}

std::string Manager::ChoosePort(
    const std::function<std::vector<std::vector<PortAddress>>()>& peers) {
  const std::vector<const Port*> usable = control_.Call([this] { return ports_.usable(); });
  if (usable.size() < 2) return "";
  const std::vector<std::vector<PortAddress>> known = peers();
  return control_.Call([&] { return usable[ChooseSharedPort(ForPairing(usable), known)]->name(); });
}

absl::Status Manager::PublishPort(const Port& port) {
  for (size_t i = 0; i < engines_->size(); ++i) {
    engine::PortSpec spec{.channel = &port.device->channel(i),
                          .mtu = port.state.mtu,
                          .max_sends_per_peer = port.info.max_sends_per_peer,
                          .unordered_sends = port.info.unordered_sends,
                          .hides_senders = port.info.hides_senders,
                          .rc_over_tcp = port.info.rc_over_tcp};
    for (const GidEntry& entry : port.state.gids.entries) spec.gids.push_back(entry.gid);
    RDMAD_RETURN_IF_ERROR(engines()[i].Run(
        [&](engine::Loop& loop) { return loop.SetPort(port.index, std::move(spec)); }));
  }
  return absl::OkStatus();
}

bool Manager::RefreshPorts() {
  const std::lock_guard lock(refreshing_);
  const std::vector<Port*> open = control_.Call([this] {
    std::vector<Port*> ports;
    for (Port& port : ports_) {
      if (port.device != nullptr) ports.push_back(&port);
    }
    return ports;
  });
  bool unread = false;
  for (Port* port : open) unread |= !RefreshPort(*port);
  return unread || control_.Call([&] {
    return std::any_of(open.begin(), open.end(),
                       [](const Port* port) { return port->unsettled(); });
  });
}

bool Manager::RefreshPort(Port& port) {
  device::Device& device = *port.device;
  const auto halt_all = [&](bool reopened) {
    for (size_t i = 0; i < engines_->size(); ++i) {
      engines()[i].Run([&](engine::Loop& loop) { loop.HaltPort(port.index, reopened); });
    }
  };
  absl::StatusOr<device::PortState> reading = device.QueryPort();
  // A lack of descriptors or memory says nothing about the port.
  if (absl::IsResourceExhausted(reading.status())) return false;
  if (!port.released && absl::IsNotFound(reading.status()) && device.Suspend()) {
    control_.Call([&] { UpdatePort(port, reading, false); });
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
  control_.Call([&] {
    UpdatePort(port, reading, reopened);
    if (moved.empty()) return;
    // One that is not a destination may be the router to one.
    RebuildRoutes(port, [&](const Route& route) {
      return std::find(moved.begin(), moved.end(), route.destination) != moved.end() ||
             !port.IsOnLink(route.destination);
    });
  });
  if (reopened) halt_all(true);
  return true;
}

void Manager::UpdatePort(Port& port, const absl::StatusOr<device::PortState>& reading,
                         bool reopened) {
  const PortReport before = port;
  if (!port.Update(reading) && !reopened) return;
  port.changed_at = os::Clock::now();
  reopenings_ += reopened ? 1 : 0;
  spdlog::info("port {} changed: {}", port.name(),
               port.problem.ok() ? "it is usable" : std::string(port.problem.message()));
  PublishPort(port).IgnoreError();  // Only a port's first publication can fail.
  // A handle may hold the port's MAC too, whose change shows only in the default GID.
  if (reopened || port.problem != before.problem || port.state.gids != before.state.gids ||
      port.state.lid != before.state.lid) {
    RebuildRoutes(port, [](const Route&) { return true; });
  }
  message_ports_->Readdress(port);
  ReaddressAll();
}

void Manager::RebuildRoutes(const Port& port, RouteFilter stale) {
  AddressHandleCache& cache = router_->cache();
  cache.Drop(port, stale);
  message_ports_->RebuildLinks(port, stale);
  for (Object* object : objects_.List({.admin = true}, Kind::kAddressHandle, 0, SIZE_MAX)) {
    auto& handle = static_cast<AddressHandle&>(*object);
    const auto& domain = static_cast<const Domain&>(*handle.parts.front());
    if (domain.port != &port || !port.problem.ok() || !stale(handle.info.route)) continue;
    RouteOptions options = handle.info.options;
    options.flow_label = handle.info.route.flow_label;
    const auto route = PlanRoute(port.state.gids, handle.info.destination, options, port.netdev);
    if (!route.ok()) continue;
    CachedHandle& fresh = cache.Find(domain.device, port, *route);
    cache.Pin(fresh, [] {});
    cache.Unpin(*std::exchange(handle.cached, &fresh));
    handle.info.route = fresh.route;
  }
}

void Manager::ReaddressAll() {
  for (Object* object : objects_.List({.admin = true}, Kind::kQueuePair, 0, SIZE_MAX)) {
    Readdress(static_cast<QueuePair&>(*object));
  }
}

void Manager::Readdress(QueuePair& queue) {
  if (!queue.in_engine) return;
  const Port& port = *queue.completions->port;
  const auto for_messages = [&](const Port& each) {
    Address address = message_ports_->AddressOn(each, queue.completions->info.engine);
    address.incarnation = queue.first_address.incarnation;
    return address;
  };
  Address& address = queue.info.address;
  if (queue.device != nullptr) {
    address = port.Follow(queue.first_address, address);
    address.qpn = queue.device->number();
  } else {
    address = for_messages(port);
  }
  for (const auto& [handle, user] : queue.users) {
    EndpointInfo& info = static_cast<Endpoint*>(user)->info;
    const std::vector<PortAddress> before = info.ports;
    info.queue_pair.address = info.ports.front().address = address;
    for (size_t i = 1; i < info.ports.size(); ++i) {
      info.ports[i].address = for_messages(*queue.vector->ports[i]);
    }
    if (info.ports == before || !endpoint_events_) continue;
    reporter_.Post([moved = endpoint_events_->moved, info] { moved(info); });
  }
}

}  // namespace rdmad::resources
