#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/descriptor.h"
#include "server/rpc/listener.h"
#include "server/runtime/executor.h"

namespace rdmad::rpc {

// Serves a few pages over plain HTTP for as long as it lives, one request to a connection. Callers
// are untrusted. The HTTP server of Debian's prometheus-cpp is built without IPv6, and libevent's
// has no limit on connections, so anybody could use up the daemon's descriptors.
class PageServer {
 public:
  struct Page {
    std::string path;
    std::string content_type;
    // Several threads may call it at once. An error is answered with 503.
    std::function<absl::StatusOr<std::string>()> render;
  };

  static absl::StatusOr<std::unique_ptr<PageServer>> Start(std::vector<os::Descriptor> sockets,
                                                           std::vector<Page> pages);
  ~PageServer();

 private:
  // One more ends the oldest, so callers that say nothing keep nobody else out.
  static constexpr size_t kMaxConnections = 16;

  explicit PageServer(std::vector<Page> pages) : pages_(std::move(pages)) {}

  void Admit(os::Descriptor connection);
  void Serve(int connection) const;
  std::string Answer(const std::string& request) const;

  const std::vector<Page> pages_;
  std::deque<std::weak_ptr<os::Descriptor>> connections_;  // Oldest first. The listener's alone.
  runtime::Executor workers_{"rdmad-http", kMaxConnections};
  std::unique_ptr<Listener> listener_;
};

}  // namespace rdmad::rpc
