#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace rdmad::handover {

// For exec and spawn. It ends with a null.
std::vector<char*> ArgumentPointers(const std::vector<std::string>& arguments);

// Starts a successor as the daemon's own child, so that it is in the same service and sandbox. Safe
// from any thread.
class Launcher {
 public:
  // Make it at the start, while the program's file still has its name.
  explicit Launcher(std::vector<std::string> arguments);

  // Gives the successor's pid once it has taken over.
  absl::StatusOr<pid_t> Upgrade();
  // For any successor.
  void OnOutcome(pid_t successor, const absl::Status& outcome);

 private:
  // Its standard error is ours, unless `errors` is a descriptor.
  absl::StatusOr<pid_t> Spawn(const std::string& flag, int errors) const;
  // One with a wrong config ends before it has said hello, so we could not tell why.
  absl::Status CheckConfig() const;

  const std::string program_;
  const std::vector<std::string> arguments_;
  std::mutex upgrading_;
  std::mutex mutex_;  // For the rest.
  std::condition_variable changed_;
  pid_t child_ = 0;
  std::optional<absl::Status> outcome_;
};

}  // namespace rdmad::handover
