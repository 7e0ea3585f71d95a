#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/rpc/services.h"

namespace grpc {
class Server;
}

namespace rdmad::rpc {

// The API on one Unix socket, with health and reflection. Destroying it cancels the calls in
// progress and waits for them.
class GrpcServer {
 public:
  // It takes over any socket at `path`, so hold the run directory's lock. Giving `registry`, the
  // service that other daemons use, makes this the admin socket.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const std::string& path,
                                                           const Backends& backends,
                                                           grpc::Service* registry);
  ~GrpcServer();

 private:
  GrpcServer();

  std::unique_ptr<Authenticator> authenticator_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace rdmad::rpc
