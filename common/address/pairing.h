// Which of two hosts' ports should talk to each other. docs/addresses.md gives the rules.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/address/gid_choice.h"

namespace rdmad {

inline constexpr size_t kMaxPorts = 32;

// One way to reach a peer.
struct PortAddress {
  Address address;
  std::string rail;             // Empty if the port has no label.
  uint32_t speed_mbps = 0;      // 0 if unknown.
  std::vector<Gid> other_gids;  // The same queue pair answers at these too.

  void Carry(auto& archive) { archive(address, rail, speed_mbps, other_gids); }
  friend bool operator==(const PortAddress&, const PortAddress&) = default;
};

struct LocalPort {
  const GidTable* gids = nullptr;
  std::string netdev;  // If set, only this interface's entries count.
  std::string rail;
  bool usable = true;
  uint32_t speed_mbps = 0;
};

// From the weakest evidence to the strongest.
enum class Affinity : uint8_t { kNoRoute, kRouted, kSameSubnet, kSameRail };

struct Pairing {
  size_t local = 0;
  size_t remote = 0;
  Affinity affinity = Affinity::kNoRoute;
  Address address;  // The remote port's, with the GID that suits the local one.
};

inline constexpr size_t kMaxPairings = 16;

// The best pair, and then others to fail over to. Those that share no port with a better one come
// first. The order of the lists, neither of which may be empty, plays no part. It fails only if
// every pair is on two different rails.
absl::StatusOr<std::vector<Pairing>> RankPairs(std::span<const LocalPort> local,
                                               std::span<const PortAddress> remote);
// The first of those.
absl::StatusOr<Pairing> PairPorts(std::span<const LocalPort> local,
                                  std::span<const PortAddress> remote);

// For a queue pair, which has one port for all its peers.
size_t ChooseSharedPort(std::span<const LocalPort> local,
                        std::span<const std::vector<PortAddress>> peers);

// `ports` must be empty or start with `address`, and share its incarnation and Q_Key.
absl::Status ValidatePorts(const Address& address, std::span<const PortAddress> ports);

}  // namespace rdmad
