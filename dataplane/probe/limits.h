// Sizes and messages that the daemon's probes and rdmactl's share.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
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

// The addresses of a member of the group "nodes" are its responders for datagrams. Its blob has one
// of these for each port that answers messages.
struct MessageResponder {
  std::array<uint8_t, 16> gid{};
  uint64_t incarnation = 0;
  uint64_t qpn = 0;

  void AppendTo(std::string& blob) const {
    blob.append(reinterpret_cast<const char*>(this), sizeof *this);
  }
  static std::optional<MessageResponder> Find(const std::string& blob,
                                              const std::array<uint8_t, 16>& gid) {
    MessageResponder responder;
    for (size_t at = 0; at + sizeof responder <= blob.size(); at += sizeof responder) {
      std::memcpy(&responder, &blob[at], sizeof responder);
      if (responder.gid == gid) return responder;
    }
    return std::nullopt;
  }
};

inline std::string NoMessageResponder(const std::string& node) {
  return "node " + node + " answers no messages on that port; see its log, or use --datagram";
}

inline std::string NoAnswer(const std::string& node, const std::string& address) {
  return "node " + node + " at " + address +
         " does not answer; check that its daemon is running, and that the fabric carries RDMA "
         "traffic (UDP port 4791 on RoCEv2) both ways";
}

}  // namespace rdmad::probe
