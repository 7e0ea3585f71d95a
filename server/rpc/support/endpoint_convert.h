// Between the daemon's own types and those of endpoints.proto.
#pragma once

#include "rdmad/v1/endpoints.pb.h"
#include "server/endpoints/endpoints.h"

namespace rdmad::rpc {

absl::StatusOr<endpoints::EndpointRequest> FromProto(const v1::OpenEndpointRequest& message);
v1::Endpoint ToProto(const resources::EndpointInfo& info);

}  // namespace rdmad::rpc
