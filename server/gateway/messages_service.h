// The gRPC gateway: each Exchange call is a client of this daemon, with an endpoint of the client
// core.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <functional>
#include <memory>

#include "common/os/descriptor.h"
#include "server/rpc/support/authenticator.h"
#include "server/rpc/support/long_calls.h"

namespace rdmad::rpc {

// What the gateway acts on. All of it outlives the service.
struct Gateway {
  LongCalls& calls;
  access::Accounts& accounts;
  // Gives a connection to attach.sock with that caller's rights and quotas.
  std::function<absl::StatusOr<os::Descriptor>(const access::Principal&, const std::string& client)>
      connect;
};

std::unique_ptr<grpc::Service> MakeMessagesService(const Gateway&, const Authenticator&);

}  // namespace rdmad::rpc
