#pragma once

#include <bit>
#include <string>
#include <string_view>

#include "common/rings/peer_record.h"
#include "rdmad/rdmad.h"

namespace rdmad::core {

// A sender or a destination. Its name is empty if it is no member of the group.
struct Peer {
  static Peer Of(const rings::PeerRecord& record) {
    return {std::string(record.name.view()), std::bit_cast<rdmad_address>(record.address)};
  }
  static Peer Of(const rdmad_peer& peer) {
    return {peer.name != nullptr ? peer.name : "", peer.address};
  }

  rdmad_peer view() const { return {name.c_str(), address}; }

  std::string name;
  rdmad_address address{};
};

// The name by which to reach it, or empty if it is to be reached by its address.
inline std::string_view NameToFind(const rdmad_peer& peer) {
  return peer.name != nullptr && peer.address.incarnation == 0 ? peer.name : "";
}

}  // namespace rdmad::core
