#pragma once

#include <algorithm>
#include <cstdint>

#include "common/os/spin_wait.h"

namespace rdmad::engine {

// Wall time, so it includes the time for which another thread had the engine's CPU.
struct TimeSpent {
  os::Clock::duration working{};
  os::Clock::duration spinning{};
  os::Clock::duration sleeping{};
};

// Shares out the time between the clock readings that an engine takes anyway. A stretch without
// work is spinning, and tells what an empty turn costs. Any other stretch is work, less that cost
// for each of its empty turns. Engine thread only.
class Timesheet {
 public:
  explicit Timesheet(os::Clock::time_point start = os::Clock::now()) : booked_until_(start) {}

  const TimeSpent& spent() const noexcept { return spent_; }

  void BookAwake(os::Clock::time_point now, uint32_t empty_turns, bool worked) noexcept {
    const os::Clock::duration elapsed = Advance(now);
    if (!worked && empty_turns != 0) {
      // It rises slowly, since a stretch in which the CPU was taken away says nothing of a turn.
      const os::Clock::duration measured = elapsed / empty_turns;
      const os::Clock::duration ceiling = empty_turn_ + empty_turn_ / 8 + os::Clock::duration(1);
      empty_turn_ = empty_turn_.count() == 0 ? measured : std::min(measured, ceiling);
    }
    const os::Clock::duration spun =
        worked ? std::min(elapsed, empty_turn_ * empty_turns) : elapsed;
    spent_.spinning += spun;
    spent_.working += elapsed - spun;
  }

  void BookAsleep(os::Clock::time_point now) noexcept { spent_.sleeping += Advance(now); }

 private:
  os::Clock::duration Advance(os::Clock::time_point now) noexcept {
    const os::Clock::duration elapsed = now - booked_until_;
    booked_until_ = now;
    return elapsed;
  }

  TimeSpent spent_;
  os::Clock::time_point booked_until_;
  os::Clock::duration empty_turn_{};
};

}  // namespace rdmad::engine
