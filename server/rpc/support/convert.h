#pragma once

// Between the daemon's own types and those of common.proto.

#include <grpcpp/support/status.h>

#include "absl/status/statusor.h"
#include "common/address/address.h"
#include "common/address/route.h"
#include "rdmad/v1/common.pb.h"

namespace rdmad::rpc {

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

v1::ItemStatus ToProto(const absl::Status& status);
absl::Status FromProto(const v1::ItemStatus& status);

v1::Address ToProto(const Address& address);
// Checks ranges and applies the defaults. A QPN of 0 is allowed, and so is a LID with no GID.
absl::StatusOr<Address> FromProto(const v1::Address& address);

v1::Route ToProto(const Route& route);
// ValidateRouteOptions checks the ranges, which depend on the port.
RouteOptions FromProto(const v1::RouteOptions& options);

}  // namespace rdmad::rpc
