#include "dataplane/device/grh.h"

#include <cstring>

namespace rdmad::device {
namespace {

constexpr size_t kIpv4Offset = 20;

bool HasGoodIpv4Checksum(const uint8_t* header) {
  uint32_t sum = 0;
  for (size_t i = 0; i < 20; i += 2) sum += (header[i] << 8) | header[i + 1];
  return sum % 0xffff == 0;
}

bool IsIpv4(const uint8_t* grh) {
  const uint8_t* ipv4 = grh + kIpv4Offset;
  // Soft-RoCE leaves the checksum unset on packets to itself, so it only settles the doubtful case:
  // junk that looks like an IPv6 header.
  if (grh[0] >> 4 != 6) return ipv4[0] >> 4 == 4;
  return ipv4[0] == 0x45 && HasGoodIpv4Checksum(ipv4);
}

}  // namespace

GrhAddresses ParseGrh(const uint8_t* grh) noexcept {
  if (IsIpv4(grh)) return {Gid::FromIpv4(grh + 32), Gid::FromIpv4(grh + 36)};
  GrhAddresses addresses;
  std::memcpy(addresses.source.bytes.data(), grh + 8, 16);
  std::memcpy(addresses.destination.bytes.data(), grh + 24, 16);
  return addresses;
}

}  // namespace rdmad::device
