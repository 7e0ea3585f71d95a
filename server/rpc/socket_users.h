#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <mutex>

#include "common/os/descriptor.h"
#include "server/rpc/support/identify.h"

namespace rdmad::rpc {

// Knows the uid behind each connection to client.sock. gRPC tells a handler only the number of the
// connection's descriptor, and closes that unannounced. So a number goes to another uid only when
// it has long been closed, and no call of the old connection can be left. Safe from any thread.
class SocketUsers {
 public:
  explicit SocketUsers(uint64_t max_connections) : max_connections_(max_connections) {}

  // Gives the descriptor for gRPC, or none if that uid has too many connections.
  absl::StatusOr<os::Descriptor> Admit(os::Descriptor connection);
  absl::StatusOr<access::Principal> Identify(const grpc::ServerContextBase& context);
  // For a connection that Admit has given.
  uid_t UidOf(const os::Descriptor& connection);
  // It may say so for a second after the last connection has closed.
  bool IsConnected(uid_t uid);

 private:
  using Clock = std::chrono::steady_clock;

  struct Connection {
    uid_t uid = 0;
    ino_t inode = 0;  // 0 once it is known to be closed.
    Clock::time_point closed_at;
  };

  void NoticeClosed();

  const uint64_t max_connections_;
  std::mutex mutex_;
  std::map<int, Connection> by_descriptor_;
  std::map<uid_t, uint64_t> open_;  // It may count some that have closed.
  Clock::time_point noticed_at_;
};

}  // namespace rdmad::rpc
