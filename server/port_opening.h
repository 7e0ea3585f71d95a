// From the ports that were selected to ports that are in use.
#pragma once

#include <cstdint>
#include <vector>

#include "common/os/poller.h"
#include "dataplane/device/selection/selection.h"
#include "server/objects/resources.h"

namespace rdmad::server {

int DefaultCpu(const device::SelectedDevice& device);

// Fails if a port that was named does not open, or none does. `events` reports `tag` when one
// changes.
absl::Status OpenPorts(const std::vector<device::SelectedDevice>& selection, device::LinkMode link,
                       resources::Resources& resources, os::Poller& events, uint64_t tag);

void WarnIfOnlyLoopback(const std::vector<resources::PortReport>& ports);

}  // namespace rdmad::server
