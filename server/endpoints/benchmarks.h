#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <semaphore>
#include <string>

#include "dataplane/probe/generator.h"
#include "server/endpoints/endpoints.h"

namespace rdmad::endpoints {

struct ProbeTarget {
  std::string node;
  std::string device;              // Ours; empty for the one that pairs best.
  std::optional<Address> address;  // Of a responder for datagrams, in place of `node`.
};

struct BenchmarkOutcome {
  probe::Result result;
  device::Info device;
};

// Runs traffic from one of this daemon's engines to another node's. Safe from any thread.
class Benchmarks {
 public:
  Benchmarks(resources::Resources& resources, Endpoints& endpoints, directory::Directory& directory)
      : resources_(resources), endpoints_(endpoints), directory_(directory) {}

  // These fill in the plan's peer and run, and ask `cancelled` a few times a second.
  absl::StatusOr<BenchmarkOutcome> Run(const ProbeTarget& target, bool messages, probe::Plan plan,
                                       const std::function<bool()>& cancelled);
  // For a light plan, so that several can run at once.
  absl::StatusOr<BenchmarkOutcome> Ping(const ProbeTarget& target, probe::Plan plan,
                                        const std::function<bool()>& cancelled);

 private:
  static constexpr ptrdiff_t kMaxPings = 16;

  // Unless `use_messages` says, it uses datagrams where both ports have UD.
  absl::StatusOr<BenchmarkOutcome> Generate(const ProbeTarget& target,
                                            std::optional<bool> use_messages, probe::Plan plan,
                                            const std::function<bool()>& cancelled);

  resources::Resources& resources_;
  Endpoints& endpoints_;
  directory::Directory& directory_;
  std::mutex running_;
  std::counting_semaphore<kMaxPings> pings_{kMaxPings};
};

}  // namespace rdmad::endpoints
