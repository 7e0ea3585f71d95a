#include "cli/support/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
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

// A line that wraps could not be drawn over.
size_t UsableColumns() {
  winsize window{};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col != 0;
  return known ? window.ws_col - 1 : std::string::npos;
}

}  // namespace

std::string StreamLine(uint64_t bytes, uint64_t size, double bytes_per_second) {
  constexpr size_t kBarColumns = 20;
  const std::string rate = ReadableSize(static_cast<uint64_t>(bytes_per_second)) + "/s";
  if (size == 0 || bytes > size) return absl::StrCat(ReadableSize(bytes), ", ", rate);
  const auto percent = static_cast<size_t>(100.0 * bytes / size);
  std::string bar(percent * kBarColumns / 100, '#');
  bar.resize(kBarColumns, '-');
  return absl::StrFormat("[%s] %3d%%  %s of %s, %s", bar, percent, ReadableSize(bytes),
                         ReadableSize(size), rate);
}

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

void Progress::SetStream(uint64_t bytes, uint64_t size) {
  const std::lock_guard lock(stream_mutex_);
  if (!stream_) stream_ = Stream{.samples = {{std::chrono::steady_clock::now(), bytes}}};
  stream_->bytes = bytes;
  stream_->size = size;
}

void Progress::EndStream() {
  const std::lock_guard lock(stream_mutex_);
  stream_.reset();
}

std::string Progress::Sampled(Stream& stream) {
  constexpr size_t kRateTicks = 10;
  const Sample first = stream.samples.front();
  const Sample now =
      stream.samples.emplace_back(Sample{std::chrono::steady_clock::now(), stream.bytes});
  if (stream.samples.size() > kRateTicks) stream.samples.pop_front();
  const std::chrono::duration<double> elapsed = now.time - first.time;
  return StreamLine(stream.bytes, stream.size,
                    (now.bytes - first.bytes) / std::max(elapsed.count(), 1e-3));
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
    if (const std::lock_guard stream_lock(stream_mutex_); stream_) line = Sampled(*stream_);
    std::fprintf(stderr, "\r%s\x1b[K", line.substr(0, UsableColumns()).c_str());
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
