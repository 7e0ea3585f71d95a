#pragma once

#include <span>
#include <vector>

#include "common/address/pairing.h"

namespace rdmad::fabric {

// Each of our ports gets the peer's best for it. One that could only be routed there is left out if
// another shares a rail or subnet with the peer, as no route need join two rails.
std::vector<Pairing> PairEachPort(std::span<const LocalPort> local,
                                  std::span<const PortAddress> remote);

}  // namespace rdmad::fabric
