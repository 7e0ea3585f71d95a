#include "common/os/poller.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "common/os/errors.h"

namespace rdmad::os {

absl::StatusOr<Poller> Poller::Create() {
  Poller poller;
  poller.epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  poller.interrupt_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  // Edge-triggered, so that the counter never needs reading.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.u64 = kInterrupted}};
  if (!poller.epoll_.valid() || !poller.interrupt_.valid() ||
      epoll_ctl(poller.epoll_.get(), EPOLL_CTL_ADD, poller.interrupt_.get(), &event) != 0) {
    return LastError("cannot make an epoll descriptor");
  }
  return poller;
}

absl::Status Poller::Add(int descriptor, uint64_t tag) {
  epoll_event event{.events = EPOLLIN, .data = {.u64 = tag}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
    return LastError("cannot watch a descriptor");
  }
  return absl::OkStatus();
}

void Poller::Remove(int descriptor) noexcept {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

std::span<const epoll_event> Poller::Wait(int timeout_ms) noexcept {
  const int count = epoll_wait(epoll_.get(), events_.data(), events_.size(), timeout_ms);
  return std::span(events_).first(std::max(count, 0));
}

void Poller::Interrupt() const noexcept { eventfd_write(interrupt_.get(), 1); }

}  // namespace rdmad::os
