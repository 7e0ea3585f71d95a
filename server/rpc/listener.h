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
  static constexpr std::chrono::milliseconds kTickInterval{5000};

  // Both run on that thread. The connection does not block.
  struct Callbacks {
    std::function<absl::Status(os::Descriptor connection)> accepted;
    std::function<void()> tick;  // May be null.
  };

  static absl::StatusOr<std::unique_ptr<Listener>> Start(std::vector<os::Descriptor> sockets,
                                                         Callbacks callbacks);

 private:
  Listener() = default;

  void Serve(const std::stop_token& stop);
  void Accept(int socket);

  std::vector<os::Descriptor> sockets_;
  Callbacks callbacks_;
  os::Poller poller_;
  bool failing_ = false;
  std::jthread thread_;
};

// One socket for each of the host's addresses. ALREADY_EXISTS if the port is in use. Errors
// name `flag`.
absl::StatusOr<std::vector<os::Descriptor>> ListenOnTcp(const tls::HostPort& where,
                                                        const std::string& flag);

}  // namespace rdmad::rpc
