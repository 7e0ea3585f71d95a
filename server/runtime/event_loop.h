#pragma once

#include <cassert>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>

#include "common/os/thread_role.h"

struct event;
struct event_base;

namespace rdmad::runtime {

// One thread that runs posted tasks in order, and the callbacks of Events. Neither may block. Safe
// from any thread, an engine's too.
class EventLoop {
 public:
  explicit EventLoop(const char* thread_name);
  // Runs what has been posted. Its Events must be gone.
  ~EventLoop();

  void Post(std::function<void()> task);

  // Waits for the task and returns its result.
  template <typename Task>
  auto Call(Task&& task) {
    assert(!os::must_not_block);
    auto packaged = std::make_shared<std::packaged_task<std::invoke_result_t<Task>()>>(
        std::forward<Task>(task));
    auto result = packaged->get_future();
    Post([packaged = std::move(packaged)] { (*packaged)(); });
    return result.get();
  }

  // Waits until no task is queued, nor any that those have posted.
  void Drain();

  bool IsCurrent() const { return std::this_thread::get_id() == thread_.get_id(); }

 private:
  friend class Event;

  void RunTasks();

  event_base* const base_;
  event* const has_tasks_;
  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;
  std::thread thread_;
};

// For the whole process's timers and long gRPC calls. It is never destroyed.
EventLoop& SharedLoop();

}  // namespace rdmad::runtime
