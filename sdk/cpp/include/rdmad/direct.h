// Direct mode: from a member of a group to what libibverbs and libfabric need. See docs/direct.md.
//
// All of it is inline, so only a program that includes this needs the verbs header, and nothing
// here needs either library. Safe from any thread.
#pragma once

#include <endian.h>
#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/text.h"
#include "rdmad/addresses.h"
#include "rdmad/groups.h"

namespace rdmad {

struct PathOptions {
  // "mlx5_0" or "mlx5_0:1". Empty: the port that pairs best with the peer. Once a queue pair
  // exists, name its device.
  std::string device;
  v1::RouteOptions route;
};

// The device, port, GID index and own address with which to reach `peer`, and the route to it.
// With no peer: the best GID, and no route. FAILED_PRECONDITION on a soft device.
inline absl::StatusOr<v1::Path> SelectPath(const Client& client, const v1::Member* peer = nullptr,
                                           const PathOptions& options = {}) {
  v1::SelectPathRequest request;
  request.set_device(options.device);
  *request.mutable_options() = options.route;
  if (peer != nullptr) *request.mutable_member() = *peer;
  RDMAD_ASSIGN_OR_RETURN(v1::Path path, client.Call(&v1::Endpoints::Stub::SelectPath, request));
  if (path.device_kind() == "verbs") return path;
  return absl::FailedPreconditionError(
      "device " + Quote(path.device()) +
      " is a soft device, which libibverbs cannot open; for direct mode start rdmad with --device "
      "and an RDMA device from `ibv_devices`, or use rdmad::Endpoint");
}

// For ibv_create_ah, or ibv_qp_attr::ah_attr. The QPN and Q_Key to send to are in path.peer().
inline absl::StatusOr<ibv_ah_attr> ToAhAttr(const v1::Path& path) {
  if (!path.has_route()) {
    return absl::InvalidArgumentError("this path leads to no peer; give SelectPath a member");
  }
  const v1::Route& route = path.route();
  ibv_ah_attr attr{};
  attr.dlid = route.lid();
  attr.sl = route.sl();
  attr.src_path_bits = route.path_bits();
  attr.static_rate = route.static_rate();
  attr.port_num = path.port();
  attr.is_global = route.global();
  if (!route.global()) return attr;
  RDMAD_ASSIGN_OR_RETURN(const Gid gid, ParseGid(route.gid()));
  std::memcpy(attr.grh.dgid.raw, gid.bytes.data(), gid.bytes.size());
  attr.grh.flow_label = route.flow_label();
  attr.grh.sgid_index = route.source_gid_index();
  attr.grh.hop_limit = route.hop_limit();
  attr.grh.traffic_class = route.traffic_class();
  return attr;
}

// libfabric's FI_ADDR_IB_UD, for fi_av_insert and from fi_getname. Its headers do not declare it.
struct FabricAddress {
  std::array<uint8_t, 16> gid{};
  uint32_t qpn = 0;
  uint16_t lid = 0;
  uint16_t pkey_big_endian = 0;  // As ibv_query_pkey gives it.
  uint16_t service = 0;
  uint8_t service_level = 0;
  std::array<uint8_t, 5> padding{};
};
static_assert(sizeof(FabricAddress) == 32);

// INVALID_ARGUMENT if libfabric's datagrams would be dropped there: it has only one Q_Key.
inline absl::StatusOr<FabricAddress> ToFabricAddress(const Address& address) {
  RDMAD_RETURN_IF_ERROR(ValidateDestination(address));
  if (address.qkey == kTransportQkey) {
    return absl::InvalidArgumentError(
        "that endpoint takes messages, and libfabric sends datagrams; open it with "
        "SERVICE_DATAGRAMS");
  }
  if (address.qkey != kDefaultQkey) {
    return absl::InvalidArgumentError("libfabric sends only with the Q_Key 0x11111111; give " +
                                      ToString(address) + " that one, which is the default");
  }
  return FabricAddress{.gid = address.gid.bytes,
                       .qpn = address.qpn,
                       .lid = address.lid,
                       .pkey_big_endian = htobe16(address.pkey),
                       .service_level = address.service_level};
}

// libfabric's form has no protocol or MTU. Before joining, take those from the path's address.
inline Address FromFabricAddress(const FabricAddress& address) {
  return {.gid = {address.gid},
          .lid = address.lid,
          .qpn = address.qpn,
          .pkey = be16toh(address.pkey_big_endian),
          .service_level = address.service_level};
}

}  // namespace rdmad
