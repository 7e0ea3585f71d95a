#pragma once

#include <optional>
#include <string>

#include "common/address/gid.h"

namespace rdmad {

// The host's IP routing table. Any thread.
class RouteTable {
 public:
  struct Answer {
    std::string netdev;  // Empty if there is no route.
    Gid source;
    Gid next_hop;
  };

  virtual ~RouteTable() = default;
  // As `ip route get PEER [from SOURCE]`, in the VRF of `netdev` if it is in one. Unset if the
  // table could not be asked.
  virtual std::optional<Answer> Find(const Gid& peer, const Gid& source,
                                     const std::string& netdev) const = 0;
  // Has the kernel check the next hop's MAC now, if we may. It can block.
  virtual void ProbeNextHop(const Gid& /*peer*/, const Gid& /*source*/,
                            const std::string& /*netdev*/) const {}
};

}  // namespace rdmad
