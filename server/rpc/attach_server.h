#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "common/os/poller.h"
#include "common/os/snapshot.h"
#include "server/endpoints/owners.h"
#include "server/rpc/attach_service.h"
#include "server/runtime/fair_executor.h"

namespace rdmad::rpc {

// The connections of attach.sock; see common/rings/attach.h. Stopping it ends their sessions.
class AttachServer {
 public:
  // It starts paused.
  static absl::StatusOr<std::unique_ptr<AttachServer>> Create(endpoints::Owners& owners,
                                                              const AttachService& service,
                                                              uint64_t max_connections);
  ~AttachServer();

  // Keep the listeners open until Pause.
  absl::Status Resume(std::span<const os::Descriptor> listeners);
  // Requests then wait in their sockets. Those that have been read are done once it is idle.
  void Pause();
  bool idle() const { return tasks_ == 0; }
  // While it is paused and idle, and after the owners. Connections from inside the daemon end.
  void Carry(os::Snapshot& snapshot);

  // A connection for a client inside the daemon, which acts for `principal`. Any thread.
  absl::StatusOr<os::Descriptor> Connect(const access::Principal& principal,
                                         const std::string& description);

 private:
  struct Connection {
    os::Descriptor socket;
    access::Principal principal;
    std::string description;
    bool accepted = false;  // On the listener, so it counts against its uid's limit.
    pid_t pid = 0;
    std::optional<resources::Session> session;
    std::atomic<size_t> slow_requests = 0;
  };

  AttachServer(endpoints::Owners& owners, const AttachService& service, uint64_t max_connections)
      : owners_(owners), service_(service), max_connections_(max_connections) {}

  absl::Status Add(std::shared_ptr<Connection> connection);
  void Serve();
  void Accept(int listener);
  void Post(runtime::FairExecutor& executor, const std::string& owner, std::function<void()> task);
  // False if the connection is over.
  bool Answer(const std::shared_ptr<Connection>& connection);
  absl::Status Greet(Connection& connection, AttachAnswer& answer);
  static bool Reply(const Connection& connection, uint64_t id, const absl::Status& status,
                    AttachAnswer& answer);
  void Close(int socket);

  endpoints::Owners& owners_;
  AttachService service_;
  const uint64_t max_connections_;  // Of one uid.
  std::vector<int> listeners_;
  bool failing_ = false;  // To accept.
  os::Poller poller_;
  std::mutex mutex_;  // For connections_.
  absl::flat_hash_map<int, std::shared_ptr<Connection>> connections_;
  std::map<uid_t, uint64_t> connections_by_uid_;
  std::vector<resources::Session> ended_sessions_;  // A predecessor's, to close at Resume.
  std::atomic<bool> stopping_ = false;
  std::atomic<size_t> tasks_ = 0;
  // Lookups have their own, so that many which wait for the directory hold up nothing else.
  runtime::FairExecutor workers_{"rdmad-attach", 256};
  runtime::FairExecutor lookups_{"rdmad-lookup", 256};
  std::thread thread_;
};

}  // namespace rdmad::rpc
