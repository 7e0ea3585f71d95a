#include "cli/full_screen.h"

#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "cli/support/output.h"

namespace rdmad::cli {
namespace {

// The alternate screen, with neither a cursor nor wrapping.
constexpr std::string_view kEnterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view kLeaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l";

std::atomic<int> redraw_descriptor = -1;

void OnResize(int) {
  const int saved = errno;
  eventfd_write(redraw_descriptor, 1);
  errno = saved;
}

}  // namespace

bool FullScreen::Available() {
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && kind != nullptr && std::string_view(kind) != "dumb";
}

FullScreen::FullScreen(int redraw) {
  if (termios mode{}; tcgetattr(STDIN_FILENO, &mode) == 0) {
    saved_ = mode;
    mode.c_lflag &= ~(ICANON | ECHO);
    mode.c_cc[VMIN] = 1;
    mode.c_cc[VTIME] = 0;
    // Either would hand the shell a terminal that is still ours.
    mode.c_cc[VSUSP] = mode.c_cc[VQUIT] = _POSIX_VDISABLE;
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  }
  redraw_descriptor = redraw;
  std::signal(SIGWINCH, OnResize);
  Write(kEnterScreen).IgnoreError();  // Draw reports it.
}

FullScreen::~FullScreen() {
  std::signal(SIGWINCH, SIG_DFL);
  Write(kLeaveScreen).IgnoreError();
  if (saved_) tcsetattr(STDIN_FILENO, TCSAFLUSH, &*saved_);
}

FullScreen::Size FullScreen::size() {
  winsize window{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  // A serial console does not know its size.
  return window.ws_row != 0 && window.ws_col != 0 ? Size{window.ws_row, window.ws_col}
                                                  : Size{24, 80};
}

absl::Status FullScreen::Draw(const std::vector<Line>& lines) {
  std::string frame;
  const size_t rows = size().rows;
  for (size_t row = 0; row < rows; ++row) {
    absl::StrAppend(&frame, "\x1b[", row + 1, "H\x1b[K");
    if (row >= lines.size()) continue;
    absl::StrAppend(&frame, lines[row].inverse ? "\x1b[7m" : "", lines[row].text, "\x1b[m");
  }
  return Write(frame);
}

int FullScreen::keys() const { return saved_ ? STDIN_FILENO : -1; }

}  // namespace rdmad::cli
