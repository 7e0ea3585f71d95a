#pragma once

#include <string>
#include <vector>

#include "server/directory/directory.h"
#include "server/objects/resources.h"

namespace rdmad::endpoints {

// Never empty.
std::vector<PortAddress> PortsOf(const directory::Member& member);

// Pairs the port `device`, or any, with one of the member's.
absl::StatusOr<resources::Path> SelectPathTo(resources::Resources& resources,
                                             const std::string& device,
                                             const directory::Member& member,
                                             const RouteOptions& options = {});

}  // namespace rdmad::endpoints
