#pragma once

#include <algorithm>
#include <chrono>

#include "absl/random/random.h"

namespace rdmad::directory {

// Pauses between tries to reach the directory. They are random, so that daemons do not all return
// at once, and well under a lease, so that a daemon returns before its members are missed.
class Backoff {
 public:
  explicit Backoff(std::chrono::milliseconds lease)
      : longest_(std::min<std::chrono::microseconds>(lease / 5, std::chrono::seconds(1))) {}

  std::chrono::microseconds Next() {
    const int64_t ceiling = next_.count();
    next_ = std::min(next_ * 2, longest_);
    return std::chrono::microseconds(absl::Uniform(random_, ceiling / 2, ceiling));
  }

  void Reset() { next_ = kShortest; }

 private:
  static constexpr std::chrono::microseconds kShortest = std::chrono::milliseconds(20);

  std::chrono::microseconds longest_;
  std::chrono::microseconds next_ = kShortest;
  absl::BitGen random_;
};

}  // namespace rdmad::directory
