#include "dataplane/device/verbs/routes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "dataplane/device/verbs/port_state.h"

namespace rdmad::device::verbs {

absl::StatusOr<ibv_ah_attr> RouteAttributes(ibv_context& context, PortId port, const Route& route,
                                            const std::string& what) {
  ibv_ah_attr attributes{.dlid = route.destination_lid,
                         .sl = route.service_level,
                         .src_path_bits = route.path_bits,
                         .static_rate = route.static_rate,
                         .is_global = route.global,
                         .port_num = port.number};
  if (!route.global) {
    if (port.link_layer == LinkLayer::kInfiniBand) return attributes;
    return absl::InvalidArgumentError(what + ": RoCE needs a GRH; make the route global");
  }
  if (route.source_index > UINT8_MAX) {
    return absl::InvalidArgumentError(
        what + ": an address handle can name only GID indices up to 255; choose a lower entry");
  }
  // The slot may have passed to another address since the route was planned.
  const GidEntry slot = ReadGidSlot(context, port.number, port.link_layer, route.source_index);
  if (slot.gid != route.source || slot.protocol != route.protocol) {
    return absl::UnavailableError(absl::StrCat(what, ": GID index ", route.source_index,
                                               " no longer holds the source address; try again"));
  }
  attributes.grh = {.flow_label = route.flow_label,
                    .sgid_index = static_cast<uint8_t>(route.source_index),
                    .hop_limit = route.hop_limit,
                    .traffic_class = route.traffic_class};
  std::ranges::copy(route.destination.bytes, attributes.grh.dgid.raw);
  return attributes;
}

absl::Status RouteError(int error, const Route& route, const std::string& what) {
  if (error != ETIMEDOUT && error != EHOSTUNREACH && error != ENETUNREACH) {
    return absl::ErrnoToStatus(error, what);
  }
  return absl::UnavailableError(absl::StrCat(
      what, error == ENETUNREACH ? ": there is no route" : ": the next hop did not answer",
      "; check that the peer is up and that `ip route get ", ToIpString(route.destination),
      "` leaves through ", route.netdev));
}

}  // namespace rdmad::device::verbs
