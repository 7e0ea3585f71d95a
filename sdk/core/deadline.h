#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "common/os/spin_wait.h"

namespace rdmad::core {

using os::Clock;

// A time-out of the C API. It counts from its first use, so that a call which need not wait reads
// no clock.
class Deadline {
 public:
  explicit Deadline(int64_t timeout_ns) : timeout_(timeout_ns) {}
  explicit Deadline(Clock::duration timeout) : timeout_(std::max(timeout, Clock::duration())) {}

  bool immediate() const { return timeout_.count() == 0; }

  Clock::duration Left(Clock::time_point now) {
    if (timeout_.count() < 0) return Clock::duration::max();
    start_ = std::min(start_, now);
    return timeout_ - (now - start_);
  }

 private:
  std::chrono::nanoseconds timeout_;
  Clock::time_point start_ = Clock::time_point::max();
};

inline timespec ToTimespec(Clock::duration time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return {seconds.count(), (time - seconds).count()};
}

}  // namespace rdmad::core
