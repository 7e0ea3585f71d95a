#include "dataplane/engine/messenger.h"

#include <algorithm>

namespace rdmad::engine {

void Messenger::AddPort(Context& context, Port& port, MessagePortSpec spec) {
  RcEvents* const rc_events = spec.rc_events;
  ports_.push_back(std::make_unique<MessagePort>(context, port, std::move(spec), transport_));
  if (rc_events != nullptr) rc_.Serve(ports_.back()->self(), ports_.back()->handle(), *rc_events);
}

std::vector<std::shared_ptr<const void>> Messenger::Detach() {
  std::vector<std::shared_ptr<const void>> needed;
  rc_.CloseAll();
  for (const auto& port : ports_) port->Detach(needed);
  for (const auto& [id, link] : links_) {
    needed.insert(needed.end(), link.handles.begin(), link.handles.end());
  }
  return needed;
}

size_t Messenger::RunTransport() noexcept {
  const transport::Time now = TransportNow();
  while (!new_links_.empty()) {
    const auto [link, paths] = new_links_.back();
    new_links_.pop_back();  // First, since a stream that fails over can add another.
    transport_.SetLinkPaths(link, paths, now);
  }
  const size_t sent = transport_.Poll(now);
  for (const auto& port : ports_) port->Flush(now);
  rc_.Flush();
  return sent;
}

MessageLink Messenger::PlanLink(const transport::Host& host) const {
  // A peer is given only a port that its endpoint has opened.
  MessagePort& port = **std::find_if(ports_.begin(), ports_.end(), [&](const auto& candidate) {
    return candidate->self().port == host.port;
  });
  const bool local = host == port.self();
  const bool over_rc = !local && (IsRcOnly(host.qpn) || IsRcOnly(port.self().qpn));
  return {.port = &port, .host = host, .local = local, .over_rc = over_rc};
}

uint32_t Messenger::OpenLink(transport::LinkId id, const transport::Host& host) {
  const MessageLink& link = links_[id] = PlanLink(host);
  last_link_ = {};
  if (link.local || link.over_rc) {
    new_links_.emplace_back(id, link.local || rc_.Serves(host) ? 1 : 0);
  } else {
    link.port->WantLink(id, host);
  }
  return link.mtu();
}

void Messenger::RefreshMtus() {
  transport_.SetMtus([this](const transport::Host& host) { return PlanLink(host).mtu(); });
}

void Messenger::OnSilence(transport::LinkId id) {
  const MessageLink& link = LinkOf(id);
  if (!link.local && !link.over_rc) link.port->OnSilence(id);
}

void Messenger::OnFailover(transport::LinkId id) {
  const MessageLink& link = LinkOf(id);
  if (!link.local && !link.over_rc) link.port->OnFailover(id);
}

void Messenger::OnNarrowPath(transport::LinkId id, uint32_t mtu) {
  const MessageLink& link = LinkOf(id);
  if (!link.local && !link.over_rc) link.port->OnNarrowPath(id, mtu);
}

void Messenger::SetLink(transport::LinkId link, LinkHandles handles) {
  const auto found = links_.find(link);
  if (found == links_.end()) return;
  found->second.port->Retire(std::exchange(found->second.handles, std::move(handles)));
  transport_.SetLinkPaths(link, found->second.handles.size(), TransportNow());
}

void Messenger::CloseLink(transport::LinkId id) {
  MessageLink link = std::move(links_.extract(id).mapped());
  last_link_ = {};
  rc_.ForgetHost(link.host);
  if (!link.local && !link.over_rc) link.port->CloseLink(id, std::move(link.handles));
}

const MessageLink& Messenger::LinkOf(transport::LinkId id) noexcept {
  if (last_link_.first != id) last_link_ = {id, &links_.find(id)->second};
  return *last_link_.second;
}

std::span<std::byte> Messenger::NextPacket(transport::LinkId id) {
  const MessageLink& link = LinkOf(id);
  return link.over_rc ? rc_.NextPacket(link.host) : link.port->NextPacket(link);
}

void Messenger::SendPacket(transport::LinkId id, uint8_t path, size_t bytes) {
  const MessageLink& link = LinkOf(id);
  if (link.over_rc) return rc_.SendPacket(link.host, bytes);
  link.port->SendPacket(link, path, bytes);
}

std::function<transport::Host(const transport::Host&)> Messenger::CarryPorts(Archive& archive,
                                                                             const PortMap& ports,
                                                                             bool& moved) {
  std::vector<transport::Host> former;
  former.reserve(ports_.size());
  for (const auto& port : ports_) former.push_back(port->self());
  archive(former);
  // By the predecessor's number: its own address there, and ours. One that has gone gets our first.
  std::map<uint16_t, std::pair<transport::Host, transport::Host>> selves;
  for (const transport::Host& self : former) {
    const auto same = std::ranges::find_if(ports_, [&](const auto& port) {
      return ports.contains(self.port) && port->self().port == ports.at(self.port);
    });
    const transport::Host& ours = (same != ports_.end() ? *same : ports_.front())->self();
    selves[self.port] = {self, ours};
    moved |= !self.SameQueuePair(ours);
  }
  return [selves, first = ports_.front()->self().port](transport::Host host) {
    const auto found = selves.find(host.port);
    if (found != selves.end() && host == found->second.first) return found->second.second;
    host.port = found != selves.end() ? found->second.second.port : first;
    return host;
  };
}

}  // namespace rdmad::engine
