// The ways in which a listener knows who calls.
#pragma once

#include <grpcpp/server_context.h>

#include <functional>

#include "absl/status/statusor.h"
#include "server/access/principal.h"

namespace rdmad::rpc {

// Safe from any thread. An error is the answer to every call but health and reflection.
using Identifier = std::function<absl::StatusOr<access::Principal>(const grpc::ServerContext&)>;

// For a server all of whose connections are one caller's.
Identifier Always(absl::StatusOr<access::Principal> principal);

// Over TLS, the holder of the client's certificate, while that is valid. On a Unix socket that gRPC
// listens on itself, which only admin.sock is, an admin.
absl::StatusOr<access::Principal> IdentifyByConnection(const grpc::ServerContext& context);

// What a caller hears once its certificate has expired.
absl::Status CertificateExpired(const access::Principal& principal);

}  // namespace rdmad::rpc
