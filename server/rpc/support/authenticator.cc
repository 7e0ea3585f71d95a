#include "server/rpc/support/authenticator.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rings/attach.h"
#include "server/rpc/support/convert.h"

namespace rdmad::rpc {
namespace {

absl::Status WrongRole(const access::Principal& caller, const char* roles,
                       const std::string& action) {
  return absl::PermissionDeniedError(absl::StrCat(
      "only ", roles, " can ", action, ", which ", ToString(caller), " is not; ",
      caller.uid ? "run as the daemon's user or root" : "use a certificate of such a role"));
}

}  // namespace

std::optional<std::string> TokenOf(const grpc::ServerContextBase& context) {
  const auto token = context.client_metadata().find(rings::kSessionMetadataKey);
  if (token == context.client_metadata().end()) return std::nullopt;
  return std::string(token->second.data(), token->second.size());
}

absl::StatusOr<access::Principal> Authenticator::Identify(
    const grpc::ServerContextBase& context) const {
  RDMAD_ASSIGN_OR_RETURN(access::Principal caller, identify_(context));
  if (const auto token = TokenOf(context)) renewals_.Extend(*token, caller);
  RDMAD_RETURN_IF_ERROR(CheckNotExpired(caller));
  return caller;
}

grpc::Status Authenticator::ServeAnybody(
    const grpc::ServerContextBase& context,
    absl::FunctionRef<absl::Status(const access::Principal&)> action) const {
  const absl::StatusOr<access::Principal> caller = Identify(context);
  return ToGrpc(caller.ok() ? action(*caller) : caller.status());
}

absl::StatusOr<access::Principal> Authenticator::IdentifyOwner(
    const grpc::ServerContextBase& context) const {
  RDMAD_ASSIGN_OR_RETURN(access::Principal caller, Identify(context));
  if (caller.node()) return WrongRole(caller, "an admin or a client", "have sessions and objects");
  return caller;
}

absl::Status Authenticator::RequireAdmin(const grpc::ServerContextBase& context,
                                         const std::string& action) const {
  RDMAD_ASSIGN_OR_RETURN(const access::Principal caller, Identify(context));
  return caller.admin() ? absl::OkStatus() : WrongRole(caller, "an admin", action);
}

absl::Status Authenticator::RequireAdminOrNode(const grpc::ServerContextBase& context,
                                               const std::string& action) const {
  RDMAD_ASSIGN_OR_RETURN(const access::Principal caller, Identify(context));
  if (caller.admin() || caller.node()) return absl::OkStatus();
  return WrongRole(caller, "an admin or a node", action);
}

absl::StatusOr<resources::Caller> Authenticator::CallerOf(
    const grpc::ServerContextBase& context, const access::Principal& principal) const {
  if (const auto token = TokenOf(context)) {
    RDMAD_ASSIGN_OR_RETURN(const resources::OwnerId session, sessions_.Find(*token));
    return resources::Caller{session, principal.admin()};
  }
  if (principal.admin()) return resources::Caller{resources::kOperator, true};
  return absl::UnauthenticatedError(absl::StrCat(
      "this call needs a session ", principal.uid ? "on client.sock" : "with a client certificate",
      "; call Endpoints.OpenSession and send its token as \"rdmad-session\", or act as the "
      "operator ",
      principal.uid ? "on admin.sock (run as the daemon's user or root)"
                    : "with an admin certificate"));
}

grpc::Status Authenticator::Serve(
    const grpc::ServerContextBase& context,
    absl::FunctionRef<absl::Status(const resources::Caller&)> action) const {
  return ServeWithPrincipal(context, [&](const resources::Caller& caller,
                                         const access::Principal&) { return action(caller); });
}

grpc::Status Authenticator::ServeWithPrincipal(
    const grpc::ServerContextBase& context,
    absl::FunctionRef<absl::Status(const resources::Caller&, const access::Principal&)> action)
    const {
  const absl::StatusOr<access::Principal> principal = IdentifyOwner(context);
  if (!principal.ok()) return ToGrpc(principal.status());
  const absl::StatusOr<resources::Caller> caller = CallerOf(context, *principal);
  return ToGrpc(caller.ok() ? action(*caller, *principal) : caller.status());
}

}  // namespace rdmad::rpc
