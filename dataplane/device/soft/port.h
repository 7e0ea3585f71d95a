// The local IP addresses that a soft device stands on.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "dataplane/device/device.h"

namespace rdmad::device::soft {

// One address, or all those of an interface.
struct Location {
  std::string device_name;  // "soft:127.0.0.2" or "soft:eth0".
  std::string netdev;
  std::optional<Gid> only;
};

// `where` is an IP address of this host, or an interface.
absl::StatusOr<Location> FindLocation(const std::string& where);

// NOT_FOUND once the interface is gone. The GID table has the best address first, and a link-local
// one only for want of any other.
absl::StatusOr<PortState> ReadPort(const Location& location);

// One of those addresses.
struct LocalAddress {
  Gid gid;
  uint32_t interface_index = 0;
  std::string device_name;
};

}  // namespace rdmad::device::soft
