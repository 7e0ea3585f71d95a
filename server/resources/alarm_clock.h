#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "common/os/spin_wait.h"

namespace rdmad::resources {

// Calls `ring` on a thread of its own, at the earliest time asked for since the last call.
class AlarmClock {
 public:
  explicit AlarmClock(std::function<void()> ring)
      : thread_([this, ring = std::move(ring)](const std::stop_token& stop) { Run(stop, ring); }) {}

  void RingWithin(os::Clock::duration delay) {
    const std::lock_guard lock(mutex_);
    due_ = std::min(due_, os::Clock::now() + delay);
    changed_.notify_one();
  }

 private:
  static constexpr auto kUnset = os::Clock::time_point::max();

  void Run(const std::stop_token& stop, const std::function<void()>& ring) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return due_ != kUnset; }) && !stop.stop_requested()) {
      const os::Clock::time_point due = due_;
      if (changed_.wait_until(lock, stop, due, [&] { return due_ != due; })) continue;
      due_ = kUnset;
      ring();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  os::Clock::time_point due_ = kUnset;
  std::jthread thread_;
};

}  // namespace rdmad::resources
