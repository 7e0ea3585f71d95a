#pragma once

#include <memory>
#include <mutex>

#include "common/address/route_table.h"
#include "dataplane/device/netlink.h"

namespace rdmad::device {

// The routing table of the network namespace that it was opened in.
class KernelRoutes final : public RouteTable {
 public:
  static absl::StatusOr<std::shared_ptr<const RouteTable>> Open();
  explicit KernelRoutes(Netlink netlink) : netlink_(std::move(netlink)) {}

  std::optional<Answer> Find(const Gid& peer, const Gid& source) const override;
  // It takes CAP_NET_ADMIN.
  void ProbeNextHop(const Gid& peer, const Gid& source) const override;

 private:
  mutable std::mutex mutex_;
  mutable Netlink netlink_;
};

}  // namespace rdmad::device
