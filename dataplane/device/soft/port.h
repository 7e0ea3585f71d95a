// The local IP address that a soft device stands on.
#pragma once

#include <cstdint>
#include <string>

#include "dataplane/device/device.h"
#include "dataplane/device/interfaces.h"

namespace rdmad::device::soft {

struct LocalAddress : InterfaceAddress {
  std::string device_name;  // "soft:127.0.0.2" or "soft:eth0".
  uint32_t interface_index = 0;
};

// `where` is an IP address of this host, or an interface, whose best address is then taken.
absl::StatusOr<LocalAddress> FindLocalAddress(const std::string& where);

// NOT_FOUND once the interface is gone. The GID table is empty while it lacks the address.
absl::StatusOr<PortState> ReadPort(const LocalAddress& local);

}  // namespace rdmad::device::soft
