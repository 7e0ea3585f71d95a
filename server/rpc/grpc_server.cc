#include "server/rpc/grpc_server.h"

#include <fcntl.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>
#include <netdb.h>
#include <sys/socket.h>

#include <cstring>
#include <mutex>

#include "absl/strings/str_replace.h"
#include "common/base/text.h"
#include "server/rpc/authenticator.h"
#include "server/rpc/directory_service.h"

namespace rdmad::rpc {
namespace {

// A builder takes the plugins that are registered when it is made.
std::unique_ptr<grpc::ServerBuilder> NewBuilder() {
  static std::once_flag once;
  std::call_once(once, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  auto builder = std::make_unique<grpc::ServerBuilder>();
  // Clients may ping every 5 s, also when idle. The spare second is for delay on the way.
  builder->AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 4'000);
  builder->AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  return builder;
}

// gRPC does not say why it cannot listen, and is content with any one of a name's addresses.
absl::Status CheckCanListen(const tls::HostPort& where) {
  const auto refuse = [&](const std::string& why) {
    return absl::UnavailableError("cannot listen on " + Quote(ToString(where)) + ": " + why);
  };
  const std::string remedy =
      "; give --listen an address of this host, or 0.0.0.0 for all, and a port above 1023";
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error =
          getaddrinfo(where.host.c_str(), std::to_string(where.port).c_str(), &hints, &first)) {
    return refuse(gai_strerror(error) + remedy);
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  bool any = false;
  int error = 0;
  for (const addrinfo* address = first; address != nullptr; address = address->ai_next) {
    const os::Descriptor trial(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    if (trial.valid() && setsockopt(trial.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(trial.get(), address->ai_addr, address->ai_addrlen) == 0) {
      any = true;
      continue;
    }
    error = errno;
    if (error == EADDRINUSE) {
      return refuse("the port is in use; stop what holds it, or give --listen another");
    }
  }
  return any ? absl::OkStatus() : refuse(std::strerror(error) + remedy);
}

}  // namespace

GrpcServer::GrpcServer() = default;

GrpcServer::Started GrpcServer::OnAdminSocket(const std::string& path, const Backends& backends,
                                              grpc::Service& registry) {
  const auto builder = NewBuilder();
  builder->AddListeningPort("unix:" + absl::StrReplaceAll(path, {{"%", "%25"}}),
                            grpc::InsecureServerCredentials());
  builder->RegisterService(&registry);
  return Start(
      *builder, IdentifyByConnection, backends,
      "cannot listen on " + Quote(path) + "; remove what is there, or choose another --run-dir");
}

GrpcServer::Started GrpcServer::OnTcp(const tls::HostPort& where,
                                      std::shared_ptr<tls::WatchedFiles> files,
                                      const Backends& backends, grpc::Service& registry) {
  RDMAD_RETURN_IF_ERROR(CheckCanListen(where));
  const auto builder = NewBuilder();
  // With the scheme, a host that is called "unix" is still a host.
  builder->AddListeningPort("dns:///" + ToString(where),
                            tls::ListenerCredentials(std::move(files)));
  builder->AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A dead host closes nothing. Local clients get no pings, so that they can stop in a debugger.
  builder->AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 15'000);
  builder->AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 15'000);
  builder->AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder->AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000);
  builder->RegisterService(&registry);
  return Start(*builder, IdentifyByConnection, backends,
               "cannot listen on " + Quote(ToString(where)) + "; give --listen another port");
}

GrpcServer::Started GrpcServer::ForCaller(absl::StatusOr<access::Principal> caller,
                                          const Backends& backends) {
  return Start(*NewBuilder(), Always(std::move(caller)), backends,
               "cannot start a gRPC server; raise the daemon's limits on threads and open files");
}

GrpcServer::Started GrpcServer::Start(grpc::ServerBuilder& builder, Identifier identify,
                                      const Backends& backends, const std::string& failure) {
  std::unique_ptr<GrpcServer> self(new GrpcServer);
  self->authenticator_ =
      std::make_unique<Authenticator>(backends.owners.sessions(), std::move(identify));
  const Authenticator& authenticator = *self->authenticator_;
  self->services_.push_back(MakeAdminService(backends, authenticator));
  if (backends.examiner != nullptr) {
    self->services_.push_back(MakeDoctorService(backends, authenticator));
  }
  if (backends.reload) self->services_.push_back(MakeConfigService(backends, authenticator));
  self->services_.push_back(MakeEndpointsService(backends, authenticator));
  self->services_.push_back(MakeFabricService(backends, authenticator));
  self->services_.push_back(MakeMessagesService(backends, authenticator));
  if (backends.monitor != nullptr) {
    self->services_.push_back(MakeMonitorService(backends, authenticator));
  }
  self->services_.push_back(MakeResourcesService(backends, authenticator));
  self->services_.push_back(std::make_unique<DirectoryService>(
      backends.directory, backends.memberships, backends.rules, backends.watches, authenticator));

  for (const auto& service : self->services_) builder.RegisterService(service.get());
  self->server_ = builder.BuildAndStart();
  if (self->server_ == nullptr) return absl::UnavailableError(failure);
  for (const char* service : {"Admin", "Config", "Directory", "Doctor", "Endpoints", "Fabric",
                              "Messages", "Monitor", "Resources"}) {
    self->server_->GetHealthCheckService()->SetServingStatus(std::string("rdmad.v1.") + service,
                                                             true);
  }
  return self;
}

GrpcServer::~GrpcServer() {
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
}

int GrpcServer::Adopt(const os::Descriptor& connection) {
  const int descriptor = fcntl(connection.get(), F_DUPFD_CLOEXEC, 0);
  if (descriptor >= 0) grpc::AddInsecureChannelFromFd(server_.get(), descriptor);
  return descriptor;
}

}  // namespace rdmad::rpc
