// What directory_clients measures. Addresses are HOST:PORT, or unix:PATH.
#pragma once

#include <chrono>
#include <string>

#include "absl/status/statusor.h"

namespace rdmad::bench {

// Median microseconds from a Join at one daemon until a Watch at another gives it.
absl::StatusOr<double> JoinToWatch(const std::string& joiner, const std::string& watcher,
                                   const std::string& tls_directory, double seconds);

// The same for a put and a watch, over two connections to etcd.
absl::StatusOr<double> PutToWatch(const std::string& etcd, const std::string& tls_directory,
                                  double seconds);

// Seconds from the first Join at one daemon until a vector at another has all the members.
absl::StatusOr<double> Spread(const std::string& joiner_run_directory,
                              const std::string& watcher_run_directory, size_t members);

// Seconds until `count` simulated daemons all see their whole group, which is `nodes` if there is
// only one. They stay until the process ends.
// `where` is as for --directory, and `certificates` holds the TLS directories node-0 and so on.
absl::StatusOr<double> ColdStart(const std::string& where, const std::string& certificates,
                                 size_t count, size_t group_size, std::chrono::seconds lease);

// Seconds to open `count` endpoints, or watches, on one daemon. They stay until the process ends.
absl::StatusOr<double> OpenEndpoints(const std::string& run_directory, size_t count,
                                     size_t group_size);
absl::StatusOr<double> OpenWatches(const std::string& run_directory, size_t count);

}  // namespace rdmad::bench
