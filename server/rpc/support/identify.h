// The ways in which a listener knows who calls.
#pragma once

#include <grpcpp/server_context.h>

#include <functional>

#include "absl/status/statusor.h"
#include "server/access/principal.h"

namespace rdmad::rpc {

// Safe from any thread. An error is the answer to every call but health and reflection.
using Identifier = std::function<absl::StatusOr<access::Principal>(const grpc::ServerContextBase&)>;

// Over TLS, the holder of the client's certificate, which may have expired since. On admin.sock,
// the only other socket whose server uses this, an admin.
absl::StatusOr<access::Principal> IdentifyByConnection(const grpc::ServerContextBase& context);

// Fails once its certificate has expired, unless its session has been renewed.
absl::Status CheckNotExpired(const access::Principal& principal);

}  // namespace rdmad::rpc
