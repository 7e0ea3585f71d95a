#include "dataplane/transport/core.h"

#include <cassert>

namespace rdmad::transport {

Core::Core(const Config& settings, Network& wire_side, Lanes* connections)
    : config(settings),
      network(wire_side),
      lanes(connections),
      random(settings.seed),
      flows(config.flow_slots, config.before_wrap != 0
                                   ? wire::kInvalidGeneration - config.before_wrap
                                   : static_cast<uint32_t>(Random())),
      stash(config.stash_slots, config.mtu),
      queue_shares(config.receive_queue),
      links(Random()),
      senders(Random()),
      receivers(Random()) {
  assert(config.mtu >= kMinMtu && config.mtu <= UINT16_MAX);
  assert(config.eager_bytes <= kMaxEagerBytes);
  assert(config.flow_slots <= 1U << (32 - wire::kGenerationBits));
  assert(config.max_links <= 1U << kLinkSlotBits);
  assert(config.max_streams <= 1U << Slab<Sender>::kSlotBits);
}

Link* Core::LinkTo(const Host& host) {
  if (const auto known = links_by_host.find(host); known != links_by_host.end()) {
    return known->second;
  }
  if (links.size() == config.max_links) return nullptr;
  Link& link = links.Add(*this, host);
  links_by_host[host] = &link;
  if (next_sweep == kNever) next_sweep = now;
  link.SetOwnMtu(network.OpenLink(link.ticket(), host));
  return &link;
}

void Core::RemoveLink(Link& link) {
  network.CloseLink(link.ticket());
  links_by_host.erase(link.host());
  links.Remove(link.ticket());
}

}  // namespace rdmad::transport
