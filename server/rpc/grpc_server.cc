#include "server/rpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>

#include "absl/strings/str_replace.h"
#include "dataplane/base/text.h"
#include "server/rpc/authenticator.h"
#include "server/rpc/directory_service.h"

namespace rdmad::rpc {

GrpcServer::GrpcServer() = default;

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const std::string& path,
                                                              const Backends& backends,
                                                              grpc::Service* registry) {
  std::unique_ptr<GrpcServer> self(new GrpcServer);
  self->authenticator_ =
      std::make_unique<Authenticator>(backends.owners.sessions(), registry != nullptr);
  const Authenticator& authenticator = *self->authenticator_;
  self->services_.push_back(MakeAdminService(backends, authenticator));
  self->services_.push_back(MakeEndpointsService(backends, authenticator));
  self->services_.push_back(MakeMessagesService(backends));
  self->services_.push_back(MakeResourcesService(backends, authenticator));
  self->services_.push_back(
      std::make_unique<DirectoryService>(backends.directory, backends.memberships, authenticator));

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.AddListeningPort("unix:" + absl::StrReplaceAll(path, {{"%", "%25"}}),
                           grpc::InsecureServerCredentials());
  for (const auto& service : self->services_) builder.RegisterService(service.get());
  if (registry != nullptr) builder.RegisterService(registry);
  self->server_ = builder.BuildAndStart();
  if (self->server_ == nullptr) {
    return absl::UnavailableError("cannot listen on " + Quote(path) +
                                  "; remove what is there, or choose another --run-dir");
  }
  for (const char* service : {"Admin", "Directory", "Endpoints", "Messages", "Resources"}) {
    self->server_->GetHealthCheckService()->SetServingStatus(std::string("rdmad.v1.") + service,
                                                             true);
  }
  return self;
}

GrpcServer::~GrpcServer() {
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
}

}  // namespace rdmad::rpc
