#include "sdk/core/progress_thread.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <vector>

#include "sdk/core/explain.h"

namespace rdmad::core {
namespace {

bool Control(const os::Descriptor& epoll, int operation, int descriptor, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = descriptor}};
  return epoll_ctl(epoll.get(), operation, descriptor, &event) == 0;
}

}  // namespace

Error ProgressThread::Start() {
  const std::lock_guard lock(mutex_);
  if (started_) return {};
  epoll_ = os::Descriptor(epoll_create1(EPOLL_CLOEXEC));
  if (epoll_.valid()) timer_ = os::Descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
  if (!epoll_.valid() || !timer_.valid() ||
      !Control(epoll_, EPOLL_CTL_ADD, timer_.get(), EPOLLIN)) {
    return ResourcesError("make the library's descriptors");
  }

  // Signals are left to the application's own threads.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const auto run = [](void* self) -> void* {
    pthread_setname_np(pthread_self(), "rdmad-progress");
    static_cast<ProgressThread*>(self)->Run();
    return nullptr;
  };
  const int failure = pthread_create(&thread, nullptr, run, this);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (failure != 0) {
    errno = failure;
    return ResourcesError("start the library's thread");
  }
  pthread_detach(thread);
  started_ = true;
  return {};
}

Error ProgressThread::Watch(int descriptor, Task task) {
  const std::lock_guard lock(mutex_);
  if (!Control(epoll_, EPOLL_CTL_ADD, descriptor, EPOLLIN | EPOLLONESHOT)) {
    return ResourcesError("watch a descriptor");
  }
  watches_[descriptor] = std::move(task);
  return {};
}

void ProgressThread::WatchAgain(int descriptor) {
  Control(epoll_, EPOLL_CTL_MOD, descriptor, EPOLLIN | EPOLLONESHOT);
}

void ProgressThread::Unwatch(int descriptor) {
  const std::lock_guard lock(mutex_);
  if (watches_.erase(descriptor) != 0) Control(epoll_, EPOLL_CTL_DEL, descriptor, 0);
}

void ProgressThread::Schedule(Clock::duration delay, Task task) {
  const std::lock_guard lock(mutex_);
  const auto added = timers_.emplace(Clock::now() + delay, std::move(task));
  if (added == timers_.begin()) SetTimer();
}

// Setting it also makes it unreadable. A time of zero turns it off.
void ProgressThread::SetTimer() {
  itimerspec setting{};
  if (!timers_.empty()) setting.it_value = ToTimespec(timers_.begin()->first.time_since_epoch());
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void ProgressThread::Run() {
  for (std::array<epoll_event, 32> events;;) {
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), -1);
    for (int i = 0; i < count; ++i) {
      if (events[i].data.fd == timer_.get()) {
        RunTimers();
        continue;
      }
      std::unique_lock lock(mutex_);
      const auto found = watches_.find(events[i].data.fd);
      if (found == watches_.end()) continue;
      const Task task = found->second;
      lock.unlock();
      task();
    }
  }
}

void ProgressThread::RunTimers() {
  std::vector<Task> due;
  {
    const std::lock_guard lock(mutex_);
    const auto end = timers_.upper_bound(Clock::now());
    for (auto at = timers_.begin(); at != end; ++at) due.push_back(std::move(at->second));
    timers_.erase(timers_.begin(), end);
    SetTimer();
  }
  for (const Task& task : due) task();
}

}  // namespace rdmad::core
