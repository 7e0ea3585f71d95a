// What two daemons tell each other to set up an RC link; docs/protocol.md explains it. It is sent
// as it lies in memory: little-endian, with no padding.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "common/address/address.h"
#include "dataplane/engine/rc_specs.h"

namespace rdmad::resources {

struct RcSignal {
  static constexpr uint8_t kVersion = 3;
  enum class Kind : uint8_t {
    kRequest = 1,
    kAccept,
    kClose,   // Also refuses a stale request.
    kFailed,  // The link broke, or could not be made.
    kNoRc,
    kWait,  // Answers a repeated request whose link waits for room, or is being made.
  };

  // One end of a rail. In an answer, all zeros leaves that rail out.
  struct Rail {
    std::array<uint8_t, 16> gid{};
    std::array<uint32_t, engine::kQueuePairsPerRail> qpns{};
    uint32_t label = 0;  // A hash of the rail's label; 0 if there is none.
    uint16_t lid = 0;
    uint16_t mtu = 0;
    uint16_t speed = 0;  // In 100 Mbit/s; 0 if unknown.
    Protocol protocol = Protocol::kUnspecified;
    uint8_t more_segments = 0;  // How many segments a request may have there, beyond one.

    bool used() const { return mtu != 0; }
    Address address() const { return {.gid = {gid}, .protocol = protocol, .lid = lid}; }
  };

  uint8_t version = kVersion;
  Kind kind = Kind::kRequest;
  // With the next two, the sender's message port.
  uint16_t lid = 0;
  uint32_t qpn = 0;
  std::array<uint8_t, 16> gid{};
  uint64_t incarnation = 0;
  uint64_t serial = 0;  // Rises with each request of that port.
  uint64_t link = 0;    // Random. Its low 24 bits number the first packet.
  uint32_t target_qpn = 0;
  uint32_t packet_qpn = 0;  // If either end has no UD.
  std::array<Rail, engine::kMaxRails> rails{};
  uint64_t proof = 0;  // Of all the rest.

  std::span<const std::byte> proven() const { return bytes().first(offsetof(RcSignal, proof)); }
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(this, 1)); }
  // Unset if it is malformed or of another version.
  static std::optional<RcSignal> Parse(std::span<const std::byte> bytes);
};

}  // namespace rdmad::resources
