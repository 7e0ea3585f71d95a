#pragma once

#include <chrono>
#include <functional>
#include <utility>

#include "sdk/core/monitor.h"

namespace rdmad::core {

// Runs a sweep under the endpoint's lock, half a second after it has been asked for. So an endpoint
// with nothing to watch wakes nobody. It must last as long as the monitor.
class SweepTimer {
 public:
  SweepTimer(Monitor& monitor, std::function<void()> sweep)
      : monitor_(monitor), sweep_(std::move(sweep)) {}

  // It does nothing if a sweep is due already.
  void Start() {
    if (std::exchange(running_, true)) return;
    monitor_.Schedule(std::chrono::milliseconds(500), [this] {
      running_ = false;
      sweep_();
    });
  }

 private:
  Monitor& monitor_;
  const std::function<void()> sweep_;
  bool running_ = false;
};

}  // namespace rdmad::core
