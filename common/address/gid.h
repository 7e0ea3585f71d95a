#pragma once

#include <endian.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace rdmad {

// A 128-bit port address in network byte order. On RoCE it is an IPv6 or IPv4-mapped address.
struct Gid {
  std::array<uint8_t, 16> bytes{};

  // `ipv4` points at four bytes in network order.
  static Gid FromIpv4(const uint8_t* ipv4) {
    // Built in a register: reading it back soon after several narrow stores would stall.
    using Words = uint32_t __attribute__((vector_size(16)));
    uint32_t address;
    std::memcpy(&address, ipv4, sizeof address);
    const Words words = {0, 0, htobe32(0xffff), address};
    Gid gid;
    std::memcpy(gid.bytes.data(), &words, sizeof words);
    return gid;
  }

  bool IsZero() const { return *this == Gid{}; }
  bool IsIpv4() const { return std::memcmp(bytes.data(), "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12) == 0; }
  // All zeros or, as InfiniBand shows an unused slot, the default prefix with no GUID.
  bool IsEmptySlot() const { return IsZero() || *this == Gid{{0xfe, 0x80}}; }
  bool IsLinkLocal() const;  // fe80::/10 or 169.254/16.
  bool IsLoopback() const;   // ::1 or 127/8.
  bool IsMulticast() const;  // ff00::/8, 224/4 or the IPv4 broadcast address.

  friend bool operator==(const Gid& a, const Gid& b) {
    return std::memcmp(a.bytes.data(), b.bytes.data(), sizeof a.bytes) == 0;
  }
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Gid& gid) {
    return Hash::combine_contiguous(std::move(hash), gid.bytes.data(), gid.bytes.size());
  }
};

// As inet_ntop prints it: "::ffff:192.0.2.10".
std::string ToString(const Gid& gid);

// As `ip` takes it: "192.0.2.10".
std::string ToIpString(const Gid& gid);

// One word: an IP address, 32 hex digits, or sixteen bytes between colons. The zero GID is allowed.
absl::StatusOr<Gid> ParseGid(std::string_view text);

// How many leading bits of the 128 are equal.
int CommonPrefixBits(const Gid& a, const Gid& b);

}  // namespace rdmad
