#include "sdk/libfabric/waitable.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "sdk/libfabric/endpoint.h"

namespace rdmad::libfabric {
namespace {

int Watch(const os::Descriptor& epoll, int descriptor) {
  epoll_event event{.events = EPOLLIN};
  if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, descriptor, &event) == 0) return 0;
  return Fail(core::ResourcesError("make a wait object"));
}

}  // namespace

int Waitable::OpenWaitObject(fi_wait_obj kind) {
  if (kind == FI_WAIT_NONE) return 0;
  if (kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD && kind != FI_WAIT_YIELD)
    return Fail(FI_ENOSYS, "there is no such wait object; ask for FI_WAIT_FD or FI_WAIT_UNSPEC");
  epoll_ = os::Descriptor(epoll_create1(EPOLL_CLOEXEC));
  event_ = os::Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  return Watch(epoll_, event_.get());
}

int Waitable::Attach(Endpoint& endpoint) {
  if (std::ranges::count(endpoints_, &endpoint) != 0) return 0;
  if (epoll_.valid()) {
    int descriptor = -1;
    if (const core::Error error = endpoint.core().EventDescriptor(descriptor)) return Fail(error);
    if (const int failure = Watch(epoll_, descriptor)) return failure;
  }
  endpoints_.push_back(&endpoint);
  return 0;
}

void Waitable::Detach(Endpoint& endpoint) {
  int descriptor = -1;
  if (std::erase(endpoints_, &endpoint) != 0 && epoll_.valid() &&
      !endpoint.core().EventDescriptor(descriptor))
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

int Waitable::GetWaitObject(int command, void* argument) const {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  if (!epoll_.valid()) return -FI_ENODATA;
  if (command == FI_GETWAIT) *static_cast<int*>(argument) = epoll_.get();
  if (command == FI_GETWAITOBJ) *static_cast<fi_wait_obj*>(argument) = FI_WAIT_FD;
  return 0;
}

int Waitable::TryWait() {
  if (!epoll_.valid() || domain_->inherited()) return -FI_EINVAL;
  const Domain::Lock lock = domain_->Acquire();
  Arm();
  return HasNews() ? -FI_EAGAIN : 0;
}

bool Waitable::PollEndpoints() {
  bool changed = false;
  for (Endpoint* endpoint : endpoints_) changed |= endpoint->Poll();
  return changed;
}

void Waitable::Poll(Domain::Lock& lock) {
  // A program that has just got a completion reads on until there is none, and then has work to do.
  constexpr uint64_t kPollsOfABusyProgram = 3;
  idle_polls_ = PollEndpoints() ? 0 : idle_polls_ + 1;
  if (idle_polls_ < kPollsOfABusyProgram) return;
  thread_local os::SpinWait spin(os::Clock::duration::max());
  if (idle_polls_ == kPollsOfABusyProgram) spin.Reset();
  const bool locked = lock.owns_lock();
  if (locked) lock.unlock();
  spin.KeepSpinning();
  if (locked) lock.lock();
}

int Waitable::Wait(int timeout_ms, const std::function<bool()>& done) {
  if (!epoll_.valid()) return Fail(FI_EINVAL, "it has no wait object; open it with FI_WAIT_UNSPEC");
  if (domain_->inherited()) return Fail(FI_EOPBADSTATE, core::ForkedError().text);
  thread_local os::SpinWait spin;
  spin.Reset();
  core::Deadline deadline(timeout_ms * int64_t{1'000'000});
  for (Domain::Lock lock = domain_->AcquireAlways(); !done();) {
    if (PollEndpoints()) spin.Reset();
    if (done()) break;
    const os::Clock::duration left = deadline.Left(os::Clock::now());
    if (left.count() <= 0) return -FI_ETIMEDOUT;
    lock.unlock();
    const bool spins = spin.KeepSpinning();
    lock.lock();
    if (spins) continue;
    if (!sleeping_) Arm();
    if (done()) break;
    Sleep(lock, std::min<os::Clock::duration>(left, std::chrono::hours(1)));
  }
  return 0;
}

void Waitable::Arm() {
  eventfd_t count = 0;
  eventfd_read(event_.get(), &count);
  for (Endpoint* endpoint : endpoints_) endpoint->core().Rearm();
  PollEndpoints();
  armed_ = true;
}

void Waitable::Sleep(Domain::Lock& lock, os::Clock::duration limit) {
  if (sleeping_) {
    followers_.wait_for(lock, limit);
    return;
  }
  pollfd watched{epoll_.get(), POLLIN};
  const timespec timeout = core::ToTimespec(limit);
  sleeping_ = true;
  lock.unlock();
  ppoll(&watched, 1, &timeout, nullptr);
  lock.lock();
  sleeping_ = false;
  followers_.notify_all();
}

void Waitable::Wake() const { eventfd_write(event_.get(), 1); }

}  // namespace rdmad::libfabric
