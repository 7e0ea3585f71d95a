#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <utility>

namespace rdmad::runtime {

// Runs tasks that may block on up to `max_threads` threads, which start on demand and end when
// idle. With one thread, tasks run in order, and even an engine may post, since that thread stays.
class Executor {
 public:
  Executor(const char* thread_name, size_t max_threads);
  ~Executor();

  void Post(std::function<void()> task);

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

}  // namespace rdmad::runtime
