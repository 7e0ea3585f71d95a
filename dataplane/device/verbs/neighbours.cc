#include "dataplane/device/verbs/neighbours.h"

#include "common/base/status.h"

namespace rdmad::device::verbs {

absl::StatusOr<Neighbours> Neighbours::Open() {
  RDMAD_ASSIGN_OR_RETURN(Netlink netlink, Netlink::Open({RTNLGRP_NEIGH}));
  RDMAD_RETURN_IF_ERROR(Netlink::ToStatus(netlink.RequestAll<ndmsg>(RTM_GETNEIGH)));
  Neighbours neighbours(std::move(netlink));
  neighbours.TakeMoved();
  return neighbours;
}

std::vector<Gid> Neighbours::TakeMoved() {
  constexpr size_t kMaxNeighbours = 1 << 16;
  std::vector<Gid> moved;
  const auto read = [&](const ndmsg& entry, Netlink::Attributes attributes) {
    const Gid gid = Netlink::AsGid(attributes[NDA_DST]);
    const std::string mac(attributes[NDA_LLADDR]);
    if (gid.IsZero() || mac.empty()) return;
    if (macs_.size() == kMaxNeighbours) macs_.clear();
    const std::string before = std::exchange(macs_[{entry.ndm_ifindex, gid}], mac);
    if (!before.empty() && before != mac) moved.push_back(gid);
  };
  bool missed_some = false;
  for (;;) {
    const int result = netlink_.Receive<ndmsg>(RTM_NEWNEIGH, read);
    if (result < 0 && result != -NLE_NOMEM) break;  // That one means that the socket overflowed.
    missed_some |= result < 0;
  }
  if (missed_some) netlink_.RequestAll<ndmsg>(RTM_GETNEIGH);
  return moved;
}

}  // namespace rdmad::device::verbs
