#pragma once

#include "common/address/address.h"
#include "common/rings/peer_record.h"

namespace rdmad {

inline rings::PackedAddress Pack(const Address& address) {
  return {address.gid.bytes, address.incarnation,   address.qpn,
          address.qkey,      address.mtu,           address.lid,
          address.pkey,      address.service_level, static_cast<uint8_t>(address.protocol)};
}

// It checks nothing.
inline Address Unpack(const rings::PackedAddress& packed) {
  return {{packed.gid},         static_cast<Protocol>(packed.protocol),
          packed.lid,           packed.qpn,
          packed.qkey,          packed.pkey,
          packed.service_level, packed.mtu,
          packed.incarnation};
}

}  // namespace rdmad
