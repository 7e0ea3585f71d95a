#include "common/os/spin_wait.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>

namespace rdmad::os {
namespace {

using namespace std::chrono_literals;

constexpr auto kYieldInterval = 10us;
constexpr auto kTimeSlice = 1ms;
constexpr auto kCrowdedFor = 20ms;
// On a slow or emulated processor the time limit alone would pass before an answer could come.
constexpr uint64_t kMinPolls = 1024;

int64_t InvoluntarySwitches() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nivcsw;
}

}  // namespace

bool SpinWait::Decide() noexcept {
  const Clock::time_point now = Clock::now();
  if (polls_ <= (shared_core_ ? 1 : kPollsPerClockRead)) {
    idle_since_ = now;
    next_yield_ = now + kYieldInterval;
  }
  if (limit_ != Clock::duration::max()) {
    if (limit_ == Clock::duration::zero() || now < crowded_until_) return false;
    if (now - idle_since_ >= limit_ && (shared_core_ || polls_ >= kMinPolls)) return false;
  }
  if (!shared_core_ && now < next_yield_) return true;

  sched_yield();
  const Clock::time_point back = Clock::now();
  const int64_t switches = InvoluntarySwitches();
  shared_core_ = switches != switches_;
  switches_ = switches;
  if (shared_core_ && back - now > kTimeSlice) crowded_until_ = back + kCrowdedFor;
  // Offers take at most a tenth of the time, however slow they are.
  next_yield_ = back + std::max<Clock::duration>(kYieldInterval, 10 * (back - now));
  return true;
}

}  // namespace rdmad::os
