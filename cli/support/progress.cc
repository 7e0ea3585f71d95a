#include "cli/support/progress.h"

#include <unistd.h>

#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/support/output.h"

namespace rdmad::cli {
namespace {

std::string ReadableSize(uint64_t bytes) {
  if (bytes < 1 << 10) return absl::StrCat(bytes, " B");
  if (bytes < 1 << 20) return absl::StrFormat("%.1f KiB", bytes / 0x1p10);
  if (bytes < 1 << 30) return absl::StrFormat("%.1f MiB", bytes / 0x1p20);
  return absl::StrFormat("%.2f GiB", bytes / 0x1p30);
}

}  // namespace

Progress::Progress(std::string verb, int payload_file) : verb_(std::move(verb)) {
  if (isatty(STDERR_FILENO) != 0 && isatty(payload_file) == 0) {
    ticker_ = std::jthread([this](const std::stop_token& stop) { Tick(stop); });
  }
}

Progress::~Progress() {
  ticker_ = {};
  Erase();
  if (count_ != 0 && isatty(STDERR_FILENO) != 0) cli::Note(Totals());
}

void Progress::Note(const std::string& text) {
  const std::lock_guard lock(mutex_);
  Erase();
  cli::Note(text);
}

void Progress::Tick(const std::stop_token& stop) {
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex_);
  while (!stopped.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    // A command in the background leaves the shell's prompt alone.
    const pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (foreground > 0 && foreground != getpgrp()) continue;
    std::string line = Totals();
    if (const uint64_t bytes = active_bytes_; bytes != 0) {
      absl::StrAppend(&line, "; ", activity_.load(), " ", ReadableSize(bytes));
    }
    std::fprintf(stderr, "\r%s\x1b[K", line.c_str());
    drawn_ = true;
  }
}

std::string Progress::Totals() const {
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  return absl::StrFormat("%d %s, %s in %.1f s", count_.load(), verb_, ReadableSize(bytes_),
                         elapsed.count());
}

void Progress::Erase() {
  if (std::exchange(drawn_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace rdmad::cli
