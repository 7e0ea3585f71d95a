#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "common/os/descriptor.h"
#include "common/rings/completion_reader.h"
#include "sdk/core/deadline.h"
#include "sdk/core/error.h"

namespace rdmad::core {

// What a thread spins on, without the lock. Its loads are only hints to poll, and order nothing.
struct Watchlist {
  struct Word {
    std::shared_ptr<const void> memory;  // Keeps it mapped.
    const uint64_t* place;
    uint64_t seen;
  };

  template <typename Value>
  void Add(std::shared_ptr<const void> memory, const std::atomic<Value>& place, Value seen) {
    words.push_back({std::move(memory), reinterpret_cast<const uint64_t*>(&place),
                     std::bit_cast<uint64_t>(seen)});
  }
  bool Changed() const {
    return stirred || completion.changed() || std::ranges::any_of(words, [](const Word& word) {
             return __atomic_load_n(word.place, __ATOMIC_RELAXED) != word.seen;
           });
  }

  rings::CompletionReader::Watched completion{};
  std::vector<Word> words;
  bool stirred = false;  // There is something to poll already.
};

// An endpoint's rings, as those who wait for them see them. Its calls need the monitor's lock.
class WakeSource {
 public:
  virtual ~WakeSource() = default;
  virtual int wake_descriptor() const = 0;
  virtual void Watch(Watchlist& list) const = 0;
  // Makes the descriptor unreadable until the next completion. False: poll instead of sleeping.
  virtual bool Arm() = 0;
};

// An endpoint's lock, and all the ways to wait for its state to change.
//
// Of the threads that wait, one is the leader: it spins on the completion ring and then sleeps on
// its descriptor, both without the lock. The others wait for the leader.
//
// With no leader, the progress thread serves the endpoint. While calls keep coming it only looks in
// on a timer, so that they pay for no system call. Once they stop, it watches the descriptor.
class Monitor : public std::enable_shared_from_this<Monitor> {
 public:
  using Lock = std::unique_lock<std::mutex>;

  virtual ~Monitor();

  // Ends one wait. Safe from a signal handler.
  void Interrupt() noexcept;

  // These are the C API's rdmad_descriptor, rdmad_event_descriptor and rdmad_rearm.
  Error ReadableDescriptor(int& descriptor);
  Error EventDescriptor(int& descriptor);
  void Rearm();

  // For a backend's callbacks: it takes the lock, runs `action`, and acts on what that has changed.
  // It keeps the monitor alive, and must be called at most once.
  template <typename Action>
  auto Callback(Action action) {
    return [self = shared_from_this(),
            once = std::make_shared<Action>(std::move(action))](auto&&... arguments) mutable {
      const Lock lock(self->mutex_);
      (*once)(arguments...);
      once = nullptr;  // What it holds is guarded by the lock too.
      self->Resume();
    };
  }
  // As a Callback after `delay`, unless the monitor has gone by then.
  void Schedule(Clock::duration delay, std::function<void()> action);

  // For a backend's own threads. Resume needs the lock, and acts on what they have changed.
  Lock Acquire() { return Lock(mutex_); }
  void Resume();
  // Needs the lock. The source has more to wait for than when it was last watched or armed.
  void WatchAfresh() {
    watching_ = false;
    Changed();
  }

 protected:
  // Holds the lock for one of the application's calls.
  class Call {
   public:
    explicit Call(Monitor& monitor) : lock(monitor.mutex_), monitor_(monitor) {}
    ~Call() { monitor_.EndCall(); }

    Lock lock;

   private:
    Monitor& monitor_;
  };

  enum class Waited : uint8_t { kDone, kTimedOut, kInterrupted };
  // What else ends a wait. Signals count only with RDMAD_RETURN_FOR_SIGNALS, and a wait
  // then also ends now and then in case another thread has caught one. The last is for a wait that
  // is costly to begin again, and leaves that out.
  enum class EndedBy : uint8_t {
    kNothing,
    kSignals,
    kSignalsAndInterrupt,
    kOwnSignalsAndInterrupt
  };

  Monitor(Clock::duration spin, bool return_for_signals);

  // Before any other call.
  Error Start();

  // The rest needs the lock.

  // Takes in what has happened, without waiting. False if nothing has.
  virtual bool Advance() = 0;
  // Whether a receive would return at once.
  virtual bool Readable() const = 0;
  // Whether work is under way that stalls unless Advance is called soon.
  virtual bool NeedsAttention() const = 0;

  // Null for none.
  Error SetSource(std::shared_ptr<WakeSource> source);
  bool Pump() {
    const bool changed = Advance();
    if (changed) Changed();
    return changed;
  }
  // Wakes whoever waits.
  void Changed();
  // An answer is likely to come, so the next wait is worth spinning for.
  void ExpectAnswer() { spun_in_vain_ = false; }
  // Has the progress thread call Advance.
  void AttendSoon() { AttendAfter({}, attending_soon_); }

  // `done` is not called again once it has given true.
  template <typename Done>
  Waited Await(Call& call, Deadline& deadline, Done&& done,
               EndedBy ended_by = EndedBy::kSignalsAndInterrupt) {
    if (done()) return Waited::kDone;
    for (Wait wait{deadline, ended_by};;) {
      const bool changed = Pump();
      if (done()) return Waited::kDone;
      if (const Waited end = Pause(call.lock, wait, changed); end != Waited::kDone) return end;
    }
  }

 private:
  struct Wait {
    Deadline& deadline;
    EndedBy ended_by;
    Deadline until_signals_are_checked{std::chrono::milliseconds(500)};
    bool signalled = false;
  };

  // Waits for a change, unless there has just been one. kDone means to look again.
  Waited Pause(Lock& lock, Wait& wait, bool changed);
  void Lead(Lock& lock, Wait& wait, Clock::time_point now, Clock::duration limit);
  // False if it is time to sleep.
  bool Spin(Lock& lock, const Wait& wait, Clock::time_point until);
  bool Arm();

  void EndCall();
  void ShowReadiness();
  bool ExpectedByPoll() const { return readable_.valid() && !shown_readable_; }
  void ScheduleTick(Clock::duration delay);
  void AttendAfter(Clock::duration delay, bool& scheduled);
  void Attend();
  void WatchSource();

  std::mutex mutex_;
  const bool return_for_signals_;
  std::shared_ptr<WakeSource> source_;

  os::SpinWait spin_;  // The leader's, as is the next.
  Watchlist watchlist_;
  os::Descriptor kick_;                // Wakes the leader.
  std::condition_variable followers_;  // Wakes the others.
  size_t follower_count_ = 0;
  bool leading_ = false;
  bool sleeping_ = false;
  bool spun_in_vain_ = false;  // Nothing has happened since, so the next wait sleeps at once.
  std::atomic<uint32_t> changes_ = 0;
  std::atomic<bool> interrupted_ = false;

  bool attended_ = false;  // A call has ended since the progress thread last looked.
  bool ticking_ = false;
  bool attending_soon_ = false;
  bool watching_ = false;
  Clock::duration tick_{};

  os::Descriptor readable_;
  bool shown_readable_ = false;
  os::Descriptor events_;  // An epoll descriptor, over the source's and `event_`.
  os::Descriptor event_;
  bool event_wanted_ = false;
};

}  // namespace rdmad::core
