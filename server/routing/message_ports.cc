#include "server/routing/message_ports.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>

#include "common/base/status.h"
#include "common/os/mapping.h"
#include "dataplane/engine/message_port.h"
#include "server/runtime/slots.h"

namespace rdmad::resources {
namespace {

constexpr std::chrono::milliseconds kBetweenAttempts{100};
// As long as a message can take to time out on it, and then some.
constexpr std::chrono::seconds kProblemMemory{15};
constexpr size_t kMaxProblems = 4096;

}  // namespace

absl::StatusOr<MessagePorts::Identity> MessagePorts::Open(const Port& port, size_t engine,
                                                          const Address& address) {
  const std::lock_guard lock(opening_);
  const std::pair key(&port, engine);
  if (const auto found = open_.find(key); found != open_.end()) return found->second;
  RDMAD_ASSIGN_OR_RETURN(const Identity identity, Create(port, engine, address));
  return open_[key] = identity;
}

absl::StatusOr<MessagePorts::Identity> MessagePorts::Create(const Port& port, size_t engine,
                                                            Address address) {
  const uint32_t limit = std::bit_floor(port.info.max_queue_depth);
  engine::MessagePortSpec spec{.handle = engine::MakeHandle(runtime::NextGeneration(), 0),
                               .port = port.index,
                               .events = this,
                               .rc_events = port.info.has_rc ? &connector_ : nullptr,
                               .send_depth = std::min(128U, limit),
                               // An adapter drops what finds no buffer. Software devices queue it
                               // in the kernel, or are slow.
                               .receive_depth = std::min(port.info.hardware ? 512U : 256U, limit),
                               .secrets = &secrets_};
  Record record{
      .port = &port, .engine = engine, .keep_alive = std::make_shared<engine::KeepAlive>()};
  for (uint32_t& label : record.flow_labels) label = WithFlowLabel({}).flow_label;

  spec.address = address;
  if (port.info.has_ud) RDMAD_RETURN_IF_ERROR(MakeQueuePair(port, spec, record));
  if (port.info.has_ud) {
    address.qpn = spec.queue->number();
  } else if (!IsRcOnly(address.qpn)) {
    address.qpn = kRcOnlyMark | (NewIncarnation() & 0xffffff);
  }
  address.qkey = kTransportQkey;
  address.incarnation = NewIncarnation();
  spec.address = record.first_address = record.address = address;
  const Identity identity{spec.handle, address};
  threads_.Call([&] {
    records_[identity.handle] = std::move(record);
    connector_.AddPort(identity.handle, port, engine, address);
    threads_.engines[engine].Post([spec = std::move(spec)](engine::Loop& loop) mutable {
      loop.AddMessagePort(std::move(spec));
    });
    Readdress(port);  // It may have changed meanwhile.
  });
  return identity;
}

absl::Status MessagePorts::MakeQueuePair(const Port& port, engine::MessagePortSpec& spec,
                                         Record& record) {
  RDMAD_ASSIGN_OR_RETURN(auto domain, port.device->CreateProtectionDomain());
  record.domain = threads_.reaper.Adopt(std::move(domain));
  RDMAD_ASSIGN_OR_RETURN(os::SharedMemory shared,
                         os::SharedMemory::Create("rdmad-packets", spec.bytes(spec.address.mtu)));
  const auto memory = std::make_shared<os::Mapping>(std::move(shared.mapping));
  spec.memory = memory->bytes();
  RDMAD_ASSIGN_OR_RETURN(auto made_region, record.domain->Register(spec.memory));
  const auto region = threads_.reaper.Adopt(std::move(made_region), record.domain, memory);
  spec.key = region->key();
  RDMAD_ASSIGN_OR_RETURN(auto completions,
                         port.device->CreateCompletionQueue(
                             record.engine, spec.send_depth + spec.receive_depth, spec.handle));
  spec.completions = threads_.reaper.Adopt(std::move(completions));
  RDMAD_ASSIGN_OR_RETURN(auto queue, record.domain->CreateQueuePair(
                                         *spec.completions, {.send_depth = spec.send_depth,
                                                             .receive_depth = spec.receive_depth,
                                                             .qkey = kTransportQkey,
                                                             .wished_number = spec.address.qpn}));
  spec.queue = record.queue = threads_.reaper.Adopt(std::move(queue), record.domain,
                                                    spec.completions, region, record.keep_alive);
  return absl::OkStatus();
}

void MessagePorts::CloseAll() {
  connector_.Stop();
  // The queue pairs outlast the command, and what it leaves outlasts them.
  for (size_t i = 0; i < threads_.engines.size(); ++i) {
    std::vector<Record> own;
    for (const auto& [port, record] : records_) {
      if (record.engine == i) own.push_back(record);
    }
    threads_.engines[i].Post([own](engine::Loop& loop) {
      const engine::KeepAlive keep_alive = loop.RemoveMessagePorts();
      for (const Record& record : own) *record.keep_alive = keep_alive;
    });
  }
  for (auto& [port, record] : records_) {
    for (const auto& [id, link] : record.links) {
      for (CachedHandle* handle : link.handles) cache_.Unpin(*handle);
    }
  }
  records_.clear();
}

void MessagePorts::Later(uint64_t port, std::function<void(Record&)> action) {
  threads_.control.Post([this, port, action = std::move(action)] {
    if (const auto found = records_.find(port); found != records_.end()) action(found->second);
  });
}

const Address& MessagePorts::AddressOn(const Port& port, size_t engine) const {
  return std::find_if(records_.begin(), records_.end(),
                      [&](const auto& entry) {
                        return entry.second.port == &port && entry.second.engine == engine;
                      })
      ->second.address;
}

void MessagePorts::Readdress(const Port& port) {
  for (auto& [handle, record] : records_) {
    if (record.port == &port) Readdress(handle, record);
  }
}

bool MessagePorts::Readdress(uint64_t port, Record& record) {
  Address address = record.port->Follow(record.first_address, record.address);
  if (record.queue != nullptr) address.qpn = record.queue->number();
  if (std::exchange(record.address, address) == address) return false;
  threads_.engines[record.engine].Post([port, address](engine::Loop& loop) {
    loop.FindMessagePort(port)->SetAddress(address.gid, address.lid);
  });
  connector_.SetAddress(port, address);
  return true;
}

void MessagePorts::RebuildLinks(const Port& port, RouteFilter stale) {
  for (auto& [handle, record] : records_) {
    if (record.port != &port) continue;
    for (const auto& [id, link] : record.links) {
      if (link.handles.empty() || stale(link.handles.front()->route))
        StartResolving(handle, record, id);
    }
  }
}

void MessagePorts::LinkWanted(uint64_t port, transport::LinkId link, const Address& peer) {
  Later(port, [this, port, link, peer](Record& record) {
    record.links[link].peer = peer;
    StartResolving(port, record, link);
  });
}

void MessagePorts::LinkSilent(uint64_t port, transport::LinkId id) {
  Later(port, [this, port, id](Record& record) {
    const Link& link = record.links.at(id);
    if (link.waiting || link.unsettled != 0) return;
    if (const auto& routes = record.port->state.gids.routes;
        routes != nullptr && !link.handles.empty()) {
      threads_.workers.Post([routes, route = link.handles.front()->route] {
        routes->ProbeNextHop(route.destination, route.source, route.netdev);
      });
    }
    for (CachedHandle* handle : link.handles) cache_.Drop(*handle);
    StartResolving(port, record, id);
  });
}

void MessagePorts::LinkFailedOver(uint64_t port, transport::LinkId id) {
  Later(port, [id](Record& record) {
    spdlog::warn(
        "{} does not answer on {}, so its messages take another pair of ports until it does",
        ToIpString(record.links.at(id).peer.gid), record.port->name());
  });
}

void MessagePorts::LinkNarrow(uint64_t port, transport::LinkId id, uint32_t mtu) {
  Later(port, [this, port, id, mtu](Record& record) {
    const Address& peer = record.links.at(id).peer;
    spdlog::warn(
        "the path from {} to {} has an MTU of {}, below that of its ends; messages carry on in "
        "smaller packets until the MTU of the switch ports between them is raised",
        record.port->name(), ToIpString(peer.gid), mtu);
    connector_.SetPathMtu(port, HostOf(peer, *record.port), mtu);
  });
}

bool MessagePorts::NoteProblem(const Record& record, const Link& link,
                               const absl::Status& problem) {
  const Destination key(record.port->index, link.peer.gid.bytes, link.peer.lid);
  const bool news = problem != ProblemWith(record.port->index, link.peer);
  if (problems_.size() == kMaxProblems) problems_.erase(problems_.begin());
  problems_[key] = {problem, os::Clock::now() + kProblemMemory};
  if (problem.ok()) problems_.erase(key);
  return news;
}

absl::Status MessagePorts::ProblemWith(size_t port, const Address& peer) const {
  const auto found = problems_.find({port, peer.gid.bytes, peer.lid});
  return found != problems_.end() && os::Clock::now() < found->second.second ? found->second.first
                                                                             : absl::OkStatus();
}

void MessagePorts::StartResolving(uint64_t port, Record& record, transport::LinkId id) {
  record.links.at(id).give_up_at = os::Clock::now() + patience_;
  Resolve(port, record, id);
}

void MessagePorts::Resolve(uint64_t port, Record& record, transport::LinkId id, size_t paths) {
  Link& link = record.links.at(id);
  const Port& source = *record.port;
  const std::vector<CachedHandle*> old = std::exchange(link.handles, {});
  for (const uint32_t label : std::span(record.flow_labels).first(paths)) {
    const absl::StatusOr<Route> route =
        source.problem.ok()
            ? PlanRoute(source.state.gids, link.peer, {.flow_label = label}, source.netdev)
            : source.problem;
    if (!route.ok()) {
      if (NoteProblem(record, link, route.status())) {
        spdlog::warn("cannot send messages to {}: {}", ToString(link.peer),
                     std::string(route.status().message()));
      }
      if (source.problem.ok() && !source.unsettled()) link.give_up_at = os::Clock::now();
      break;
    }
    link.handles.push_back(&cache_.Find(record.domain, source, *route));
    link.handles.back()->for_link = true;
  }
  const auto settled = [this, port, id, attempt = ++link.attempt] {
    Later(port, [this, port, id, attempt](Record& later) { OnSettled(port, later, id, attempt); });
  };
  link.waiting = false;
  link.unsettled = link.handles.size() + 1;
  for (CachedHandle* handle : link.handles) cache_.Pin(*handle, settled);
  for (CachedHandle* handle : old) cache_.Unpin(*handle);
  settled();
}

void MessagePorts::RetryWaiting() {
  for (auto& [port, record] : records_) {
    if (std::exchange(record.reset_failed, false)) PortHalted(port);
    for (const auto& [id, link] : record.links) {
      if (link.waiting) Resolve(port, record, id);
    }
  }
}

void MessagePorts::OnSettled(uint64_t port, Record& record, transport::LinkId id,
                             uint32_t attempt) {
  const auto found = record.links.find(id);
  if (found == record.links.end() || found->second.attempt != attempt) return;
  Link& link = found->second;
  if (--link.unsettled != 0) return;
  engine::LinkHandles handles;
  for (const CachedHandle* cached : link.handles) {
    if (cached->handle != nullptr) handles.push_back(cached->handle);
  }
  if (!link.handles.empty()) {
    const absl::Status problem = handles.empty() ? link.handles.front()->problem : absl::OkStatus();
    NoteProblem(record, link, problem);
    // A route does not come by waiting, unless the port is still being set up.
    if (absl::IsFailedPrecondition(problem) && !record.port->unsettled())
      link.give_up_at = os::Clock::now();
  }
  if (handles.empty()) {
    link.waiting = os::Clock::now() < link.give_up_at;
    if (link.waiting) return retries_.RunWithin(kBetweenAttempts);
    if (link.has_worked) return;  // Its messages time out by themselves.
  }
  link.has_worked = !handles.empty();
  threads_.engines[record.engine].Post(
      [id, handles](engine::Loop& loop) { loop.SetLink(id, handles); });
  // The other paths wait for the first, because bnxt_re makes one handle at a time, and a dead peer
  // holds up each for a second. EFA has few handles, and no flow labels.
  if (link.has_worked && link.handles.size() == 1 && !record.port->info.hides_senders)
    Resolve(port, record, id, transport::kPaths);
}

void MessagePorts::LinkClosed(uint64_t port, transport::LinkId link) {
  Later(port, [this, port, link](Record& record) {
    const auto node = record.links.extract(link);
    connector_.ForgetPathMtu(port, HostOf(node.mapped().peer, *record.port));
    for (CachedHandle* handle : node.mapped().handles) cache_.Unpin(*handle);
  });
}

void MessagePorts::PortHalted(uint64_t port) {
  Later(port, [this, port](Record& record) {
    threads_.workers.Post([this, port, queue = record.queue, engine = record.engine] {
      const absl::Status status = queue->Reset();
      if (!status.ok()) {
        spdlog::error("{}; trying again", std::string(status.message()));
        return Later(port, [this](Record& halted) {
          halted.reset_failed = true;
          retries_.RunWithin(std::chrono::seconds(1));
        });
      }
      threads_.engines[engine].Run([&](engine::Loop& loop) { loop.FinishReset(port, true); });
      Later(port, [this, port](Record& reset) {
        if (Readdress(port, reset)) renumbered_();
      });
    });
  });
}

std::vector<std::tuple<uint16_t, size_t, uint32_t>> MessagePorts::List() const {
  std::vector<std::tuple<uint16_t, size_t, uint32_t>> all;
  all.reserve(records_.size());
  for (const auto& [handle, record] : records_)
    all.emplace_back(record.port->index, record.engine, record.address.qpn);
  return all;
}

}  // namespace rdmad::resources
