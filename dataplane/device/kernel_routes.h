#pragma once

#include <memory>
#include <mutex>

#include "common/address/route_table.h"
#include "common/os/spin_wait.h"
#include "dataplane/device/netlink.h"

namespace rdmad::device {

// The routing table of the network namespace that it was opened in.
class KernelRoutes final : public RouteTable {
 public:
  static absl::StatusOr<std::shared_ptr<const RouteTable>> Open();
  explicit KernelRoutes(Netlink netlink) : netlink_(std::move(netlink)) {}

  std::optional<Answer> Find(const Gid& peer, const Gid& source,
                             const std::string& netdev) const override;
  // It takes CAP_NET_ADMIN.
  void ProbeNextHop(const Gid& peer, const Gid& source, const std::string& netdev) const override;

 private:
  // The index of its VRF, or 0. The caller holds the mutex.
  uint32_t VrfOf(const std::string& netdev) const;

  mutable std::mutex mutex_;
  mutable Netlink netlink_;
  mutable std::map<std::string, uint32_t> vrfs_;
  mutable os::Clock::time_point vrfs_expire_;
};

}  // namespace rdmad::device
