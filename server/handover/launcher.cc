#include "server/handover/launcher.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/descriptor.h"
#include "common/os/errors.h"

namespace rdmad::handover {
namespace {

std::string OwnProgram() {
  std::error_code ignored;
  const std::string path = std::filesystem::read_symlink("/proc/self/exe", ignored);
  return std::string(absl::StripSuffix(path, " (deleted)"));
}

absl::Status NotUpgraded(absl::string_view reason) {
  return absl::FailedPreconditionError(
      absl::StrCat("the upgrade failed, and the daemon carries on: ", reason));
}

}  // namespace

std::vector<char*> ArgumentPointers(const std::vector<std::string>& arguments) {
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(),
                         [](const std::string& each) { return const_cast<char*>(each.c_str()); });
  return pointers;
}

Launcher::Launcher(std::vector<std::string> arguments)
    : program_(OwnProgram()), arguments_(std::move(arguments)) {}

absl::StatusOr<pid_t> Launcher::Spawn(const std::string& flag, int errors) const {
  std::vector<std::string> arguments = arguments_;
  if (std::ranges::count(arguments, flag) == 0) arguments.push_back(flag);
  std::vector<std::string> variables;
  for (char** each = environ; *each != nullptr; ++each) {
    // It would keep the successor from feeding the watchdog.
    if (!std::string_view(*each).starts_with("WATCHDOG_PID=")) variables.emplace_back(*each);
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (errors >= 0) {
    posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  pid_t child = 0;
  errno = posix_spawn(&child, program_.c_str(), &actions, nullptr,
                      ArgumentPointers(arguments).data(), ArgumentPointers(variables).data());
  const absl::Status failure =
      errno != 0 ? os::LastError("cannot start " + Quote(program_)) : absl::OkStatus();
  posix_spawn_file_actions_destroy(&actions);
  if (failure.ok()) return child;
  return NotUpgraded(failure.message());
}

absl::Status Launcher::CheckConfig() const {
  const os::Descriptor errors(memfd_create("rdmad-errors", MFD_CLOEXEC));
  RDMAD_ASSIGN_OR_RETURN(const pid_t child, Spawn("--check-config", errors.get()));
  int status = -1;
  waitpid(child, &status, 0);
  if (status == 0) return absl::OkStatus();
  std::array<char, 2048> text{};
  std::ignore = pread(errors.get(), text.data(), text.size() - 1, 0);
  return NotUpgraded(absl::StripPrefix(absl::StripAsciiWhitespace(text.data()), "rdmad: "));
}

absl::StatusOr<pid_t> Launcher::Upgrade() {
  const std::unique_lock one_at_a_time(upgrading_, std::try_to_lock);
  if (!one_at_a_time.owns_lock()) return absl::AbortedError("an upgrade is under way; wait for it");
  RDMAD_RETURN_IF_ERROR(CheckConfig());
  std::unique_lock lock(mutex_);
  outcome_.reset();
  RDMAD_ASSIGN_OR_RETURN(child_, Spawn("--take-over", -1));
  const auto has_outcome = [this] { return outcome_.has_value(); };
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  for (siginfo_t ended{}; ended.si_pid == 0 && std::chrono::steady_clock::now() < give_up;) {
    waitid(P_PID, child_, &ended, WEXITED | WNOHANG | WNOWAIT);
    // After its end this is the time for its last words to be read.
    if (changed_.wait_for(lock, std::chrono::milliseconds(200), has_outcome)) break;
  }
  if (outcome_ && outcome_->ok()) return child_;
  kill(child_, SIGKILL);  // One that hangs holds copies of our sockets.
  waitpid(std::exchange(child_, 0), nullptr, 0);
  return NotUpgraded(outcome_ ? outcome_->message()
                              : "the new daemon did not ask to take over; see the log");
}

void Launcher::OnOutcome(pid_t successor, const absl::Status& outcome) {
  const std::lock_guard lock(mutex_);
  if (successor != child_) return;
  outcome_ = outcome;
  changed_.notify_all();
}

}  // namespace rdmad::handover
