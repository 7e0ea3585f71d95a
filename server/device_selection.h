#pragma once

#include <string>
#include <vector>

#include "dataplane/device/verbs/verbs_device.h"

namespace rdmad::server {

struct SelectedDevice {
  std::string soft;         // An address or interface; empty for a verbs port.
  device::VerbsPort verbs;  // May be unusable.
  std::string netdev;       // Set if it was selected by interface.
  bool named = false;       // The operator asked for this very one, so it must open.
  std::string rail;
};

// Matches --device values against the host's `ports`. With none, takes them all; only a host that
// has no RDMA device gets the soft one, so that it never hides a broken adapter.
absl::StatusOr<std::vector<SelectedDevice>> SelectDevices(
    const std::vector<std::string>& specs, const std::vector<device::VerbsPort>& ports);

}  // namespace rdmad::server
