#include "sdk/core/monitor.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <cerrno>

#include "sdk/core/explain.h"
#include "sdk/core/progress_thread.h"

namespace rdmad::core {
namespace {

using namespace std::chrono_literals;

// Each tick takes a core from somebody, so they slow down while they find nothing to do.
constexpr Clock::duration kShortestTick = 500us;
constexpr Clock::duration kLongestTick = 16ms;
constexpr Clock::duration kLongestSpin = 5ms;  // Then a look at the rings finds a dead daemon.
constexpr Clock::duration kLongestSleep = 24h;

os::Descriptor NewEvent(unsigned count) {
  return os::Descriptor(eventfd(count, EFD_CLOEXEC | EFD_NONBLOCK));
}

void Clear(const os::Descriptor& event) {
  eventfd_t count = 0;
  eventfd_read(event.get(), &count);
}

bool AddTo(const os::Descriptor& epoll, int descriptor) {
  epoll_event event{.events = EPOLLIN};
  return epoll_ctl(epoll.get(), EPOLL_CTL_ADD, descriptor, &event) == 0;
}

}  // namespace

Monitor::Monitor(Clock::duration spin, bool return_for_signals)
    : return_for_signals_(return_for_signals), spin_(spin) {}

Monitor::~Monitor() {
  if (source_ != nullptr) ProgressThread::Get().Unwatch(source_->wake_descriptor());
}

Error Monitor::Start() {
  kick_ = NewEvent(0);
  return kick_.valid() ? ProgressThread::Get().Start() : ResourcesError("make an eventfd");
}

Error Monitor::SetSource(std::shared_ptr<WakeSource> source) {
  if (source_ != nullptr) {
    ProgressThread::Get().Unwatch(source_->wake_descriptor());
    if (events_.valid())
      epoll_ctl(events_.get(), EPOLL_CTL_DEL, source_->wake_descriptor(), nullptr);
  }
  source_ = std::move(source);
  watching_ = false;
  if (source_ == nullptr) return {};
  if (events_.valid() && !AddTo(events_, source_->wake_descriptor())) {
    return ResourcesError("watch a descriptor");
  }
  return ProgressThread::Get().Watch(source_->wake_descriptor(), [weak = weak_from_this()] {
    const std::shared_ptr<Monitor> self = weak.lock();
    if (self == nullptr) return;
    const Lock lock(self->mutex_);
    self->watching_ = false;
    self->Attend();
  });
}

void Monitor::Interrupt() noexcept {
  interrupted_ = true;
  eventfd_write(kick_.get(), 1);
}

void Monitor::Changed() {
  changes_.store(changes_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  spun_in_vain_ = false;
  if (follower_count_ != 0) followers_.notify_all();
  if (std::exchange(sleeping_, false)) eventfd_write(kick_.get(), 1);
  if (std::exchange(event_wanted_, false)) eventfd_write(event_.get(), 1);
}

Monitor::Waited Monitor::Pause(Lock& lock, Wait& wait, bool changed) {
  if (wait.ended_by >= EndedBy::kSignalsAndInterrupt && interrupted_ &&
      interrupted_.exchange(false)) {
    return Waited::kInterrupted;
  }
  if (wait.deadline.immediate()) return Waited::kTimedOut;
  const Clock::time_point now = Clock::now();
  Clock::duration limit = std::min(wait.deadline.Left(now), kLongestSleep);
  if (limit.count() <= 0) return Waited::kTimedOut;
  if (return_for_signals_ && wait.ended_by != EndedBy::kNothing) {
    if (wait.ended_by != EndedBy::kOwnSignalsAndInterrupt)
      limit = std::min(limit, wait.until_signals_are_checked.Left(now));
    if (wait.signalled || limit.count() <= 0) return Waited::kInterrupted;
  }
  if (changed) return Waited::kDone;
  ShowReadiness();
  if (leading_) {
    ++follower_count_;
    followers_.wait_for(lock, limit);
    --follower_count_;
    return Waited::kDone;
  }
  leading_ = true;
  Lead(lock, wait, now, limit);
  leading_ = false;
  if (follower_count_ != 0) followers_.notify_all();
  return Waited::kDone;
}

void Monitor::Lead(Lock& lock, Wait& wait, Clock::time_point now, Clock::duration limit) {
  const std::shared_ptr<WakeSource> source =
      source_;  // Its memory must outlast the unlocked parts.
  if (source != nullptr) {
    if (!spun_in_vain_) {
      spun_in_vain_ = !Spin(lock, wait, now + std::min(limit, kLongestSpin));
      return;
    }
    if (!Arm()) return;
  }
  std::array<pollfd, 2> watched{
      {{kick_.get(), POLLIN}, {source != nullptr ? source->wake_descriptor() : -1, POLLIN}}};
  const timespec timeout = ToTimespec(limit);
  sleeping_ = true;
  lock.unlock();
  wait.signalled = ppoll(watched.data(), watched.size(), &timeout, nullptr) < 0 && errno == EINTR;
  if (watched[0].revents != 0) Clear(kick_);
  lock.lock();
  sleeping_ = false;
}

bool Monitor::Spin(Lock& lock, const Wait& wait, Clock::time_point until) {
  constexpr uint32_t kPollsPerClockRead = 64;
  source_->Watch(watchlist_);
  // These loads are only hints. The lock orders what is read because of them.
  const auto changed = [&, seen = changes_.load(std::memory_order_relaxed)] {
    return watchlist_.Changed() || changes_.load(std::memory_order_relaxed) != seen;
  };
  const auto interrupted = [&] {
    return wait.ended_by >= EndedBy::kSignalsAndInterrupt &&
           interrupted_.load(std::memory_order_relaxed);
  };
  lock.unlock();
  bool awake = true;
  bool paused = false;
  for (uint32_t polls = 1; awake && !paused && !changed(); ++polls) {
    awake = spin_.KeepSpinning();
    paused = polls % kPollsPerClockRead == 0 && (interrupted() || Clock::now() >= until);
  }
  if (!awake || !paused) spin_.Reset();
  lock.lock();
  awake = awake || changed();
  watchlist_.words.clear();
  watchlist_.stirred = false;
  return awake;
}

// This takes wake-ups that the progress thread may be waiting for, so it no longer counts as
// watching.
bool Monitor::Arm() {
  watching_ = false;
  return source_->Arm();
}

void Monitor::EndCall() {
  attended_ = true;
  ShowReadiness();
  if (source_ == nullptr) return;
  if (!ticking_) ScheduleTick(kShortestTick);
  if (ExpectedByPoll() && !watching_ && !leading_) WatchSource();
}

void Monitor::Resume() {
  Advance();
  Changed();
  ShowReadiness();
  if (source_ != nullptr && !ticking_) ScheduleTick(kShortestTick);
}

void Monitor::Schedule(Clock::duration delay, std::function<void()> action) {
  ProgressThread::Get().Schedule(delay, [weak = weak_from_this(), action = std::move(action)] {
    if (const std::shared_ptr<Monitor> self = weak.lock()) self->Callback(action)();
  });
}

void Monitor::ScheduleTick(Clock::duration delay) {
  tick_ = std::min(delay, kLongestTick);
  AttendAfter(tick_, ticking_);
}

void Monitor::AttendAfter(Clock::duration delay, bool& scheduled) {
  if (std::exchange(scheduled, true)) return;
  ProgressThread::Get().Schedule(delay, [weak = weak_from_this(), &scheduled] {
    const std::shared_ptr<Monitor> self = weak.lock();
    if (self == nullptr) return;
    const Lock lock(self->mutex_);
    scheduled = false;
    self->Attend();
  });
}

void Monitor::Attend() {
  const bool changed = Pump();
  ShowReadiness();
  if (source_ == nullptr) return;
  const bool attended = std::exchange(attended_, false);
  if (attended && !ticking_) {
    ScheduleTick(changed && NeedsAttention() ? kShortestTick : std::max(2 * tick_, kShortestTick));
  }
  // A leader serves the endpoint itself, and hands it back at the end of its call.
  if (leading_ || watching_ || (attended && !ExpectedByPoll())) return;
  WatchSource();
}

void Monitor::WatchSource() {
  if (!Arm()) return AttendSoon();
  watching_ = true;
  ProgressThread::Get().WatchAgain(source_->wake_descriptor());
}

void Monitor::ShowReadiness() {
  if (!readable_.valid() || shown_readable_ == Readable()) return;
  shown_readable_ = !shown_readable_;
  if (shown_readable_) {
    eventfd_write(readable_.get(), 1);
  } else {
    Clear(readable_);
  }
}

Error Monitor::ReadableDescriptor(int& descriptor) {
  const Call call(*this);
  if (!readable_.valid()) readable_ = NewEvent(0);
  if (!readable_.valid()) return ResourcesError("make an eventfd");
  Pump();
  descriptor = readable_.get();
  return {};
}

Error Monitor::EventDescriptor(int& descriptor) {
  const Call call(*this);
  if (!events_.valid()) {
    event_ = NewEvent(1);  // Something may have changed since the caller last looked.
    os::Descriptor events(event_.valid() ? epoll_create1(EPOLL_CLOEXEC) : -1);
    if (!events.valid() || !AddTo(events, event_.get()) ||
        (source_ != nullptr && !AddTo(events, source_->wake_descriptor()))) {
      return ResourcesError("make the endpoint's descriptor");
    }
    events_ = std::move(events);
  }
  descriptor = events_.get();
  return {};
}

void Monitor::Rearm() {
  const Call call(*this);
  if (!events_.valid()) return;
  if (!std::exchange(event_wanted_, false)) Clear(event_);
  Pump();
  event_wanted_ = true;
  if (source_ != nullptr && !Arm()) Changed();
}

}  // namespace rdmad::core
