#include "cli/support/stop_watcher.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "common/os/errors.h"

namespace rdmad::cli {
namespace {

constexpr int kGraceMilliseconds = 5000;

// Never closed, because a handler may still be running on one of gRPC's threads.
std::atomic<int> signalled = -1;
std::atomic<int> last_signal = 0;

void OnSignal(int number) {
  const int saved = errno;
  last_signal = number;
  eventfd_write(signalled, 1);
  errno = saved;
}

void HandleSignals(sighandler_t handler) {
  std::signal(SIGINT, handler);
  std::signal(SIGTERM, handler);
}

}  // namespace

absl::StatusOr<std::unique_ptr<StopWatcher>> StopWatcher::Start(Watch watch,
                                                                std::function<void()> on_stop) {
  std::unique_ptr<StopWatcher> watcher(new StopWatcher);
  watcher->finished_ = os::Descriptor(eventfd(0, EFD_CLOEXEC));
  last_signal = 0;
  signalled = eventfd(0, EFD_CLOEXEC);
  if (!watcher->finished_.valid() || signalled < 0) return os::LastError("cannot make an eventfd");
  watcher->thread_ = std::thread(&StopWatcher::Run, watcher.get(), watch, std::move(on_stop));
  HandleSignals(OnSignal);
  return watcher;
}

StopWatcher::~StopWatcher() {
  if (!thread_.joinable()) return;
  HandleSignals(SIG_DFL);
  eventfd_write(finished_.get(), 1);
  thread_.join();
}

bool StopWatcher::Signalled() { return last_signal != 0; }

int StopWatcher::descriptor() const { return signalled; }

void StopWatcher::Run(Watch watch, const std::function<void()>& on_stop) {
  // Asked for no event, a pipe reports only that its reader has gone.
  std::array<pollfd, 3> watched{{{finished_.get(), POLLIN},
                                 {signalled, POLLIN},
                                 {watch == Watch::kSignals ? -1 : STDOUT_FILENO, 0}}};
  TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1));
  if (watched[0].revents != 0) return;
  requested_ = true;
  on_stop();
  if (TEMP_FAILURE_RETRY(poll(watched.data(), 1, kGraceMilliseconds)) == 0) {
    HandleSignals(SIG_DFL);
    if (last_signal != 0) std::raise(last_signal);
  }
}

}  // namespace rdmad::cli
