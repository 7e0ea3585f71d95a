#include "dataplane/engine/peer_table.h"

#include <limits>

namespace rdmad::engine {
namespace {

template <typename Map>
void EraseIfMapsTo(Map& map, const typename Map::key_type& key, uint64_t id) {
  if (const auto found = map.find(key); found != map.end() && found->second == id) map.erase(found);
}

}  // namespace

void PeerTable::Add(const PeerSpec& spec) {
  const Address& address = spec.address;
  const uint32_t slot = SlotOf(spec.id);
  if (slot >= peers_.size()) peers_.resize(slot + 1);
  if (peers_[slot].id != spec.id || spec.moved) {
    const bool in_touch = spec.moved && peers_[slot].in_touch;
    const bool heard = spec.moved && peers_[slot].heard;
    if (spec.moved) Remove(spec.id);
    peers_[slot] = {
        .id = spec.id,
        .qpn = address.qpn,
        .qkey = address.qkey,
        .mtu = address.mtu != 0 ? address.mtu : std::numeric_limits<uint32_t>::max(),
        .route = spec.reachable ? PeerRoute::Kind::kNone : PeerRoute::Kind::kUnreachable,
        .lid = address.lid,
        .gid = address.gid,
        .incarnation = address.incarnation,
        .port = spec.port,
        .in_touch = in_touch,
        .heard = heard,
        .pkey = address.pkey,
        .service_level = address.service_level,
        .protocol = address.protocol,
        .name = spec.name};
  }
  if (spec.hidden) return;
  if (address.qkey == kTransportQkey) {
    by_incarnation_[address.incarnation] = spec.id;
    if (!spec.hosts.empty()) hosts_[address.incarnation] = spec.hosts;
    return;
  }
  by_gid_[{address.gid, address.qpn}] = spec.id;
  if (address.lid != 0) by_lid_[{address.lid, address.qpn}] = spec.id;
  last_ = {};
}

void PeerTable::Remove(uint64_t id) {
  Peer* peer = Find(id);
  if (peer == nullptr) return;
  hosts_.erase(peer->incarnation);
  EraseIfMapsTo(by_incarnation_, peer->incarnation, id);
  EraseIfMapsTo(by_gid_, {peer->gid, peer->qpn}, id);
  EraseIfMapsTo(by_lid_, {peer->lid, peer->qpn}, id);
  last_ = {};
  DropPath(*peer);
  *peer = {};
  waiters_.WakeAll();
}

void PeerTable::SetRoute(uint64_t id, const PeerRoute& route) {
  Peer* peer = Find(id);
  if (peer == nullptr) return;
  DropPath(*peer);
  if (route.kind == PeerRoute::Kind::kDevice) {
    peer->path = std::make_unique<Path>(Path{route.address_handle});
  }
  peer->route = route.kind;
  peer->route_requested = false;
  peer->local_queue = route.local_queue;
  peer->local_engine = route.local_engine;
  peer->retry_at = route.retry_at;
  waiters_.WakeAll();
}

uint64_t PeerTable::Identify(uint16_t lid, uint32_t qpn) const noexcept {
  const auto found = by_lid_.find(LidKey(lid, qpn));
  return found != by_lid_.end() ? found->second : rings::kNoPeer;
}

[[gnu::noinline]] void PeerTable::Remember(const Gid& gid, uint32_t qpn) noexcept {
  const GidKey key(gid, qpn);
  const auto found = by_gid_.find(key);
  last_ = {key, found != by_gid_.end() ? found->second : rings::kNoPeer};
}

void PeerTable::DropPath(Peer& peer) {
  std::unique_ptr<Path> path = std::move(peer.path);
  if (path == nullptr || path->in_flight == 0) return;
  path->abandoned = true;
  Path* const key = path.get();
  abandoned_.emplace(key, std::move(path));
}

void PeerTable::Carry(Archive& archive) {
  struct Contact {
    uint64_t id;
    bool in_touch;
    bool heard;
  };
  std::vector<Contact> contacts;
  for (const Peer& peer : archive.loading() ? std::span<Peer>() : all()) {
    if (peer.in_touch || peer.heard) contacts.push_back({peer.id, peer.in_touch, peer.heard});
  }
  archive(contacts);
  for (const Contact& contact : contacts) {
    Peer* peer = Find(contact.id);
    if (peer == nullptr) continue;
    peer->in_touch = contact.in_touch;
    peer->heard = contact.heard;
  }
}

}  // namespace rdmad::engine
