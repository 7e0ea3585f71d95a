// What the threads of GroupWatch and Membership have in common.
#pragma once

#include <sys/eventfd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "common/os/descriptor.h"
#include "common/os/errors.h"

namespace rdmad::sdk {

inline absl::StatusOr<os::Descriptor> NewEventDescriptor() {
  os::Descriptor event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event.valid()) return os::LastError("cannot create an eventfd");
  return event;
}

// Signals are left to the application's own threads.
template <typename Body>
std::jthread StartWithoutSignals(Body body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::jthread thread(std::move(body));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

// Growing pauses during an outage, which may be long.
class OutagePauses {
 public:
  // False, at once, when asked to stop.
  bool Pause(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, pause_, [] { return false; });
    pause_ = std::min(2 * pause_, kLongest);
    return !stop.stop_requested();
  }

 private:
  static constexpr std::chrono::milliseconds kLongest{500};

  std::chrono::milliseconds pause_{10};
};

}  // namespace rdmad::sdk
