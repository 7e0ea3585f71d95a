#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <string>

#include "server/rpc/grpc_server.h"

namespace rdmad::rpc {

// Serves client.sock. gRPC cannot tell a handler which uid calls, and a table by descriptor would
// race with the reuse of its number, so each uid that is connected has a gRPC server of its own.
class ClientServer {
 public:
  static constexpr size_t kMaxUsers = 256;

  // It replaces any file at `path`, so hold the run directory's lock.
  static absl::StatusOr<std::unique_ptr<ClientServer>> Start(const std::string& path,
                                                             const Backends& backends);

 private:
  struct User {
    std::shared_ptr<GrpcServer> server;
    // By descriptor. gRPC closes those unannounced, after which the number has another inode.
    std::map<int, ino_t> inodes;
  };

  explicit ClientServer(const Backends& backends) : backends_(backends) {}

  absl::Status Adopt(const os::Descriptor& connection);
  absl::StatusOr<User*> UserFor(uid_t uid);
  void RetireIdle();

  const Backends& backends_;
  std::map<uid_t, User> users_;
  User refused_;                                    // Tells those over the limit why.
  resources::Executor retirer_{"rdmad-retire", 1};  // A last handler may wait for the directory.
  std::unique_ptr<Listener> listener_;
};

}  // namespace rdmad::rpc
