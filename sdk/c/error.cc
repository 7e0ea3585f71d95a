#include "sdk/c/error.h"

#include <array>
#include <cerrno>
#include <cstring>

namespace rdmad::c {
namespace {

thread_local std::array<char, 1024> last_error;

}  // namespace

int Fail(rdmad_status status, std::initializer_list<std::string_view> parts) noexcept {
  constexpr size_t kMaxPartBytes = 512;  // So that a long path leaves room for the remedy.
  size_t size = 0;
  for (const std::string_view part : parts) {
    for (const char c : part.substr(0, kMaxPartBytes)) {
      if (size + 1 < last_error.size()) last_error[size++] = c >= ' ' && c <= '~' ? c : '?';
    }
  }
  last_error[size] = '\0';
  return status;
}

int FailForResources(std::string_view what) noexcept {
  return Fail(RDMAD_NO_RESOURCES, {"cannot ", what, ": ", std::strerror(errno),
                                   "; raise this process's limits (ulimit -n and -v)"});
}

int FailForked() noexcept {
  return Fail(RDMAD_FORKED, {"this was opened before fork(), and belongs to the parent process; "
                             "connect again in the child"});
}

int FailDaemonGone(std::string_view run_directory) noexcept {
  return Fail(RDMAD_DAEMON_GONE, {"the daemon in \"", run_directory,
                                  "\" has stopped; start it again, then reconnect"});
}

}  // namespace rdmad::c

const char* rdmad_last_error() { return rdmad::c::last_error.data(); }
