#pragma once

#include <linux/netlink.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/address/gid.h"
#include "common/os/descriptor.h"

namespace rdmad::device::verbs {

// Follows the kernel's neighbour table. One thread at a time.
class Neighbours {
 public:
  static absl::StatusOr<Neighbours> Open();

  // The addresses whose MAC has changed since the last call.
  std::vector<Gid> TakeMoved();

 private:
  void AskForAll() const;
  void Read(nlmsghdr& message, std::vector<Gid>& moved);

  os::Descriptor socket_;
  // By interface and address. The kernel forgets a neighbour that only RDMA traffic uses.
  absl::flat_hash_map<std::pair<int, Gid>, std::string> macs_;
};

}  // namespace rdmad::device::verbs
