#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/os/descriptor.h"
#include "common/tls/connection.h"
#include "server/rpc/listener.h"
#include "server/rpc/services.h"
#include "server/rpc/socket_users.h"
#include "server/rpc/support/identify.h"
#include "server/runtime/executor.h"

namespace grpc {
class Server;
class ServerBuilder;
class ServerCredentials;
}  // namespace grpc

namespace rdmad::rpc {

// The API on one listener, with health and reflection. Destroying it cancels the calls in progress
// and waits for them. `registry` is the service that other daemons use.
class GrpcServer {
 public:
  using Started = absl::StatusOr<std::unique_ptr<GrpcServer>>;

  // Those on a Unix socket take over any at `path`, so hold the run directory's lock.
  static Started OnAdminSocket(const std::string& path, const Backends& backends,
                               grpc::Service& registry);
  static Started OnTcp(const tls::HostPort& where, std::shared_ptr<tls::WatchedFiles> files,
                       const Backends& backends, grpc::Service& registry);
  static Started OnClientSocket(const std::string& path, const Backends& backends);
  ~GrpcServer();

 private:
  GrpcServer();

  static Started Start(grpc::ServerBuilder& builder, Identifier identify, const Backends& backends);
  // For callers that IdentifyByConnection knows.
  static Started Listen(grpc::ServerBuilder& builder, std::vector<os::Descriptor> sockets,
                        std::shared_ptr<grpc::ServerCredentials> credentials, bool open_to_all,
                        const Backends& backends);

  absl::StatusOr<GrpcServer*> ServerOf(uid_t uid, SocketUsers& users, const Backends& backends);

  std::unique_ptr<Authenticator> authenticator_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> server_;
  std::map<uid_t, std::unique_ptr<GrpcServer>> by_uid_;
  runtime::Executor retirer_{"rdmad-retirer", 2};  // A server waits for its calls as it ends.
  std::unique_ptr<Listener> listener_;
};

}  // namespace rdmad::rpc
