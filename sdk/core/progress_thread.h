#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "common/os/descriptor.h"
#include "sdk/core/deadline.h"
#include "sdk/core/error.h"
#include "sdk/core/lineage.h"

namespace rdmad::core {

// The library's one thread in a process. It reads the daemon's replies, and serves endpoints whose
// application is busy elsewhere. Safe from any thread. Tasks must not wait.
class ProgressThread {
 public:
  using Task = std::function<void()>;

  static ProgressThread& Get() { return OfThisProcess<ProgressThread>(); }

  // Before any other call. It does nothing if the thread runs.
  Error Start();

  // Runs `task` once when the descriptor is readable, and once more after each WatchAgain. It may
  // also run needlessly, even just after Unwatch.
  Error Watch(int descriptor, Task task);
  void WatchAgain(int descriptor);
  void Unwatch(int descriptor);

  void Schedule(Clock::duration delay, Task task);

 private:
  void Run();
  void RunTimers();
  void SetTimer();

  std::mutex mutex_;
  bool started_ = false;
  os::Descriptor epoll_;
  os::Descriptor timer_;
  std::unordered_map<int, Task> watches_;
  std::multimap<Clock::time_point, Task> timers_;
};

}  // namespace rdmad::core
