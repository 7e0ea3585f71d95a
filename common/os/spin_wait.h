#pragma once

#include <chrono>
#include <cstdint>

namespace rdmad::os {

using Clock = std::chrono::steady_clock;

inline constexpr std::chrono::microseconds kDefaultSpin{200};

// Decides how long a polling thread spins before it sleeps. While spinning it offers its core to
// others, and learns from how long they keep it:
//  - nobody took it: offer it seldom;
//  - it came back soon, so the other thread is a poller too, perhaps the one that we wait for:
//    offer it on every poll;
//  - it was kept for a whole time slice: stop spinning for a while, because the scheduler favours a
//    thread that wakes over one that yielded.
// Keep one for the life of the thread's loop.
class SpinWait {
 public:
  // Clock::duration::max() never sleeps.
  explicit SpinWait(Clock::duration limit = kDefaultSpin) : limit_(limit) {}

  // Call it when a poll found work, and after sleeping.
  void Reset() noexcept { polls_ = 0; }

  // Call it when a poll found nothing. False: go to sleep.
  bool KeepSpinning() noexcept {
    return (++polls_ % kPollsPerClockRead != 0 && !shared_core_) || Decide();
  }

 private:
  static constexpr uint64_t kPollsPerClockRead = 32;

  bool Decide() noexcept;

  Clock::duration limit_;
  uint64_t polls_ = 0;
  bool shared_core_ = false;
  int64_t switches_ = 0;
  Clock::time_point idle_since_;
  Clock::time_point next_yield_;
  Clock::time_point crowded_until_;
};

}  // namespace rdmad::os
