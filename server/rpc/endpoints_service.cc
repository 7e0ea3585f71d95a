#include "rdmad/v1/endpoints.grpc.pb.h"
#include "server/rpc/authenticator.h"
#include "server/rpc/convert.h"
#include "server/rpc/endpoint_convert.h"
#include "server/rpc/resource_convert.h"
#include "server/rpc/services.h"

namespace rdmad::rpc {
namespace {

using grpc::ServerContext;
using resources::Caller;

absl::Status Describe(const absl::StatusOr<resources::EndpointInfo>& info, v1::Endpoint& message) {
  RDMAD_RETURN_IF_ERROR(info.status());
  message = ToProto(*info);
  return absl::OkStatus();
}

class EndpointsService final : public v1::Endpoints::Service {
 public:
  EndpointsService(const Backends& backends, const Authenticator& authenticator)
      : backends_(backends), authenticator_(authenticator) {}

  grpc::Status OpenSession(
      ServerContext*,
      grpc::ServerReaderWriter<v1::Session, v1::OpenSessionRequest>* stream) override {
    const resources::Session session = backends_.owners.Open("gRPC stream");
    v1::Session message;
    message.set_token(session.token);
    v1::OpenSessionRequest ignored;
    for (bool open = stream->Write(message); open;) open = stream->Read(&ignored);
    backends_.owners.Close(session);
    return grpc::Status::OK;
  }

  grpc::Status OpenEndpoint(ServerContext* context, const v1::OpenEndpointRequest* message,
                            v1::Endpoint* response) override {
    return authenticator_.Serve(*context, [&](const Caller& caller) -> absl::Status {
      RDMAD_ASSIGN_OR_RETURN(const endpoints::EndpointRequest request, FromProto(*message));
      return Describe(backends_.endpoints.Open(caller, request), *response);
    });
  }

  grpc::Status JoinEndpoint(ServerContext* context, const v1::ObjectRef* ref,
                            v1::Endpoint* response) override {
    return authenticator_.Serve(*context, [&](const Caller& caller) {
      return Describe(backends_.endpoints.Join(caller, FromProto(*ref)), *response);
    });
  }

  grpc::Status CloseEndpoint(ServerContext* context, const v1::ObjectRef* ref,
                             v1::Deleted*) override {
    return authenticator_.Serve(*context, [&](const Caller& caller) {
      return backends_.endpoints.Close(caller, FromProto(*ref));
    });
  }

  grpc::Status SelectPath(ServerContext*, const v1::SelectPathRequest* request,
                          v1::Path* response) override {
    return ToGrpc(SelectPath(*request, *response));
  }

 private:
  absl::Status SelectPath(const v1::SelectPathRequest& request, v1::Path& response) {
    std::optional<Address> peer;
    if (request.has_peer()) {
      RDMAD_ASSIGN_OR_RETURN(peer, FromProto(request.peer()));
    }
    RDMAD_ASSIGN_OR_RETURN(
        const resources::Path path,
        backends_.manager.SelectPath(request.device(), peer, FromProto(request.options())));
    response.set_device(path.device.name);
    response.set_port(path.device.port);
    response.set_device_kind(path.device.kind);
    response.set_gid_index(path.gid_index);
    *response.mutable_address() = ToProto(path.address);
    if (path.route) *response.mutable_route() = ToProto(*path.route);
    return absl::OkStatus();
  }

  const Backends& backends_;
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeEndpointsService(const Backends& backends,
                                                    const Authenticator& authenticator) {
  return std::make_unique<EndpointsService>(backends, authenticator);
}

}  // namespace rdmad::rpc
