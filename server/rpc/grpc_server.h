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

struct grpc_completion_queue;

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

  using Sockets = std::vector<os::Descriptor>;  // They listen.

  static Started OnAdminSocket(Sockets sockets, const Backends& backends, grpc::Service& registry);
  static Started OnTcp(Sockets sockets, std::shared_ptr<tls::WatchedFiles> files,
                       const Backends& backends, grpc::Service& registry);
  static Started OnClientSocket(Sockets sockets, const Backends& backends);
  ~GrpcServer();

  // New connections then wait for whoever accepts next.
  void StopAccepting() { listener_ = nullptr; }
  // After that: has its clients connect again for their next calls. Those in progress go on.
  void SendClientsAway();
  // Whether those have ended since.
  bool drained();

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
  grpc_completion_queue* draining_ = nullptr;      // Hears when the last connection has closed.
  bool drained_ = false;
  std::unique_ptr<Listener> listener_;
};

}  // namespace rdmad::rpc
