#pragma once

#include <sys/socket.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "common/os/poller.h"
#include "common/rings/attach.h"
#include "server/endpoints/owners.h"

namespace rdmad::rpc {

// Serves attach.sock; see common/rings/attach.h. Stopping it ends its sessions.
class AttachServer {
 public:
  static absl::StatusOr<std::unique_ptr<AttachServer>> Start(const std::string& path,
                                                             endpoints::Owners& owners,
                                                             resources::Manager& manager);
  ~AttachServer();

 private:
  struct Connection {
    os::Descriptor socket;
    std::optional<resources::Session> session;
    ucred peer{};
  };

  AttachServer(endpoints::Owners& owners, resources::Manager& manager)
      : owners_(owners), manager_(manager) {}

  void Serve();
  void Accept();
  // False if the connection is over.
  bool Answer(Connection& connection);
  absl::StatusOr<std::string> Greet(Connection& connection);
  absl::StatusOr<resources::Attachment> Attach(const Connection& connection,
                                               const rings::AttachRequest& request);
  void Close(int socket);

  endpoints::Owners& owners_;
  resources::Manager& manager_;
  os::Descriptor listener_;
  os::Poller poller_;
  absl::flat_hash_map<int, Connection> connections_;
  std::map<uid_t, uint64_t> connections_by_uid_;
  std::atomic<bool> stopping_ = false;
  resources::Executor closers_{"rdmad-session", 16};  // Ending one may wait for the directory.
  std::thread thread_;
};

}  // namespace rdmad::rpc
