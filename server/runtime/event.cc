#include "server/runtime/event.h"

#include <event2/event.h>

#include <utility>

#include "absl/time/time.h"

namespace rdmad::runtime {

Event::Event(EventLoop& loop, std::function<void()> callback, int descriptor)
    : callback_(std::move(callback)),
      event_(event_new(
          loop.base_, descriptor, descriptor >= 0 ? EV_READ : 0,
          [](evutil_socket_t, int16_t, void* self) { static_cast<Event*>(self)->Run(); }, this)) {}

Event::~Event() {
  std::unique_lock lock(mutex_);
  event* const dying = std::exchange(event_, nullptr);
  lock.unlock();
  event_free(dying);
}

void Event::RunSoon() {
  const std::lock_guard lock(mutex_);
  if (event_ != nullptr) event_active(event_, 0, 0);
}

void Event::RunWithin(Clock::duration delay) {
  const Clock::time_point due = Clock::now() + delay;
  const timeval wait = absl::ToTimeval(std::max(absl::FromChrono(delay), absl::ZeroDuration()));
  const std::lock_guard lock(mutex_);
  if (event_ == nullptr || due >= due_) return;
  due_ = due;
  event_add(event_, &wait);
}

void Event::RunWhenReadable() {
  const std::lock_guard lock(mutex_);
  if (event_ != nullptr) event_add(event_, nullptr);
}

void Event::Run() {
  std::unique_lock lock(mutex_);
  due_ = Clock::time_point::max();
  lock.unlock();
  callback_();
}

}  // namespace rdmad::runtime
