#include "server/fabric/port_pairs.h"

#include <algorithm>

namespace rdmad::fabric {

std::vector<Pairing> PairEachPort(std::span<const LocalPort> local,
                                  std::span<const PortAddress> remote) {
  std::vector<Pairing> pairings;
  Affinity enough = Affinity::kNoRoute;
  for (size_t i = 0; i < local.size(); ++i) {
    const absl::StatusOr<Pairing> pairing = PairPorts(local.subspan(i, 1), remote);
    if (!pairing.ok()) continue;
    pairings.emplace_back(*pairing).local = i;
    enough = std::max(enough, std::min(pairing->affinity, Affinity::kSameSubnet));
  }
  std::erase_if(pairings, [&](const Pairing& pairing) { return pairing.affinity < enough; });
  return pairings;
}

}  // namespace rdmad::fabric
