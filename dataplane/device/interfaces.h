// The network interfaces of this process's namespace, as both back ends need them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/address/gid_choice.h"

namespace rdmad::device {

struct InterfaceAddress {
  std::string netdev;
  Gid gid;
  int prefix_length = 0;  // In bits of the address's own family.
  Tenure tenure = Tenure::kPermanent;
};

// It leaves out those that the kernel is still checking for duplicates, or has found to be such.
absl::StatusOr<std::vector<InterfaceAddress>> ListInterfaceAddresses();

// 0 if the interface does not say.
uint32_t InterfaceSpeedMbps(const std::string& netdev);

}  // namespace rdmad::device
