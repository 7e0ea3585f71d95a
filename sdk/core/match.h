#pragma once

#include <algorithm>

#include "sdk/core/arrival.h"

namespace rdmad::core {

// Which messages a receive takes. Each null field stands for any.
struct Match {
  bool any() const { return peer == nullptr && tag == nullptr; }

  bool Takes(const Arrival& arrival) const {
    if (tag != nullptr && ((*tag ^ arrival.tag()) & ~ignored_bits) != 0) return false;
    if (peer == nullptr) return true;
    const Peer& sender = arrival.sender->peer;
    if (const std::string_view name = NameToFind(*peer); !name.empty()) return name == sender.name;
    const rdmad_address& wanted = peer->address;
    return wanted.incarnation == sender.address.incarnation &&
           (wanted.incarnation != 0 || (wanted.qpn == sender.address.qpn &&
                                        std::ranges::equal(wanted.gid, sender.address.gid)));
  }

  const rdmad_peer* peer = nullptr;
  const uint64_t* tag = nullptr;
  uint64_t ignored_bits = 0;  // Of the tag.
};

}  // namespace rdmad::core
