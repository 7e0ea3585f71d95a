#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "rdmad/client.h"

namespace rdmad::sdk {

// Growing pauses between the tries of something that nothing announces.
class Retry {
 public:
  explicit Retry(Deadline deadline) : deadline_(deadline) {}

  // False, at once, if the deadline has passed.
  bool Pause() {
    const Deadline now = Deadline::clock::now();
    if (now >= deadline_) return false;
    std::this_thread::sleep_for(std::min(pause_, deadline_ - now));
    pause_ = std::min(2 * pause_, kLongestPause);
    return true;
  }

 private:
  static constexpr Deadline::duration kLongestPause = std::chrono::milliseconds(100);

  Deadline deadline_;
  Deadline::duration pause_ = std::chrono::milliseconds(1);
};

}  // namespace rdmad::sdk
