#include "server/rpc/support/convert.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "proto/address_message.h"

namespace rdmad::rpc {

// gRPC and Abseil number their codes alike.
grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

v1::ItemStatus ToProto(const absl::Status& status) {
  v1::ItemStatus proto;
  proto.set_code(status.raw_code());
  proto.set_message(std::string(status.message()));
  return proto;
}

absl::Status FromProto(const v1::ItemStatus& status) {
  return {static_cast<absl::StatusCode>(status.code()), status.message()};
}

v1::Address ToProto(const Address& address) { return AddressMessage(address); }

absl::StatusOr<Address> FromProto(const v1::Address& address) {
  if (address.gid().empty() && address.lid() == 0) {
    return absl::InvalidArgumentError(
        "the address has no gid; give the port's GID or IP address, such as 192.0.2.10");
  }
  if (!v1::Protocol_IsValid(address.protocol())) {
    return absl::InvalidArgumentError(absl::StrCat(
        "protocol ", address.protocol(), " is not known; give a value of rdmad.v1.Protocol"));
  }
  RDMAD_RETURN_IF_ERROR(CheckRange("lid", address.lid(), kMaxLid));
  RDMAD_RETURN_IF_ERROR(CheckQpn(address.qpn()));
  RDMAD_RETURN_IF_ERROR(CheckRange("pkey", address.pkey(), UINT16_MAX));
  RDMAD_RETURN_IF_ERROR(CheckRange("sl", address.sl(), kMaxServiceLevel));
  RDMAD_RETURN_IF_ERROR(CheckRange("mtu", address.mtu(), kMaxAddressMtu));

  Address result;
  if (!address.gid().empty()) {
    RDMAD_ASSIGN_OR_RETURN(result.gid, ParseGid(address.gid()));
  }
  result.protocol = static_cast<Protocol>(address.protocol());
  result.lid = address.lid();
  result.qpn = address.qpn();
  if (address.has_qkey()) result.qkey = address.qkey();
  if (address.pkey() != 0) result.pkey = address.pkey();
  result.service_level = address.sl();
  result.mtu = address.mtu();
  result.incarnation = address.incarnation();
  RDMAD_RETURN_IF_ERROR(ValidatePort(result));
  return result;
}

v1::Route ToProto(const Route& route) {
  v1::Route proto;
  proto.set_gid(ToString(route.destination));
  proto.set_lid(route.destination_lid);
  proto.set_source_gid(ToString(route.source));
  proto.set_source_gid_index(route.source_index);
  proto.set_netdev(route.netdev);
  proto.set_protocol(static_cast<v1::Protocol>(route.protocol));
  proto.set_global(route.global);
  proto.set_flow_label(route.flow_label);
  if (route.protocol == Protocol::kRoceV2 && route.flow_label != 0) {
    proto.set_udp_source_port(UdpSourcePort(route.flow_label));
  }
  proto.set_traffic_class(route.traffic_class);
  proto.set_hop_limit(route.hop_limit);
  proto.set_sl(route.service_level);
  proto.set_path_bits(route.path_bits);
  proto.set_static_rate(route.static_rate);
  return proto;
}

RouteOptions FromProto(const v1::RouteOptions& options) {
  RouteOptions result;
  result.flow_label = options.flow_label();
  result.traffic_class = options.traffic_class();
  result.hop_limit = options.hop_limit();
  if (options.has_sl()) result.service_level = options.sl();
  result.path_bits = options.path_bits();
  result.static_rate = options.static_rate();
  if (options.has_gid_index()) result.gid_index = options.gid_index();
  if (options.has_global()) result.global = options.global();
  return result;
}

}  // namespace rdmad::rpc
