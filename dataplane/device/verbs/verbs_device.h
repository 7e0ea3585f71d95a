#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "dataplane/device/device.h"

namespace rdmad::device {

struct VerbsPort {
  std::string name;
  uint32_t port = 1;
  std::vector<std::string> netdevs;  // Those of its GID entries.
  int numa_node = -1;
  // Why the port cannot be opened, with the remedy: no device node, permission, provider or queue
  // pairs.
  absl::Status usable;
};

// Their names in sysfs. It opens none.
std::set<std::string> ListVerbsDevices();

// Every port of every RDMA device in sysfs, whether or not libibverbs can use it. Empty only if the
// host has no RDMA device at all.
std::vector<VerbsPort> ListVerbsPorts();

// A port that is down can be opened.
absl::StatusOr<std::unique_ptr<Device>> OpenVerbsDevice(const std::string& name, uint32_t port,
                                                        const EngineCounters& counters,
                                                        const Options& options = {});

}  // namespace rdmad::device
