#include "server/rpc/authenticator.h"

#include <string>

#include "dataplane/rings/attach.h"
#include "server/rpc/convert.h"

namespace rdmad::rpc {

absl::StatusOr<uint64_t> Authenticator::Owner(const grpc::ServerContext& context) const {
  const auto token = context.client_metadata().find(rings::kSessionMetadataKey);
  if (token != context.client_metadata().end()) {
    return sessions_.Find(std::string(token->second.data(), token->second.size()));
  }
  if (admin_) return resources::kOperator;
  return absl::UnauthenticatedError(
      "this call needs a session on client.sock; call Endpoints.OpenSession and send its token as "
      "\"rdmad-session\", or act as the operator on admin.sock (run as the daemon's user or root)");
}

grpc::Status Authenticator::Serve(
    const grpc::ServerContext& context,
    absl::FunctionRef<absl::Status(const resources::Caller&)> action) const {
  const absl::StatusOr<uint64_t> owner = Owner(context);
  return ToGrpc(owner.ok() ? action({*owner, admin_}) : owner.status());
}

}  // namespace rdmad::rpc
