#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/poller.h"
#include "common/tls/connection.h"

namespace rdmad::rpc {

// Accepts connections on a thread of its own. gRPC's listener gives up for good after one failure,
// as when the daemon is out of descriptors for a moment, and this one goes on.
class Listener {
 public:
  // It runs on that thread. The connection does not block.
  using Accepted = std::function<absl::Status(os::Descriptor connection)>;

  static absl::StatusOr<std::unique_ptr<Listener>> Start(std::vector<os::Descriptor> sockets,
                                                         Accepted accepted);

 private:
  Listener() = default;

  void Serve(const std::stop_token& stop);
  void Accept(int socket);

  std::vector<os::Descriptor> sockets_;
  Accepted accepted_;
  os::Poller poller_;
  bool failing_ = false;
  std::jthread thread_;
};

// One socket for each of the host's addresses. ALREADY_EXISTS if the port is in use. Errors
// name `flag`.
absl::StatusOr<std::vector<os::Descriptor>> ListenOnTcp(const tls::HostPort& where,
                                                        const std::string& flag);
// The same, but 0.0.0.0 means IPv4 alone. Metrics are served to anybody, and a host's firewall may
// not cover IPv6.
absl::StatusOr<std::vector<os::Descriptor>> ListenForMetrics(const tls::HostPort& where);

}  // namespace rdmad::rpc
