// Lets a command that runs until it is told to stop end cleanly.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "common/os/descriptor.h"

namespace rdmad::cli {

// One at a time. While it lives, SIGINT and SIGTERM ask for a stop. If it still lives some seconds
// after one, as when output is blocked, the signal takes its usual effect.
class StopWatcher {
 public:
  enum class Watch { kSignals, kSignalsAndClosedOutput };

  // `on_stop` runs at most once, on another thread, and should end whatever the command waits for.
  static absl::StatusOr<std::unique_ptr<StopWatcher>> Start(
      Watch watch, std::function<void()> on_stop = [] {});
  ~StopWatcher();

  // Whether a signal came while the latest one lived.
  static bool Signalled();

  bool requested() const { return requested_; }
  // Readable once a signal has come.
  int descriptor() const;

 private:
  StopWatcher() = default;

  void Run(Watch watch, const std::function<void()>& on_stop);

  std::atomic<bool> requested_ = false;
  os::Descriptor finished_;
  std::thread thread_;
};

}  // namespace rdmad::cli
