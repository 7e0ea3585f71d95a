#include "server/runtime/executor.h"

#include <pthread.h>

#include <cassert>
#include <chrono>
#include <thread>

#include "common/os/thread_role.h"

namespace rdmad::runtime {

Executor::Executor(const char* thread_name, size_t max_threads)
    : thread_name_(thread_name), max_threads_(max_threads), threads_(max_threads == 1 ? 1 : 0) {
  if (threads_ == 1) std::thread(&Executor::Work, this).detach();
}

Executor::~Executor() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  has_task_.notify_all();
  finished_.wait(lock, [this] { return threads_ == 0; });
}

void Executor::Post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  if (threads_ < max_threads_ && threads_ - running_ < tasks_.size()) {
    ++threads_;
    std::thread(&Executor::Work, this).detach();
  }
  has_task_.notify_one();
}

void Executor::Drain() {
  assert(!os::must_not_block);
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [this] { return tasks_.empty() && running_ == 0; });
}

void Executor::Work() {
  constexpr std::chrono::seconds kIdleLimit{2};
  pthread_setname_np(pthread_self(), thread_name_);
  std::unique_lock lock(mutex_);
  for (;;) {
    has_task_.wait_for(lock, kIdleLimit, [this] { return !tasks_.empty() || stopping_; });
    if (tasks_.empty()) {
      if (stopping_ || max_threads_ > 1) break;
      continue;
    }
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    ++running_;
    lock.unlock();
    task();
    task = nullptr;  // What it captured may post as it is destroyed.
    lock.lock();
    --running_;
    finished_.notify_all();
  }
  --threads_;
  finished_.notify_all();
}

}  // namespace rdmad::runtime
