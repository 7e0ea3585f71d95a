// Sizes and messages that the daemon's probes and rdmactl's share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "dataplane/probe/station.h"

namespace rdmad::probe {

inline constexpr uint32_t kGeneratorDepth = 256;  // A generator's send ring.
inline constexpr uint32_t kAnswerDepth = 64;      // The rings that carry answers.

inline constexpr double kMaxSeconds = 600;

// A responder's receive ring. A verbs device pins the buffers, and memlock is often only 8 MiB.
inline uint32_t StreamDepth(const std::string& device_kind) {
  return device_kind == "soft" ? 1024 : 256;
}

// Why datagrams of `size` bytes cannot be used, if they cannot.
inline std::optional<std::string> CheckSize(uint64_t size, uint32_t own_mtu, uint32_t peer_mtu) {
  const uint32_t mtu = peer_mtu != 0 ? std::min(own_mtu, peer_mtu) : own_mtu;
  if (size >= kMinSize && size <= mtu) return std::nullopt;
  return "a probe datagram cannot have " + std::to_string(size) + " bytes; choose a size from " +
         std::to_string(kMinSize) + " to the MTU of " + std::to_string(mtu);
}

inline std::string NoAnswer(const std::string& node, const std::string& address) {
  return "node " + node + " at " + address +
         " does not answer; check that its daemon is running, and that the fabric carries RDMA "
         "traffic (UDP port 4791 on RoCEv2) both ways";
}

}  // namespace rdmad::probe
