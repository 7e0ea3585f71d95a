#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "dataplane/probe/generator.h"
#include "server/endpoints/endpoints.h"

namespace rdmad::endpoints {

struct BenchmarkOutcome {
  probe::Result result;
  device::Info device;
};

// Runs traffic from one of this daemon's engines to another node's. Safe from any thread.
class Benchmarks {
 public:
  Benchmarks(resources::Manager& manager, Endpoints& endpoints, directory::Directory& directory)
      : manager_(manager), endpoints_(endpoints), directory_(directory) {}

  // Fills in the plan's peer and run. It asks `cancelled` a few times a second.
  absl::StatusOr<BenchmarkOutcome> Run(const std::string& node, bool messages, probe::Plan plan,
                                       const std::function<bool()>& cancelled);

 private:
  resources::Manager& manager_;
  Endpoints& endpoints_;
  directory::Directory& directory_;
  std::mutex running_;
};

}  // namespace rdmad::endpoints
