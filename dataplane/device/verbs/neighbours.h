#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/address/gid.h"
#include "dataplane/device/netlink.h"

namespace rdmad::device::verbs {

// Follows the kernel's neighbour table. One thread at a time.
class Neighbours {
 public:
  static absl::StatusOr<Neighbours> Open();

  // The addresses whose MAC has changed since the last call.
  std::vector<Gid> TakeMoved();

 private:
  explicit Neighbours(Netlink netlink) : netlink_(std::move(netlink)) {}

  Netlink netlink_;
  // By interface and address. The kernel forgets a neighbour that only RDMA traffic uses.
  absl::flat_hash_map<std::pair<int, Gid>, std::string> macs_;
};

}  // namespace rdmad::device::verbs
