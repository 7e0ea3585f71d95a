#include "server/endpoints/member_path.h"

namespace rdmad::endpoints {

std::vector<PortAddress> PortsOf(const directory::Member& member) {
  return member.ports.empty() ? std::vector{PortAddress{member.address}} : member.ports;
}

absl::StatusOr<resources::Path> SelectPathTo(resources::Resources& resources,
                                             const std::string& device,
                                             const directory::Member& member,
                                             const RouteOptions& options) {
  if (!member.problem.empty()) return absl::FailedPreconditionError(member.problem);
  return resources.ports().SelectPath(device, PortsOf(member), options);
}

}  // namespace rdmad::endpoints
