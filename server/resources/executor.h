#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>

namespace rdmad::resources {

// Runs tasks on up to `max_threads` threads; all but one start on demand and end when idle. With
// one thread, tasks run in order, and even an engine may post, since that never starts a thread.
class Executor {
 public:
  Executor(const char* thread_name, size_t max_threads);
  ~Executor();

  void Post(std::function<void()> task);

  // Waits for the task and returns its result. Not from one of this executor's own tasks.
  template <typename Task>
  auto Call(Task&& task) {
    auto packaged = std::make_shared<std::packaged_task<std::invoke_result_t<Task>()>>(
        std::forward<Task>(task));
    auto result = packaged->get_future();
    Post([packaged = std::move(packaged)] { (*packaged)(); });
    return result.get();
  }

  // Waits until no task is queued or running.
  void Drain();

 private:
  void Work();

  const char* const thread_name_;
  const size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable has_task_;
  std::condition_variable finished_;
  std::deque<std::function<void()>> tasks_;
  size_t threads_;
  size_t running_ = 0;
  bool stopping_ = false;
};

}  // namespace rdmad::resources
