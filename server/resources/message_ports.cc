#include "server/resources/message_ports.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>

#include "dataplane/base/status.h"
#include "dataplane/os/mapping.h"
#include "server/resources/slots.h"

namespace rdmad::resources {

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
  engine::MessagePortSpec spec{.handle = engine::MakeHandle(NextGeneration(), 0),
                               .port = port.index,
                               .events = this,
                               .rc_events = port.info.has_rc ? &connector_ : nullptr,
                               .send_depth = std::min(128U, limit),
                               // An adapter drops what finds no buffer. Software devices queue it
                               // in the kernel, or are slow.
                               .receive_depth = std::min(port.info.hardware ? 512U : 256U, limit)};
  Record record{.port = &port, .engine = engine, .remains = std::make_shared<engine::Remains>()};
  for (uint32_t& label : record.flow_labels) label = WithFlowLabel({}).flow_label;

  spec.address = address;
  if (port.info.has_ud) RDMAD_RETURN_IF_ERROR(MakeQueuePair(port, spec, record));
  address.qpn =
      port.info.has_ud ? spec.queue->number() : kRcOnlyMark | (NewIncarnation() & 0xffffff);
  address.qkey = kTransportQkey;
  address.incarnation = NewIncarnation();
  spec.address = address;
  const Identity identity{spec.handle, address};
  control_.Call([&] {
    records_[identity.handle] = std::move(record);
    connector_.AddPort(identity.handle, port, engine, address);
    engines_[engine].Run([&](engine::Loop& loop) { loop.AddMessagePort(std::move(spec)); });
  });
  return identity;
}

absl::Status MessagePorts::MakeQueuePair(const Port& port, engine::MessagePortSpec& spec,
                                         Record& record) {
  RDMAD_ASSIGN_OR_RETURN(auto domain, port.device->CreateProtectionDomain());
  record.domain = reaper_.Adopt(std::move(domain));
  RDMAD_ASSIGN_OR_RETURN(os::SharedMemory shared,
                         os::SharedMemory::Create("rdmad-packets", spec.bytes(spec.address.mtu)));
  const auto memory = std::make_shared<os::Mapping>(std::move(shared.mapping));
  spec.memory = memory->bytes();
  RDMAD_ASSIGN_OR_RETURN(auto made_region, record.domain->Register(spec.memory));
  const auto region = reaper_.Adopt(std::move(made_region), record.domain, memory);
  spec.key = region->key();
  RDMAD_ASSIGN_OR_RETURN(auto completions,
                         port.device->CreateCompletionQueue(
                             record.engine, spec.send_depth + spec.receive_depth, spec.handle));
  spec.completions = reaper_.Adopt(std::move(completions));
  RDMAD_ASSIGN_OR_RETURN(
      auto queue, record.domain->CreateQueuePair(
                      *spec.completions, {spec.send_depth, spec.receive_depth, kTransportQkey}));
  spec.queue = record.queue =
      reaper_.Adopt(std::move(queue), record.domain, spec.completions, region, record.remains);
  return absl::OkStatus();
}

void MessagePorts::CloseAll() {
  connector_.Stop();
  std::vector<engine::Remains> remains;
  for (size_t i = 0; i < engines_.size(); ++i) {
    remains.push_back(engines_[i].Run(&engine::Loop::RemoveMessagePorts));
  }
  for (auto& [port, record] : records_) {
    *record.remains = remains[record.engine];
    for (const auto& [id, link] : record.links) {
      for (CachedHandle* handle : link.handles) cache_.Unpin(*handle);
    }
  }
  records_.clear();
}

void MessagePorts::Later(uint64_t port, std::function<void(Record&)> action) {
  control_.Post([this, port, action = std::move(action)] {
    if (const auto found = records_.find(port); found != records_.end()) action(found->second);
  });
}

void MessagePorts::LinkWanted(uint64_t port, transport::LinkId link, const Address& peer) {
  Later(port, [this, port, link, peer](Record& record) {
    PendingLink& pending = record.links[link];
    const Port& source = *record.port;
    for (const uint32_t label : record.flow_labels) {
      const absl::StatusOr<Route> route =
          source.problem.ok()
              ? PlanRoute(source.state.gids, peer, {.flow_label = label}, source.netdev)
              : source.problem;
      if (!route.ok()) {
        spdlog::warn("cannot send messages to {}: {}", ToString(peer),
                     std::string(route.status().message()));
        break;
      }
      pending.handles.push_back(&cache_.Find(record.domain, source, *route));
      pending.handles.back()->for_link = true;
    }
    PinAll(port, pending, link);
  });
}

void MessagePorts::PinAll(uint64_t port, PendingLink& pending, transport::LinkId link) {
  const auto settled = [this, port, link] {
    Later(port, [this, port, link](Record& record) { OnSettled(port, record, link); });
  };
  ++pending.attempts;
  pending.unsettled = pending.handles.size() + 1;
  for (CachedHandle* handle : pending.handles) cache_.Pin(*handle, settled);
  settled();
}

void MessagePorts::OnSettled(uint64_t port, Record& record, transport::LinkId link) {
  const auto found = record.links.find(link);
  if (found == record.links.end() || --found->second.unsettled != 0) return;
  engine::LinkHandles handles;
  for (const CachedHandle* cached : found->second.handles) {
    if (cached->handle != nullptr) handles.push_back(cached->handle);
  }
  // The kernel gives a handle time for one ARP request, and a lossy network can lose that.
  constexpr int kMaxAttempts = 5;
  PendingLink& pending = found->second;
  if (handles.empty() && !pending.handles.empty() && pending.attempts < kMaxAttempts) {
    PinAll(port, pending, link);
    for (CachedHandle* handle : pending.handles) cache_.Unpin(*handle);
    return;
  }
  engines_[record.engine].Run([&](engine::Loop& loop) { loop.SetLink(link, std::move(handles)); });
}

void MessagePorts::LinkClosed(uint64_t port, transport::LinkId link) {
  Later(port, [this, link](Record& record) {
    const auto node = record.links.extract(link);
    for (CachedHandle* handle : node.mapped().handles) cache_.Unpin(*handle);
  });
}

void MessagePorts::PortHalted(uint64_t port) {
  Later(port, [this, port](Record& record) {
    workers_.Post([this, port, queue = record.queue, engine = record.engine] {
      const absl::Status status = queue->Reset();
      if (!status.ok()) spdlog::error("{}", std::string(status.message()));
      engines_[engine].Run([&](engine::Loop& loop) { loop.FinishReset(port, status.ok()); });
    });
  });
}

}  // namespace rdmad::resources
