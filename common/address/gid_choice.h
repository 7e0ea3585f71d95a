#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/address/address.h"

namespace rdmad {

enum class LinkLayer : uint8_t { kEthernet, kInfiniBand };

struct GidEntry {
  uint32_t index = 0;
  Gid gid;  // Zero for an empty slot.
  Protocol protocol = Protocol::kUnspecified;
  std::string netdev;  // Empty if it has none in this network namespace.
  // In bits of the entry's own family: 24 for 192.0.2.0/24.
  std::optional<int> prefix_length;

  friend bool operator==(const GidEntry&, const GidEntry&) = default;
};

struct GidTable {
  std::string port_name;  // For messages: "mlx5_0:1".
  LinkLayer link_layer = LinkLayer::kEthernet;
  std::vector<GidEntry> entries;
  // False if the source, such as ibv_devinfo, names no interfaces: an empty netdev then says
  // nothing.
  bool shows_netdevs = true;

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

// The two must be of one family.
bool InSubnet(const GidEntry& entry, const Gid& peer);

// Picks the source GID by the rules in docs/addresses.md.
GidChoice ChooseGid(const GidTable& table, const GidQuery& query);
// The same choice without the reasons; null if none fits.
const GidEntry* BestGid(const GidTable& table, const GidQuery& query);

}  // namespace rdmad
