#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/address/address.h"
#include "common/address/route_table.h"

namespace rdmad {

enum class LinkLayer : uint8_t { kEthernet, kInfiniBand };

// How long an address is likely to stay with its port, from the shortest up.
enum class Tenure : uint8_t { kDeprecated, kTemporary, kFloating, kLeased, kPermanent };

struct GidEntry {
  uint32_t index = 0;
  Gid gid;  // Zero for an empty slot.
  Protocol protocol = Protocol::kUnspecified;
  std::string netdev;  // Empty if it has none in this network namespace.
  // In bits of the entry's own family: 24 for 192.0.2.0/24.
  std::optional<int> prefix_length;
  Tenure tenure = Tenure::kPermanent;

  friend bool operator==(const GidEntry&, const GidEntry&) = default;
};

// What a port's routes have unless they ask for something else.
struct RouteDefaults {
  uint8_t traffic_class = 0;
  uint8_t service_level = 0;
  bool grh_required = false;  // An InfiniBand virtual function can send nothing without one.

  friend bool operator==(const RouteDefaults&, const RouteDefaults&) = default;
};

// All that is needed to choose a source and plan a route from one port.
struct GidTable {
  std::string port_name;  // For messages: "mlx5_0:1".
  LinkLayer link_layer = LinkLayer::kEthernet;
  std::vector<GidEntry> entries;
  // False if the source, such as ibv_devinfo, names no interfaces: an empty netdev then says
  // nothing.
  bool shows_netdevs = true;
  std::shared_ptr<const RouteTable> routes;  // Null unless it is an IP port of this host.
  RouteDefaults defaults;
  // What a saved table shows to be wrong outside its entries. With a problem, none can be chosen.
  absl::Status problem;
  std::vector<std::string> warnings;

  friend bool operator==(const GidTable&, const GidTable&) = default;
};

struct GidQuery {
  std::optional<Gid> peer;
  Protocol peer_protocol = Protocol::kUnspecified;
  std::string netdev;  // If set, only this interface's entries qualify.
};

struct GidVerdict {
  GidEntry entry;
  bool chosen = false;
  std::string reason;  // Why it won or lost.
};

struct GidChoice {
  absl::StatusOr<GidEntry> chosen;
  std::vector<GidVerdict> verdicts;  // One for each entry of the table, in its order.
  std::vector<std::string> warnings;
};

// Whether the host's routing table sends that entry's packets for `peer` out of its own interface.
bool IsRoutedByItsInterface(const GidTable& table, const GidEntry& entry, const Gid& peer);

inline constexpr size_t kMaxOtherGids = 15;
// The port's usable addresses besides `own`, and of its protocol, the most lasting first.
std::vector<Gid> OtherGids(const GidTable& table, const Address& own, const std::string& netdev);

// The two must be of one family.
bool InSubnet(const GidEntry& entry, const Gid& peer);

// Picks the source GID by the rules in docs/addresses.md.
GidChoice ChooseGid(const GidTable& table, const GidQuery& query);
// The same choice without the reasons; null if none fits.
const GidEntry* BestGid(const GidTable& table, const GidQuery& query);

}  // namespace rdmad
