#include "server/rpc/grpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>
#include <grpcpp/version_info.h>
#include <sys/socket.h>

#include <mutex>

#include "common/os/limits.h"
#include "common/os/unix_socket.h"
#include "server/rpc/connection_limit.h"
#include "server/rpc/directory_service.h"
#include "server/rpc/refusal_log.h"
#include "server/rpc/socket_users.h"
#include "server/rpc/support/authenticator.h"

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

// Later releases tell a handler nothing about its connection, so there each uid needs a server.
constexpr bool kPeerNamesDescriptor = GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR <= 51;

// Others must not take the descriptors that admin.sock needs.
bool IsReserved(const os::Descriptor& connection) {
  return std::cmp_greater(connection.get(), os::MostDescriptors() / 8 * 7);
}

}  // namespace

GrpcServer::GrpcServer() = default;

GrpcServer::Started GrpcServer::OnAdminSocket(Sockets sockets, const Backends& backends,
                                              grpc::Service& registry) {
  const auto builder = NewBuilder();
  builder->RegisterService(&registry);
  return Listen(*builder, std::move(sockets), grpc::InsecureServerCredentials(),
                /*open_to_all=*/false, backends);
}

GrpcServer::Started GrpcServer::OnTcp(Sockets sockets, std::shared_ptr<tls::WatchedFiles> files,
                                      const Backends& backends, grpc::Service& registry) {
  const auto builder = NewBuilder();
  // A dead host closes nothing. Local clients get no pings, so that they can stop in a debugger.
  builder->AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 15'000);
  builder->AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 15'000);
  builder->AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder->AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000);
  builder->RegisterService(&registry);
  return Listen(*builder, std::move(sockets), tls::ListenerCredentials(std::move(files)),
                /*open_to_all=*/true, backends);
}

GrpcServer::Started GrpcServer::Listen(grpc::ServerBuilder& builder,
                                       std::vector<os::Descriptor> sockets,
                                       std::shared_ptr<grpc::ServerCredentials> credentials,
                                       bool open_to_all, const Backends& backends) {
  using Acceptor = grpc::experimental::ExternalConnectionAcceptor;
  const std::shared_ptr<Acceptor> acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      std::move(credentials));
  RDMAD_ASSIGN_OR_RETURN(auto self, Start(builder, IdentifyByConnection, backends));
  const auto accepted = [acceptor, open_to_all](os::Descriptor connection) {
    if (open_to_all && IsReserved(connection)) return absl::OkStatus();
    const tls::RefusalWatch watch = LogIfCertificateIsRefused(connection);
    Acceptor::NewConnectionParameters parameters;
    parameters.fd = connection.Release();
    parameters.listener_fd = parameters.fd;  // Newer gRPC wants a valid one, but only as a label.
    acceptor->HandleNewConnection(&parameters);
    return absl::OkStatus();
  };
  RDMAD_ASSIGN_OR_RETURN(self->listener_, Listener::Start(std::move(sockets), accepted));
  return self;
}

GrpcServer::Started GrpcServer::OnClientSocket(Sockets sockets, const Backends& backends) {
  const auto users = std::make_shared<SocketUsers>(MaxConnections(backends.resources.accounts()));
  RDMAD_ASSIGN_OR_RETURN(
      auto self, Start(*NewBuilder(), std::bind_front(&SocketUsers::Identify, users), backends));
  const auto accepted = [users, backends, self = self.get()](os::Descriptor connection) {
    if (IsReserved(connection)) return absl::OkStatus();
    RDMAD_ASSIGN_OR_RETURN(connection, users->Admit(std::move(connection)));
    if (!connection.valid()) return absl::OkStatus();
    GrpcServer* server = self;
    if constexpr (!kPeerNamesDescriptor) {
      RDMAD_ASSIGN_OR_RETURN(server, self->ServerOf(users->UidOf(connection), *users, backends));
    }
    grpc::AddInsecureChannelFromFd(server->server_.get(), connection.Release());
    return absl::OkStatus();
  };
  RDMAD_ASSIGN_OR_RETURN(self->listener_, Listener::Start(std::move(sockets), accepted));
  return self;
}

