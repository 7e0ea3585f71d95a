// The UDP payload of a RoCEv2 UD packet: BTH, DETH, an optional immediate, the payload, zeros up to
// a multiple of four bytes, and the ICRC.
#pragma once

#include <endian.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "common/address/gid.h"
#include "dataplane/device/grh.h"

namespace rdmad::device::soft {

inline constexpr uint16_t kRocePort = 4791;
inline constexpr uint8_t kSendOnly = 0x64;
inline constexpr uint8_t kSendOnlyWithImmediate = 0x65;

inline constexpr size_t kBthBytes = 12;
inline constexpr size_t kHeaderBytes = kBthBytes + 8;
inline constexpr size_t kImmediateBytes = 4;
inline constexpr size_t kIcrcBytes = 4;
inline constexpr size_t kUdpHeaderBytes = 8;
inline constexpr size_t kMaxMtu = 4096;
inline constexpr size_t kMaxPacketBytes = kHeaderBytes + kImmediateBytes + kMaxMtu + kIcrcBytes;

// The destination QPN is the low 24 bits of the word here. The byte above them holds congestion
// marks, which switches may change.
inline constexpr size_t kQpnWordOffset = 4;
inline constexpr uint32_t kLow24Bits = 0xffffff;

// The parts of the IP and UDP headers that stay the same from packet to packet.
struct Flow {
  Gid source;
  Gid destination;
  uint16_t source_port = 0;

  friend bool operator==(const Flow&, const Flow&) = default;
};

inline uint32_t LoadBig32(const uint8_t* from) {
  uint32_t value;
  std::memcpy(&value, from, sizeof value);
  return be32toh(value);
}

inline void StoreBig32(uint8_t* to, uint32_t value) {
  value = htobe32(value);
  std::memcpy(to, &value, sizeof value);
}

constexpr size_t PacketBytes(size_t payload_bytes, bool has_immediate) {
  return kHeaderBytes + (has_immediate ? kImmediateBytes : 0) + ((payload_bytes + 3) & ~size_t{3}) +
         kIcrcBytes;
}

// Writes the IP header of a packet as the ICRC sees it: with ID 0, and all ones in the fields that
// routers change. Returns its size, 20 or 40.
size_t WriteMaskedIpHeader(const Flow& flow, size_t packet_bytes, uint8_t* header) noexcept;

// What a receive shows as its network header. A UDP socket hides the other fields, so only the
// version, traffic class, lengths and addresses are real.
using Grh = std::array<uint8_t, kGrhBytes>;
Grh MakeGrh(const Flow& flow, size_t packet_bytes, uint8_t traffic_class) noexcept;

}  // namespace rdmad::device::soft
