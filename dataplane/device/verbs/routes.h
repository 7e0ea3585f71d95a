// From a route to the attributes of an address handle or an RC queue pair.
#pragma once

#include <string>

#include "common/address/route.h"
#include "dataplane/device/verbs/handles.h"

namespace rdmad::device::verbs {

struct PortId {
  uint8_t number;
  LinkLayer link_layer;
};

// Fails unless the route's source is still where it was planned. `what` starts an error.
absl::StatusOr<ibv_ah_attr> RouteAttributes(ibv_context& context, PortId port, const Route& route,
                                            const std::string& what);
// For a call that has the kernel resolve `route`.
absl::Status RouteError(int error, const Route& route, const std::string& what);

}  // namespace rdmad::device::verbs