absl::StatusOr<GrpcServer*> GrpcServer::ServerOf(uid_t uid, SocketUsers& users,
                                                 const Backends& backends) {
  if (const auto found = by_uid_.find(uid); found != by_uid_.end()) return found->second.get();
  for (auto next = by_uid_.begin(); next != by_uid_.end();) {
    const auto each = next++;
    if (users.IsConnected(each->first)) continue;
    retirer_.Post([idle = each->second.release()] { delete idle; });
    by_uid_.erase(each);
  }
  const auto identify = [uid](const auto& /*context*/) { return access::Principal{.uid = uid}; };
  RDMAD_ASSIGN_OR_RETURN(auto server, Start(*NewBuilder(), identify, backends));
  return (by_uid_[uid] = std::move(server)).get();
}

GrpcServer::Started GrpcServer::Start(grpc::ServerBuilder& builder, Identifier identify,
                                      const Backends& backends) {
  std::unique_ptr<GrpcServer> self(new GrpcServer);
  self->authenticator_ = std::make_unique<Authenticator>(backends.owners.sessions(),
                                                         backends.renewals, std::move(identify));
  const Authenticator& authenticator = *self->authenticator_;
  self->services_.push_back(MakeAdminService(backends, authenticator));
  if (backends.examiner != nullptr) {
    self->services_.push_back(MakeDoctorService(backends, authenticator));
  }
  if (backends.reload) self->services_.push_back(MakeConfigService(backends, authenticator));
  self->services_.push_back(MakeEndpointsService(backends, authenticator));
  self->services_.push_back(MakeFabricService(backends, authenticator));
  self->services_.push_back(MakeMessagesService(backends.gateway, authenticator));
  if (backends.monitor != nullptr) {
    self->services_.push_back(MakeMonitorService(backends, authenticator));
  }
  self->services_.push_back(MakeResourcesService(backends, authenticator));
  self->services_.push_back(MakeWorkService(backends.resources, backends.watches, authenticator));
  self->services_.push_back(std::make_unique<DirectoryService>(
      backends.directory, backends.memberships, backends.rules, backends.watches, authenticator));

  for (const auto& service : self->services_) builder.RegisterService(service.get());
  backends.gate.Guard(builder);
  self->server_ = builder.BuildAndStart();
  if (self->server_ == nullptr) {
    return absl::UnavailableError(
        "cannot start a gRPC server; raise the daemon's limits on threads and open files");
  }
  for (const char* service : {"Admin", "Config", "Directory", "Doctor", "Endpoints", "Fabric",
                              "Messages", "Monitor", "Resources", "Work"}) {
    self->server_->GetHealthCheckService()->SetServingStatus(std::string("rdmad.v1.") + service,
                                                             true);
  }
  return self;
}

GrpcServer::~GrpcServer() {
  listener_ = nullptr;
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
  if (draining_ == nullptr) return;
  if (!drained_)
    grpc_completion_queue_pluck(draining_, this, gpr_inf_future(GPR_CLOCK_MONOTONIC), nullptr);
  grpc_completion_queue_destroy(draining_);
}

// The C++ call for this would block, and not tell when it has begun.
void GrpcServer::SendClientsAway() {
  for (const auto& [uid, server] : by_uid_) server->SendClientsAway();
  draining_ = grpc_completion_queue_create_for_pluck(nullptr);
  grpc_server_shutdown_and_notify(server_->c_server(), draining_, this);
}

bool GrpcServer::drained() {
  drained_ =
      drained_ ||
      grpc_completion_queue_pluck(draining_, this, gpr_time_0(GPR_CLOCK_MONOTONIC), nullptr).type ==
          GRPC_OP_COMPLETE;
  return drained_ &&
         std::ranges::all_of(by_uid_, [](const auto& each) { return each.second->drained(); });
}

}  // namespace rdmad::rpc
