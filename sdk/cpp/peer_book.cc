#include "sdk/cpp/peer_book.h"

#include <algorithm>
#include <thread>

#include "common/base/text.h"
#include "rdmad/addresses.h"

namespace rdmad::sdk {
namespace {

// Peers come and go, so each cache starts afresh when it is full.
constexpr size_t kMaxCachedPeers = 65536;
constexpr size_t kMaxInsertedPeers = 4096;
constexpr std::chrono::seconds kRestartCheckTimeout{5};
constexpr std::chrono::milliseconds kRestartCheckPause{2};

}  // namespace

absl::StatusOr<Destination> PeerBook::Locate(const Peer& peer) {
  if (peer.name.empty() || (peer.address.incarnation != 0 && raw_.carries_messages())) {
    return LocateAddress(peer.address);
  }
  if (const auto known = by_name_.find(peer.name); known != by_name_.end()) return known->second;
  RDMAD_ASSIGN_OR_RETURN(const v1::Entry entry, raw_.FindPeer(peer.name));
  if (by_name_.size() >= kMaxCachedPeers) by_name_.clear();
  return by_name_[peer.name] = ToDestination(entry);
}

absl::StatusOr<uint32_t> PeerBook::MtuTowards(std::string_view name) {
  RDMAD_RETURN_IF_ERROR(ValidateName("peer name", name));
  RDMAD_ASSIGN_OR_RETURN(const Destination destination, Locate({.name = std::string(name)}));
  return destination.mtu;
}

absl::StatusOr<Destination> PeerBook::LocateAddress(const Address& address) {
  const AddressKey key = KeyOf(address);
  if (const auto known = by_address_.find(key); known != by_address_.end()) return known->second;
  if (address_order_.size() >= kMaxInsertedPeers) {
    // Anybody can send to us, so answering must not fill the daemon's vector. A member's entry
    // refuses to go.
    if (const auto oldest = by_address_.extract(address_order_.front())) {
      raw_.RemovePeer(oldest.mapped().id).IgnoreError();
    }
    address_order_.pop_front();
  }
  RDMAD_ASSIGN_OR_RETURN(const v1::Entry entry, raw_.InsertPeer(address));
  address_order_.push_back(key);
  return by_address_[key] = ToDestination(entry);
}

void PeerBook::Forget(const Peer& peer, uint64_t id) {
  if (const auto known = by_name_.find(peer.name);
      known != by_name_.end() && known->second.id == id) {
    by_name_.erase(known);
  }
  if (const auto known = by_address_.find(KeyOf(peer.address));
      known != by_address_.end() && known->second.id == id) {
    by_address_.erase(known);
    raw_.RemovePeer(id).IgnoreError();
  }
}

Peer PeerBook::Sender(const rings::Completion& completion) {
  const bool stranger = (completion.flags & rings::kStranger) != 0;
  if (const auto known = senders_.find(completion.peer); !stranger && known != senders_.end()) {
    return known->second;
  }
  Peer peer{.address = {.gid = {completion.source_gid},
                        .lid = completion.source_lid,
                        .qpn = completion.source_qpn,
                        .qkey = raw_.description().queue_pair().address().qkey(),
                        .service_level = completion.service_level,
                        .incarnation = stranger ? completion.peer : 0}};
  if (stranger || completion.peer == rings::kNoPeer) return peer;
  if (const absl::StatusOr<v1::Entry> entry = raw_.DescribePeer(completion.peer); entry.ok()) {
    peer = {entry->name(), FromMessage(entry->address())};
  }
  if (senders_.size() >= kMaxCachedPeers) senders_.clear();
  return senders_[completion.peer] = peer;
}

bool PeerBook::HasRestarted(const std::string& name, uint64_t incarnation) const {
  if (name.empty()) return false;
  v1::ResolveRequest request;
  request.set_group(raw_.description().group());
  request.set_name(name);
  const Deadline give_up = After(kRestartCheckTimeout);
  const auto member = raw_.client().Call(&v1::Directory::Stub::Resolve, request, give_up);
  if (!member.ok() || member->address().incarnation() == incarnation) return false;
  // The vector can be a moment behind the directory.
  while (os::Clock::now() < give_up) {
    const absl::StatusOr<v1::Entry> entry = raw_.FindPeer(name);
    if (!entry.ok() || entry->address().incarnation() != incarnation) break;
    std::this_thread::sleep_for(kRestartCheckPause);
  }
  return true;
}

PeerBook::AddressKey PeerBook::KeyOf(const Address& address) {
  return {address.gid.bytes, address.protocol,      address.lid, address.qpn,        address.qkey,
          address.pkey,      address.service_level, address.mtu, address.incarnation};
}

Destination PeerBook::ToDestination(const v1::Entry& entry) const {
  const uint32_t theirs = entry.address().mtu();
  return {entry.peer_id(), theirs == 0 ? raw_.mtu() : std::min(raw_.mtu(), theirs),
          entry.address().incarnation()};
}

}  // namespace rdmad::sdk
