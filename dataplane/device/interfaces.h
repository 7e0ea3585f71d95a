// The network interfaces of this process's namespace, as both back ends need them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/address/gid.h"

namespace rdmad::device {

struct InterfaceAddress {
  std::string netdev;
  Gid gid;
  int prefix_length = 0;  // In bits of the address's own family.
};

absl::StatusOr<std::vector<InterfaceAddress>> ListInterfaceAddresses();

}  // namespace rdmad::device
