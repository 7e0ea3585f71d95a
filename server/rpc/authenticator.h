#pragma once

#include <grpcpp/server_context.h>

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/resources/sessions.h"
#include "server/resources/types.h"

namespace rdmad::rpc {

// Tells who makes a call on one of the daemon's sockets. Safe from any thread.
class Authenticator {
 public:
  // File permissions decide who can connect, so everybody on admin.sock is an admin.
  Authenticator(const resources::Sessions& sessions, bool admin)
      : sessions_(sessions), admin_(admin) {}

  // The session of the call's token; with no token, the operator on admin.sock.
  absl::StatusOr<uint64_t> Owner(const grpc::ServerContext& context) const;

  // Runs `action` for the caller, if there is one, and gives the call's status.
  grpc::Status Serve(const grpc::ServerContext& context,
                     absl::FunctionRef<absl::Status(const resources::Caller&)> action) const;

  bool admin() const { return admin_; }

 private:
  const resources::Sessions& sessions_;
  bool admin_;
};

}  // namespace rdmad::rpc
