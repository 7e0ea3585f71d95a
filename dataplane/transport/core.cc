#include "dataplane/transport/core.h"

#include <cassert>

namespace rdmad::transport {

Core::Core(const Config& settings, Network& wire_side, Secrets& keys, RcTransfers* connections)
    : config(settings),
      network(wire_side),
      rc(connections),
      secrets(keys),
      origin(Random()),
      flows(config.flow_slots, config.before_wrap != 0
                                   ? wire::kInvalidGeneration - config.before_wrap
                                   : static_cast<uint32_t>(Random())),
      stash(config.stash_slots, config.mtu),
      queue_shares(config.receive_queue),
      links([count = uint64_t{0}]() mutable { return ++count; }),
      // Whoever knows a stream's ticket can speak on it.
      senders([this] { return Random(); }),
      receivers([this] { return Random(); }),
      link_shares(config.max_links),
      stream_shares(config.max_streams) {
  assert(config.mtu >= kMinMtu && config.mtu <= UINT16_MAX);
  assert(config.eager_bytes <= kMaxEagerBytes);
  assert(config.flow_slots <= 1U << (32 - wire::kGenerationBits));
  assert(config.max_links <= 1U << kLinkSlotBits);
  assert(config.max_streams <= 1U << Slab<Sender>::kSlotBits);
}

Link* Core::LinkTo(const Host& host, Owner owner) {
  if (const auto known = links_by_host.find(host); known != links_by_host.end()) {
    known->second->RetryIfPathless();
    return known->second;
  }
  if (!link_shares.HasRoom(owner)) return nullptr;
  link_shares.Add(owner);
  Link& link = links.Add(*this, host, owner);
  links_by_host[host] = &link;
  if (next_sweep == kNever) next_sweep = now;
  link.SetOwnMtu(network.OpenLink(link.ticket(), host));
  return &link;
}

void Core::RemoveLink(Link& link) {
  network.CloseLink(link.ticket());
  link_shares.Remove(link.creator());
  links_by_host.erase(link.host());
  links.Remove(link.ticket());
}

}  // namespace rdmad::transport
