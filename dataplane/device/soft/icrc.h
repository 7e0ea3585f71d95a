#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "dataplane/device/soft/wire.h"

namespace rdmad::device::soft {

// The invariant CRC of the packets of one flow and size. The IP and UDP headers are summed once,
// here, which leaves one contiguous CRC call for each packet.
class Icrc {
 public:
  // `packet_bytes` includes the ICRC. It is a multiple of 4, from 16 to kMaxPacketBytes.
  Icrc(const Flow& flow, size_t packet_bytes) noexcept;

  // Fills in the last four bytes of a packet that will leave with IPv4 ID `id`.
  void Seal(uint8_t* packet, uint8_t id) const noexcept;

  // The ICRC covers the IPv4 ID, which a UDP socket does not show. A packet passes if `likely_id`
  // fits or, a little more slowly, any other does. That leaves 16 of the 32 bits as a check.
  bool Verify(const uint8_t* packet, uint8_t likely_id) const noexcept;

 private:
  uint32_t Compute(const uint8_t* packet, uint8_t id) const noexcept;

  bool ipv4_;
  size_t covered_bytes_;
  uint32_t header_crc_;
};

// Remembers the last flow and size, which the next packet nearly always shares.
class IcrcCache {
 public:
  const Icrc& For(const Flow& flow, size_t packet_bytes) noexcept {
    if (!icrc_ || packet_bytes != packet_bytes_ || flow != flow_) {
      flow_ = flow;
      packet_bytes_ = packet_bytes;
      icrc_.emplace(flow, packet_bytes);
    }
    return *icrc_;
  }

 private:
  Flow flow_;
  size_t packet_bytes_ = 0;
  std::optional<Icrc> icrc_;
};

}  // namespace rdmad::device::soft
