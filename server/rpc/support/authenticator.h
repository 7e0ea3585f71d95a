#pragma once

#include <grpcpp/server_context.h>

#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/objects/sessions.h"
#include "server/objects/types.h"
#include "server/rpc/support/identify.h"
#include "server/rpc/support/renewals.h"

namespace rdmad::rpc {

// The session that the call names, if any.
std::optional<std::string> TokenOf(const grpc::ServerContextBase& context);

// Tells who makes a call on one of the daemon's listeners, and what that role may do. Every handler
// starts here. Safe from any thread.
class Authenticator {
 public:
  Authenticator(const resources::Sessions& sessions, Renewals& renewals, Identifier identify)
      : sessions_(sessions), renewals_(renewals), identify_(std::move(identify)) {}

  // For calls that are open to every role.
  absl::StatusOr<access::Principal> Identify(const grpc::ServerContextBase& context) const;
  grpc::Status ServeAnybody(const grpc::ServerContextBase& context,
                            absl::FunctionRef<absl::Status(const access::Principal&)> action) const;
  // For calls that make sessions or touch objects, which nodes may not.
  absl::StatusOr<access::Principal> IdentifyOwner(const grpc::ServerContextBase& context) const;

  // `action` goes into the refusal, as in "have the engine generate traffic".
  absl::Status RequireAdmin(const grpc::ServerContextBase& context,
                            const std::string& action) const;
  absl::Status RequireAdminOrNode(const grpc::ServerContextBase& context,
                                  const std::string& action) const;

  // Runs `action` for the session of the call's token or, for an admin with no token, the operator.
  // It gives the call's status.
  grpc::Status Serve(const grpc::ServerContextBase& context,
                     absl::FunctionRef<absl::Status(const resources::Caller&)> action) const;
  grpc::Status ServeWithPrincipal(
      const grpc::ServerContextBase& context,
      absl::FunctionRef<absl::Status(const resources::Caller&, const access::Principal&)> action)
      const;

  // What Serve gives its action, for a principal from IdentifyOwner.
  absl::StatusOr<resources::Caller> CallerOf(const grpc::ServerContextBase& context,
                                             const access::Principal& principal) const;

 private:
  const resources::Sessions& sessions_;
  Renewals& renewals_;
  const Identifier identify_;
};

}  // namespace rdmad::rpc
