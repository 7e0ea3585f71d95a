// For the daemon and the SDK, which share no library that knows the API.
#pragma once

#include "common/address/address.h"
#include "rdmad/v1/common.pb.h"

namespace rdmad {

inline v1::Address AddressMessage(const Address& address) {
  v1::Address message;
  message.set_gid(ToString(address.gid));
  message.set_protocol(static_cast<v1::Protocol>(address.protocol));
  message.set_lid(address.lid);
  message.set_qpn(address.qpn);
  message.set_qkey(address.qkey);
  message.set_pkey(address.pkey);
  message.set_sl(address.service_level);
  message.set_mtu(address.mtu);
  message.set_incarnation(address.incarnation);
  return message;
}

}  // namespace rdmad
