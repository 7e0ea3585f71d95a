#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "dataplane/transport/transport.h"
#include "tests/support/seeded_secrets.h"

namespace rdmad::fuzz {

// A transport with small tables, whose packets wait until they are carried.
class Node : private transport::Network {
 public:
  explicit Node(uint32_t number)
      : address{{.qpn = number}, number},
        transport(
            {.mtu = transport::kMinMtu, .eager_bytes = 700, .flow_slots = 3, .stash_slots = 4},
            *this, secrets) {
    secrets.believes_all = true;
  }

  void Poll(transport::Time now) {
    for (const transport::LinkId link : std::exchange(new_links_, {}))
      transport.SetLinkPaths(link, 2, now);
    transport.Poll(now);
  }
  void CarryTo(Node& to, transport::Time now) {
    for (const auto& packet : std::exchange(sent, {}))
      to.transport.Receive(address.host, packet, now);
  }

  const transport::Remote address;
  transport::SeededSecrets secrets{address.incarnation};
  transport::Transport transport;
  std::deque<std::vector<std::byte>> sent;

 private:
  uint32_t OpenLink(transport::LinkId link, const transport::Host& /*host*/) override {
    new_links_.push_back(link);
    return transport::kMinMtu;
  }
  void CloseLink(transport::LinkId /*link*/) override {}
  std::span<std::byte> NextPacket(transport::LinkId /*link*/) override { return packet_; }
  void SendPacket(transport::LinkId /*link*/, uint8_t /*path*/, size_t bytes) override {
    sent.emplace_back(packet_.data(), packet_.data() + bytes);
  }

  std::vector<std::byte> packet_ = std::vector<std::byte>(transport::kMinMtu);
  std::vector<transport::LinkId> new_links_;
};

}  // namespace rdmad::fuzz
