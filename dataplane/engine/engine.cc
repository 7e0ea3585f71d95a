#include "dataplane/engine/engine.h"

#include <pthread.h>

#include "common/base/status.h"
#include "common/os/cpus.h"

namespace rdmad::engine {
namespace {

// While the engine is busy, a parked queue's wake-up waits for the next round of housekeeping.
constexpr std::chrono::microseconds kHousekeepingInterval{20};
// Turns and requests between two readings of the clock.
constexpr size_t kStepsPerClockRead = 64;

}  // namespace

Engine::Engine(std::unique_ptr<Loop> loop, Alarm& alarm, os::Clock::duration spin)
    : loop_(std::move(loop)), alarm_(alarm), thread_(&Engine::Main, this, spin) {
  pthread_setname_np(thread_.native_handle(), "rdmad-engine");
}

Engine::~Engine() {
  Post([this](Loop&) { stopping_ = true; });
  thread_.join();
}

absl::Status Engine::Pin(int cpu) {
  RDMAD_RETURN_IF_ERROR(os::PinThread(thread_.native_handle(), cpu));
  cpu_ = cpu;
  return absl::OkStatus();
}

void Engine::Post(std::function<void(Loop&)> command) {
  ++unfinished_;
  {
    const std::lock_guard lock(mutex_);
    commands_.push_back(std::move(command));
  }
  if (has_commands_.exchange(true)) return;
  alarm_.poller.Interrupt();
  has_commands_.notify_one();
}

void Engine::ResumeCommands() {
  paused_ = false;
  Post([](Loop&) {});
}

void Engine::SetPace(Pace pace) {
  if (pace_.exchange(pace) == Pace::kStill) Post([](Loop&) {});
}

void Engine::RunCommands() {
  for (RunQueued(); pace_ != Pace::kRunning && !stopping_; RunQueued()) has_commands_.wait(false);
}

void Engine::RunQueued() {
  has_commands_.store(false);
  {
    const std::lock_guard lock(mutex_);
    std::ranges::move(commands_, std::back_inserter(taken_));
    commands_.clear();
  }
  for (; !taken_.empty() && !paused_ && pace_ != Pace::kStill; --unfinished_) {
    taken_.front()(*loop_);
    taken_.pop_front();
  }
}

void Engine::Main(os::Clock::duration spin) {
  os::must_not_block = true;
  os::SpinWait idle(spin);
  os::Clock::time_point next_housekeeping;
  size_t steps = 0;
  // Since time was last booked.
  size_t moved = 0;
  uint32_t empty_turns = 0;
  const auto book_time = [&] {
    const os::Clock::time_point now = os::Clock::now();
    loop_->timesheet().BookAwake(now, std::exchange(empty_turns, 0), std::exchange(moved, 0) != 0);
    return now;
  };
  while (!stopping_) {
    if (has_commands_.load()) [[unlikely]] {
      RunCommands();
      if (stopping_) return;  // A successor that gives up must not take a turn.
    }
    const size_t work = loop_->Turn();
    if (work != 0) {
      moved += work;
      idle.Reset();
    } else {
      ++empty_turns;
      if (!idle.KeepSpinning() && !stopping_ && !has_commands_.load()) {
        book_time();
        const uint64_t sleeps = counters().Get(Counter::kEngineSleeps);
        // A command that comes from here on leaves its interrupt for Sleep() to find.
        loop_->Sleep();
        if (counters().Get(Counter::kEngineSleeps) != sleeps) {
          loop_->timesheet().BookAsleep(os::Clock::now());
        }
        idle.Reset();
      }
    }
    if ((steps += 1 + work) < kStepsPerClockRead) continue;
    steps = 0;
    if (const auto now = book_time(); now >= next_housekeeping) {
      loop_->KeepHouse();
      next_housekeeping = now + kHousekeepingInterval;
    }
  }
}

absl::StatusOr<std::unique_ptr<EngineGroup>> EngineGroup::Start(const std::vector<int>& cpus,
                                                                os::Clock::duration spin,
                                                                Events& events) {
  auto group = std::make_unique<EngineGroup>();
  const size_t count = cpus.size();
  for (size_t i = 0; i < count; ++i) {
    RDMAD_ASSIGN_OR_RETURN(group->alarms_.emplace_back().poller, os::Poller::Create());
  }
  std::vector outbound(count, std::vector<HandoffLink*>(count));
  std::vector inbound = outbound;
  for (size_t from = 0; from < count; ++from) {
    for (size_t to = 0; to < count; ++to) {
      if (from == to) continue;
      HandoffLink* link = group->links_.emplace_back(std::make_unique<HandoffLink>()).get();
      link->sender = &group->alarms_[from];
      link->receiver = &group->alarms_[to];
      outbound[from][to] = inbound[to][from] = link;
    }
  }
  for (size_t i = 0; i < count; ++i) {
    Alarm& alarm = group->alarms_[i];
    auto loop = std::make_unique<Loop>(i, events, alarm, outbound[i], inbound[i]);
    group->engines_.push_back(std::make_unique<Engine>(std::move(loop), alarm, spin));
    RDMAD_RETURN_IF_ERROR(group->engines_.back()->Pin(cpus[i]));
  }
  return group;
}

}  // namespace rdmad::engine
