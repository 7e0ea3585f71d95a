// Clients for the directory benchmarks. Each prints one figure; measures.h says which.
//
//   directory_clients join JOINER WATCHER TLS_DIR SECONDS
//   directory_clients put ETCD TLS_DIR SECONDS
//   directory_clients spread JOINER_RUN_DIR WATCHER_RUN_DIR MEMBERS
//   directory_clients crowd DIRECTORY CERTIFICATES COUNT GROUP_SIZE LEASE_SECONDS
//   directory_clients endpoints RUN_DIR COUNT GROUP_SIZE
//   directory_clients watches RUN_DIR COUNT
//
// The last three then stay, for ever.
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "tests/bench/directory_clients/measures.h"

namespace rdmad::bench {
namespace {

absl::StatusOr<double> Measure(const std::vector<std::string>& words) {
  const auto is = [&](const char* mode, size_t arguments) {
    return words.size() == arguments + 1 && words[0] == mode;
  };
  if (is("join", 4)) return JoinToWatch(words[1], words[2], words[3], std::stod(words[4]));
  if (is("put", 3)) return PutToWatch(words[1], words[2], std::stod(words[3]));
  if (is("spread", 3)) return Spread(words[1], words[2], std::stoul(words[3]));
  if (is("crowd", 5))
    return ColdStart(words[1], words[2], std::stoul(words[3]), std::stoul(words[4]),
                     std::chrono::seconds(std::stoul(words[5])));
  if (is("endpoints", 3))
    return OpenEndpoints(words[1], std::stoul(words[2]), std::stoul(words[3]));
  if (is("watches", 2)) return OpenWatches(words[1], std::stoul(words[2]));
  return absl::InvalidArgumentError(
      "give join, put, spread, crowd, endpoints or watches, and its arguments");
}

}  // namespace
}  // namespace rdmad::bench

int main(int argc, char** argv) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);  // As rdmad does.
  const std::vector<std::string> words(argv + 1, argv + argc);
  const absl::StatusOr<double> figure = rdmad::bench::Measure(words);
  if (!figure.ok()) {
    std::cerr << figure.status().message() << '\n';
    std::_Exit(1);  // Simulated daemons may still be using the libraries.
  }
  std::cout << *figure << std::endl;
  if (words[0] == "crowd" || words[0] == "endpoints" || words[0] == "watches") pause();
  return 0;
}
