#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/address/gid_choice.h"

namespace rdmad {

inline constexpr uint8_t kDefaultHopLimit = 64;

// What a user may ask of a route. The fields are wide so that a value out of range can be named.
struct RouteOptions {
  uint32_t flow_label = 0;                // 0: draw one.
  uint32_t traffic_class = 0;             // 0: the port's.
  uint32_t hop_limit = 0;                 // 0: kDefaultHopLimit.
  std::optional<uint32_t> service_level;  // Unset: the destination's, or else the port's.
  uint32_t path_bits = 0;
  uint32_t static_rate = 0;           // An ibv_rate; 0 is the port's rate.
  std::optional<uint32_t> gid_index;  // Unset: ChooseGid decides.
  std::optional<bool> global;         // Whether to send a GRH. Unset: where one is needed.

  friend bool operator==(const RouteOptions&, const RouteOptions&) = default;
};

// Every attribute of an address handle, ready for the device.
struct Route {
  Gid destination;
  Gid source;
  uint32_t source_index = 0;  // Valid only for the GID table that the route was planned on.
  std::string netdev;
  Protocol protocol = Protocol::kUnspecified;
  bool global = true;
  uint16_t destination_lid = 0;
  uint32_t flow_label = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = kDefaultHopLimit;
  uint8_t service_level = 0;
  uint8_t path_bits = 0;
  uint8_t static_rate = 0;

  friend bool operator==(const Route&, const Route&) = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Route& route) {
    return Hash::combine(std::move(hash), route.destination, route.source, route.destination_lid,
                         route.flow_label, route.traffic_class, route.service_level);
  }
};

// Checks the ranges that hold on `link_layer` whatever the destination.
absl::Status ValidateRouteOptions(const RouteOptions& options, LinkLayer link_layer);

// Applies the rules in docs/addresses.md. The destination's QPN and keys play no part. A zero flow
// label stays zero, so that equal requests give equal routes and can share an address handle.
// `netdev`, if not empty, limits the choice of source to that interface.
absl::StatusOr<Route> PlanRoute(const GidTable& table, const Address& destination,
                                const RouteOptions& options, const std::string& netdev = "");

// FAILED_PRECONDITION if the host's routing table has no route for it.
absl::Status CheckRouted(const GidTable& table, const Route& route);

// Replaces a zero flow label by a uniform, non-zero, 20-bit one.
Route WithFlowLabel(Route route);

// The RoCEv2 UDP source port that follows from a flow label.
constexpr uint16_t UdpSourcePort(uint32_t flow_label) {
  return 0xc000 | ((flow_label & 0x3fff) ^ ((flow_label >> 14) & 0x3f));
}

// For messages: "192.0.2.10 from 192.0.2.1 on eth0".
std::string ToString(const Route& route);

}  // namespace rdmad
