#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace rdmad::monitor {

class Monitor;

// Serves /metrics over plain HTTP for as long as it lives. It reads the daemon only when scraped.
class MetricsServer {
 public:
  struct Labels {
    std::string node;
    std::string version;
  };

  // `address` is HOST:PORT or [IPv6]:PORT. The monitor must outlive the server.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const std::string& address,
                                                              Monitor& monitor, Labels labels);
  ~MetricsServer();

 private:
  MetricsServer();

  std::shared_ptr<prometheus::Collectable> collector_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace rdmad::monitor
