// Sizes and messages that the daemon's probes and rdmactl's share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "dataplane/probe/station.h"

namespace rdmad::probe {

inline constexpr double kMaxSeconds = 600;

// The largest probe towards a peer whose MTU may be unknown, which is 0.
inline uint32_t MaxSize(bool messages, const std::string& device_kind, uint32_t own_mtu,
                        uint32_t peer_mtu) {
  if (messages) return MaxMessageSize(device_kind);
  return peer_mtu != 0 ? std::min(own_mtu, peer_mtu) : own_mtu;
}

// Why probes of `size` bytes cannot be used, if they cannot.
inline std::optional<std::string> CheckSize(uint64_t size, uint32_t max_size) {
  if (size >= kMinSize && size <= max_size) return std::nullopt;
  return "a probe cannot have " + std::to_string(size) + " bytes; choose a size from " +
         std::to_string(kMinSize) + " to " + std::to_string(max_size);
}

// The blob of a member of the group "nodes". Its address is the responder for datagrams; the one
// for messages is on the same port.
struct MessageResponder {
  uint64_t incarnation = 0;
  uint64_t qpn = 0;

  std::string ToBlob() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }
  static MessageResponder FromBlob(const std::string& blob) {
    MessageResponder responder;
    blob.copy(reinterpret_cast<char*>(&responder), sizeof responder);
    return responder;
  }
};

inline std::string NoAnswer(const std::string& node, const std::string& address) {
  return "node " + node + " at " + address +
         " does not answer; check that its daemon is running, and that the fabric carries RDMA "
         "traffic (UDP port 4791 on RoCEv2) both ways";
}

}  // namespace rdmad::probe
