#include "dataplane/device/grh.h"

#include <cstring>

namespace rdmad::device {

bool HasGoodIpv4Header(const uint8_t* grh) noexcept {
  uint32_t sum = 0;
  for (size_t i = kGrhIpv4Offset; i < kGrhBytes; i += 2) sum += (grh[i] << 8) | grh[i + 1];
  return sum % 0xffff == 0;
}

GrhAddresses ParseGrh(const uint8_t* grh) noexcept {
  if (IsIpv4(grh)) return {Gid::FromIpv4(grh + 32), Gid::FromIpv4(grh + 36)};
  GrhAddresses addresses;
  std::memcpy(addresses.source.bytes.data(), grh + 8, 16);
  std::memcpy(addresses.destination.bytes.data(), grh + 24, 16);
  return addresses;
}

}  // namespace rdmad::device
