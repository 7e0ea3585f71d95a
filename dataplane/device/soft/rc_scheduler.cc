#include "dataplane/device/soft/rc_scheduler.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <bit>

#include "common/os/errors.h"
#include "dataplane/device/soft/rc_queue_pair.h"

namespace rdmad::device::soft {

absl::StatusOr<std::unique_ptr<RcScheduler>> RcScheduler::Create() {
  auto self = std::make_unique<RcScheduler>();
  self->epoll_ = os::Descriptor(epoll_create1(EPOLL_CLOEXEC));
  self->backlog_event_ = os::Descriptor(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  epoll_event event{.events = EPOLLIN};  // No queue pair has the number 0.
  if (epoll_ctl(self->epoll_.get(), EPOLL_CTL_ADD, self->backlog_event_.get(), &event) != 0) {
    return os::LastError("cannot make a soft device's event descriptors");
  }
  return self;
}

// By edges, since bytes may have to wait for a receive.
void RcScheduler::Watch(int socket, uint32_t qpn) const noexcept {
  epoll_event event{.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, .data = {.u32 = qpn}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &event);
}

void RcScheduler::Attach(SoftRcQueuePair& queue_pair) {
  queue_pairs_[queue_pair.number()] = &queue_pair;
  ready_.reserve(std::bit_ceil(queue_pairs_.size()));
}

void RcScheduler::Detach(SoftRcQueuePair& queue_pair) {
  queue_pairs_.erase(queue_pair.number());
  std::erase(ready_, &queue_pair);
  ShowBacklog();
}

void RcScheduler::Enqueue(SoftRcQueuePair& queue_pair) {
  if (std::ranges::find(ready_, &queue_pair) == ready_.end()) ready_.push_back(&queue_pair);
}

void RcScheduler::Serve(SoftRcQueuePair& queue_pair) noexcept {
  if (queue_pair.TakeTurn()) Enqueue(queue_pair);
  ShowBacklog();
}

void RcScheduler::Progress(bool readable) noexcept {
  if (!readable && requests_ == 0) return;
  std::array<epoll_event, 32> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const auto found = queue_pairs_.find(uint32_t{event.data.u32});
    if (found == queue_pairs_.end()) continue;
    found->second->OnEvents(event.events);
    Enqueue(*found->second);
  }
  // Few, so that the engine's other work does not wait long.
  constexpr size_t kTurns = 2;
  for (size_t turn = std::min(kTurns, ready_.size()); turn != 0; --turn) {
    SoftRcQueuePair* next = ready_.front();
    ready_.erase(ready_.begin());
    if (next->TakeTurn()) ready_.push_back(next);
  }
  ShowBacklog();
}

void RcScheduler::ShowBacklog() noexcept {
  if (std::exchange(shows_backlog_, !ready_.empty()) == !ready_.empty()) return;
  eventfd_t count = 1;
  shows_backlog_ ? eventfd_write(backlog_event_.get(), count)
                 : eventfd_read(backlog_event_.get(), &count);
}

}  // namespace rdmad::device::soft
