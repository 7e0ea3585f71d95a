#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/os/descriptor.h"
#include "common/tls/connection.h"
#include "server/rpc/identify.h"
#include "server/rpc/listener.h"
#include "server/rpc/services.h"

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

  // It takes over any socket at `path`, so hold the run directory's lock.
  static Started OnAdminSocket(const std::string& path, const Backends& backends,
                               grpc::Service& registry);
  static Started OnTcp(const tls::HostPort& where, std::shared_ptr<tls::WatchedFiles> files,
                       const Backends& backends, grpc::Service& registry);
  // It listens nowhere, and serves what Adopt gives it.
  static Started ForCaller(absl::StatusOr<access::Principal> caller, const Backends& backends);
  ~GrpcServer();

  // The socket must not block. Gives the number of gRPC's own descriptor for it, or -1.
  int Adopt(const os::Descriptor& connection);

 private:
  GrpcServer();

  static Started Start(grpc::ServerBuilder& builder, Identifier identify, const Backends& backends);
  // A connection is closed at once if its descriptor's number is above `highest`.
  static Started Listen(grpc::ServerBuilder& builder, std::vector<os::Descriptor> sockets,
                        std::shared_ptr<grpc::ServerCredentials> credentials, uint64_t highest,
                        const Backends& backends);

  std::unique_ptr<Authenticator> authenticator_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace rdmad::rpc
