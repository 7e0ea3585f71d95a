#pragma once

#include <chrono>
#include <functional>
#include <mutex>

#include "server/runtime/event_loop.h"

namespace rdmad::runtime {

// A callback that runs on an EventLoop when it is asked for. One run answers all the requests made
// so far, even those for a later time, so the callback must ask again for what it still needs. Safe
// from any thread.
class Event {
 public:
  using Clock = std::chrono::steady_clock;

  Event(EventLoop& loop, std::function<void()> callback, int descriptor = -1);
  // Waits for a run in progress, so the callback must not destroy its own event.
  ~Event();

  void RunSoon();
  void RunWithin(Clock::duration delay);
  void RunWhenReadable();

 private:
  void Run();

  const std::function<void()> callback_;
  std::mutex mutex_;
  Clock::time_point due_ = Clock::time_point::max();
  event* event_;  // Null once it is being destroyed.
};

}  // namespace rdmad::runtime
