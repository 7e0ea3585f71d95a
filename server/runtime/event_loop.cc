#include "server/runtime/event_loop.h"

#include <event2/event.h>
#include <event2/thread.h>
#include <pthread.h>
#include <spdlog/spdlog.h>

#include <utility>

namespace rdmad::runtime {
namespace {

event_base* NewBase() {
  // Callbacks that keep each other busy must not starve timers and descriptors.
  constexpr int kCallbacksBetweenPolls = 16;
  [[maybe_unused]] static const int kThreadSafe = evthread_use_pthreads();
  const std::unique_ptr<event_config, decltype(&event_config_free)> config(event_config_new(),
                                                                           event_config_free);
  event_config_set_max_dispatch_interval(config.get(), nullptr, kCallbacksBetweenPolls, 0);
  event_base* base = event_base_new_with_config(config.get());
  if (base != nullptr) return base;
  spdlog::critical("cannot start an event loop; raise the limit on open files");
  std::_Exit(1);
}

}  // namespace

EventLoop::EventLoop(const char* thread_name)
    : base_(NewBase()),
      has_tasks_(event_new(
          base_, -1, 0,
          [](evutil_socket_t, int16_t, void* self) { static_cast<EventLoop*>(self)->RunTasks(); },
          this)),
      thread_([this] {
        os::must_not_block = true;
        event_base_loop(base_, EVLOOP_NO_EXIT_ON_EMPTY);
      }) {
  pthread_setname_np(thread_.native_handle(), thread_name);
}

EventLoop::~EventLoop() {
  Drain();
  Post([this] { event_base_loopbreak(base_); });
  thread_.join();
  event_free(has_tasks_);
  event_base_free(base_);
}

void EventLoop::Post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) event_active(has_tasks_, 0, 0);
}

void EventLoop::Drain() {
  const auto has_more = [this] {
    const std::lock_guard lock(mutex_);
    return !tasks_.empty();
  };
  while (Call(has_more)) continue;
}

void EventLoop::RunTasks() {
  std::unique_lock lock(mutex_);
  std::deque<std::function<void()>> tasks = std::exchange(tasks_, {});
  lock.unlock();
  for (; !tasks.empty(); tasks.pop_front()) tasks.front()();
}

EventLoop& SharedLoop() {
  static EventLoop& loop = *new EventLoop("rdmad-loop");
  return loop;
}

}  // namespace rdmad::runtime
