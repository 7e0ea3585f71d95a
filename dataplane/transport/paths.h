#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "dataplane/transport/types.h"

namespace rdmad::transport {

// Takes a link's flow labels in turn, and for a while avoids one that loses far more than another.
class Paths {
 public:
  uint8_t count() const { return count_; }
  void SetCount(uint8_t count) {
    count_ = count;
    current_ = 0;
  }

  uint8_t current() const { return current_; }

  // In runs, so that packets can be segmented together and seldom overtake each other.
  void OnSent(Time now) {
    MarkTried();
    if (++run_ >= kRunPackets) Switch(now);
  }

  // Many streams may give up on a path at once. Were each to switch, some paths would never be
  // tried.
  void GiveUp(Time now) {
    if (tried_) Switch(now);
  }
  void MarkTried() { tried_ = true; }

  void Switch(Time now) {
    run_ = 0;
    tried_ = false;
    for (uint8_t tries = 0; tries < count_; ++tries) {
      current_ = (current_ + 1) % count_;
      if (paths_[current_].avoid_until <= now) return;
    }
  }

  void OnAcked(uint8_t path) { paths_[path].loss -= paths_[path].loss * kWeight; }

  // True if the path is avoided from now on.
  bool OnLost(uint8_t path, Time now) {
    Path& lossy = paths_[path];
    if (lossy.avoid_until > now) return false;
    lossy.loss += (1 - lossy.loss) * kWeight;
    const auto much_better = [&](const Path& other) {
      return other.avoid_until <= now && 4 * other.loss < lossy.loss;
    };
    if (lossy.loss < kBadLoss ||
        std::none_of(paths_.begin(), paths_.begin() + count_, much_better)) {
      return false;
    }
    lossy = {.loss = kBadLoss * 0.75F, .avoid_until = now + kAvoidFor};  // It returns on probation.
    if (current_ == path) Switch(now);
    return true;
  }

 private:
  static constexpr uint32_t kRunPackets = 30;  // Two of the largest trains that UDP can segment.
  static constexpr float kWeight = 1.0F / 64;
  static constexpr float kBadLoss = 0.1F;
  static constexpr Time kAvoidFor = std::chrono::seconds(5);

  struct Path {
    float loss = 0;
    Time avoid_until = Time::min();
  };

  std::array<Path, kPaths> paths_;
  uint8_t count_ = 0;
  uint8_t current_ = 0;
  bool tried_ = false;  // A packet that wants an answer has taken the current path.
  uint32_t run_ = 0;
};

}  // namespace rdmad::transport
