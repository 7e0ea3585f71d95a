#include "dataplane/engine/messenger.h"

#include <algorithm>

namespace rdmad::engine {

void Messenger::AddPort(Context& context, Port& port, MessagePortSpec spec) {
  ports_.push_back(std::make_unique<MessagePort>(context, port, std::move(spec), transport_));
}

std::vector<std::shared_ptr<const void>> Messenger::Detach() {
  std::vector<std::shared_ptr<const void>> needed;
  for (const auto& port : ports_) port->Detach(needed);
  for (const auto& [id, link] : links_) {
    needed.insert(needed.end(), link.handles.begin(), link.handles.end());
  }
  return needed;
}

size_t Messenger::RunTransport() noexcept {
  const transport::Time now = TransportNow();
  while (!new_local_links_.empty()) {
    transport_.SetLinkPaths(new_local_links_.back(), 1);
    new_local_links_.pop_back();
  }
  const size_t sent = transport_.Poll(now);
  for (const auto& port : ports_) port->Flush(now);
  return sent;
}

uint32_t Messenger::OpenLink(transport::LinkId id, const transport::Host& host) {
  // A peer is given only a port that its endpoint has opened.
  MessagePort& port = **std::find_if(ports_.begin(), ports_.end(), [&](const auto& candidate) {
    return candidate->self().port == host.port;
  });
  const bool local = host == port.self();
  links_[id] = {.port = &port, .qpn = host.qpn, .local = local};
  last_link_ = {};
  if (local) {
    new_local_links_.push_back(id);
  } else {
    port.WantLink(id, host);
  }
  return port.mtu();
}

void Messenger::SetLink(transport::LinkId link, LinkHandles handles) {
  const auto found = links_.find(link);
  if (found == links_.end()) return;
  found->second.handles = std::move(handles);
  transport_.SetLinkPaths(link, found->second.handles.size());
}

void Messenger::CloseLink(transport::LinkId id) {
  MessageLink link = std::move(links_.extract(id).mapped());
  last_link_ = {};
  if (!link.local) link.port->CloseLink(id, std::move(link.handles));
}

const MessageLink& Messenger::LinkOf(transport::LinkId id) noexcept {
  if (last_link_.first != id) last_link_ = {id, &links_.find(id)->second};
  return *last_link_.second;
}

std::span<std::byte> Messenger::NextPacket(transport::LinkId id) {
  const MessageLink& link = LinkOf(id);
  return link.port->NextPacket(link);
}

void Messenger::SendPacket(transport::LinkId id, uint8_t path, size_t bytes) {
  const MessageLink& link = LinkOf(id);
  link.port->SendPacket(link, path, bytes);
}

}  // namespace rdmad::engine
