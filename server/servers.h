#pragma once

#include <memory>
#include <vector>

#include "server/rpc/attach_server.h"
#include "server/rpc/grpc_server.h"
#include "server/sockets.h"

namespace rdmad::server {

// All that answers on the daemon's sockets. One thread.
class Servers {
 public:
  Servers(Sockets sockets, std::shared_ptr<tls::WatchedFiles> tls, const rpc::Backends& backends,
          grpc::Service& registry, rpc::AttachServer& attach)
      : sockets_(std::move(sockets)),
        tls_(std::move(tls)),
        backends_(backends),
        registry_(registry),
        attach_(attach) {}
  ~Servers();

  // Also after Pause, whether that succeeded or not.
  absl::Status Start();
  // For a hand-over: finishes the short calls and requests, and leaves new ones in the sockets.
  // Long calls go on.
  absl::Status Pause();

 private:
  const Sockets sockets_;
  const std::shared_ptr<tls::WatchedFiles> tls_;
  const rpc::Backends& backends_;
  grpc::Service& registry_;
  rpc::AttachServer& attach_;
  std::vector<std::unique_ptr<rpc::GrpcServer>> draining_;  // Since a hand-over that failed.
  std::vector<std::unique_ptr<rpc::GrpcServer>> serving_;
};

}  // namespace rdmad::server
