#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "server/objects/resources.h"
#include "server/rpc/support/authenticator.h"
#include "server/rpc/support/long_calls.h"

namespace rdmad::rpc {

// `waits` holds the calls that wait for a completion. All three must outlive the service.
std::unique_ptr<grpc::Service> MakeWorkService(resources::Resources& resources, LongCalls& waits,
                                               const Authenticator& authenticator);

}  // namespace rdmad::rpc
