// A peer's name and address, as they lie in shared memory and on attach.sock.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "common/base/names.h"

namespace rdmad::rings {

// Up to `Capacity` bytes in a fixed place. Its size may be corrupt, and is never trusted.
template <size_t Capacity>
struct FixedText {
  // Longer text is cut short.
  void Set(std::string_view text) { size = text.copy(bytes.data(), Capacity); }
  std::string_view view() const { return {bytes.data(), std::min<size_t>(size, Capacity)}; }

  uint64_t size = 0;
  std::array<char, Capacity> bytes{};
};

// The fields of rdmad::Address, with no padding.
struct PackedAddress {
  std::array<uint8_t, 16> gid{};
  uint64_t incarnation = 0;
  uint32_t qpn = 0;
  uint32_t qkey = 0;
  uint32_t mtu = 0;
  uint16_t lid = 0;
  uint16_t pkey = 0;
  uint8_t service_level = 0;
  uint8_t protocol = 0;
  std::array<uint8_t, 6> reserved{};
};

struct PeerRecord {
  PackedAddress address;
  FixedText<kMaxNameBytes> name;
};

static_assert(std::has_unique_object_representations_v<PeerRecord>);

}  // namespace rdmad::rings
