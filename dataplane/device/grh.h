#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "common/address/gid.h"

namespace rdmad::device {

inline constexpr size_t kGrhBytes = 40;

struct GrhAddresses {
  Gid source;
  Gid destination;
};

inline constexpr size_t kGrhIpv4Offset = 20;

[[gnu::pure]] bool HasGoodIpv4Header(const uint8_t* grh) noexcept;

inline bool IsIpv4(const uint8_t* grh) noexcept {
  // Soft-RoCE leaves the checksum unset on packets to itself, so it only settles the doubtful case:
  // junk that looks like an IPv6 header.
  if (grh[0] >> 4 != 6) return grh[kGrhIpv4Offset] >> 4 == 4;
  return grh[kGrhIpv4Offset] == 0x45 && HasGoodIpv4Header(grh);
}

// Whether a switch has set both ECN bits. Only RoCE v2, which is UDP, has them.
inline bool HasCongestionMark(const uint8_t* grh, bool ipv4) noexcept {
  constexpr uint8_t kUdp = 17;
  return ipv4 ? (grh[kGrhIpv4Offset + 1] & 3) == 3 : (grh[1] & 0x30) == 0x30 && grh[6] == kUdp;
}

// Whether ParseGrh gives the same for `grh` as for a `known` one that is IPv4, or that is not.
inline bool SameIpv4Addresses(const uint8_t* grh, const uint8_t* known) noexcept {
  return std::memcmp(grh + 32, known + 32, 8) == 0 && IsIpv4(grh);
}
inline bool SameGids(const uint8_t* grh, const uint8_t* known) noexcept {
  return std::memcmp(grh + 8, known + 8, 32) == 0 && !IsIpv4(grh);
}

// Reads the header of a UD receive: a GRH or IPv6 header, or 20 bytes of junk and an IPv4 header.
inline GrhAddresses ParseGrh(const uint8_t* grh) noexcept {
  if (IsIpv4(grh)) return {Gid::FromIpv4(grh + 32), Gid::FromIpv4(grh + 36)};
  GrhAddresses addresses;
  std::memcpy(addresses.source.bytes.data(), grh + 8, 16);
  std::memcpy(addresses.destination.bytes.data(), grh + 24, 16);
  return addresses;
}

}  // namespace rdmad::device
