#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/engine/handle.h"
#include "dataplane/engine/specs.h"
#include "dataplane/engine/wait_list.h"

namespace rdmad::engine {

// A peer's hold on an address handle. It outlives the peer's route while sends are in flight.
struct Path {
  std::shared_ptr<const device::AddressHandle> address_handle;
  uint32_t in_flight = 0;
  bool abandoned = false;
};

// Its size is a power of two, and what a datagram needs of it is in the first cache line.
struct alignas(64) Peer {
  uint64_t id = rings::kNoPeer;
  uint32_t qpn = 0;
  uint32_t qkey = 0;
  uint32_t mtu = 0;
  PeerRoute::Kind route = PeerRoute::Kind::kNone;
  bool route_requested = false;
  uint16_t lid = 0;
  std::unique_ptr<Path> path;
  uint64_t local_queue = 0;
  size_t local_engine = 0;
  os::Clock::time_point retry_at;
  Gid gid;
  uint64_t incarnation = 0;

  // For a message endpoint.
  uint16_t port = 0;          // Ours.
  bool in_touch : 1 = false;  // Messages have passed, and none has failed since.
  bool heard : 1 = false;     // It has sent a message, which may be unread.
  bool expired = false;       // The directory has lost it.
  // When Events::PeerFailed may next be called, in seconds of os::Clock. It fits the padding.
  uint32_t next_report = 0;
  transport::StreamHint stream;

  // Only to describe it as a sender.
  uint16_t pkey = 0;
  uint8_t service_level = 0;
  Protocol protocol = Protocol::kUnspecified;
  std::string name;

  Address address() const noexcept {
    return {gid,        protocol, lid,           qpn,
            qkey,       pkey,     service_level, mtu <= kMaxAddressMtu ? mtu : 0,
            incarnation};
  }
  transport::Remote remote() const noexcept { return {{gid.bytes, qpn, lid, port}, incarnation}; }
};

static_assert(sizeof(Peer) == 128);

// One engine's copy of an address vector. Engine thread only.
class PeerTable {
 public:
  // For a peer that is there already and has not moved, only makes it the one that its address maps
  // back to.
  void Add(const PeerSpec& spec);
  void Remove(uint64_t id);
  void SetRoute(uint64_t id, const PeerRoute& route);

  // `id` is untrusted.
  static Peer* Find(std::span<Peer> peers, uint64_t id) noexcept {
    const uint32_t slot = SlotOf(id);
    if (slot >= peers.size() || peers[slot].id != id || id == rings::kNoPeer) return nullptr;
    return &peers[slot];
  }
  Peer* Find(uint64_t id) noexcept { return Find(peers_, id); }
  std::span<Peer> all() noexcept { return peers_; }

  // The sender of a datagram, or kNoPeer. Within an InfiniBand subnet there may be no GID.
  uint64_t Identify(const Gid& gid, uint32_t qpn) noexcept {
    if (last_.first != GidKey(gid, qpn)) [[unlikely]]
      Remember(gid, qpn);
    return last_.second;
  }
  uint64_t Identify(uint16_t lid, uint32_t qpn) const noexcept;
  // Null if the table has no message endpoint of that incarnation.
  Peer* FindEndpoint(uint64_t incarnation) noexcept {
    const auto found = by_incarnation_.find(incarnation);
    return found != by_incarnation_.end() ? &peers_[SlotOf(found->second)] : nullptr;
  }
  // The sender of a message, or kNoPeer.
  uint64_t HearFromEndpoint(uint64_t incarnation) noexcept {
    Peer* peer = FindEndpoint(incarnation);
    if (peer == nullptr) return rings::kNoPeer;
    peer->in_touch = peer->heard = true;
    return peer->id;
  }

  std::span<const transport::Host> HostsOf(uint64_t incarnation) const noexcept {
    const auto found = hosts_.find(incarnation);
    return found != hosts_.end() ? found->second : std::span<const transport::Host>();
  }

  // The device has finished a send on `path`.
  void Release(Path* path) noexcept {
    if (--path->in_flight == 0 && path->abandoned) [[unlikely]]
      abandoned_.erase(path);
  }

  // Only what the control plane does not know: which peers have had messages.
  void Carry(Archive& archive);

  WaitList& waiters() noexcept { return waiters_; }

 private:
  using GidKey = std::pair<Gid, uint32_t>;
  using LidKey = std::pair<uint16_t, uint32_t>;

  void Remember(const Gid& gid, uint32_t qpn) noexcept;
  void DropPath(Peer& peer);

  std::vector<Peer> peers_;
  absl::flat_hash_map<GidKey, uint64_t> by_gid_;
  absl::flat_hash_map<LidKey, uint64_t> by_lid_;
  absl::flat_hash_map<uint64_t, uint64_t> by_incarnation_;  // Message endpoints, and only here.
  absl::flat_hash_map<uint64_t, std::vector<transport::Host>> hosts_;  // Of those with several.
  std::pair<GidKey, uint64_t> last_{};  // Datagrams come in runs from one sender.
  absl::flat_hash_map<Path*, std::unique_ptr<Path>> abandoned_;
  WaitList waiters_;
};

}  // namespace rdmad::engine
