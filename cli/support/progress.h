// One line on a terminal that says how far a transfer has come.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

namespace rdmad::cli {

// The line for a stream. With a `size` of 0 it has no bar and no share.
std::string StreamLine(uint64_t bytes, uint64_t size, double bytes_per_second);

// Safe from any thread. It shows nothing unless standard error is a terminal, and ends with a line
// of totals if anything has moved.
class Progress {
 public:
  static constexpr std::chrono::milliseconds kInterval{200};

  // `verb` is as in "received". While `payload_file` is a terminal too, only the totals are shown,
  // so that nothing is drawn over the user's text.
  Progress(std::string verb, int payload_file);
  ~Progress();

  bool live() const { return ticker_.joinable(); }

  void SetDone(uint64_t count, uint64_t bytes) {
    count_.store(count, std::memory_order_relaxed);
    bytes_.store(bytes, std::memory_order_relaxed);
  }
  // Such as "reading", a literal. With no bytes it is not shown.
  void SetUnderWay(const char* activity, uint64_t bytes) {
    activity_ = activity;
    active_bytes_ = bytes;
  }
  // Until EndStream, the line is a bar for this stream alone. A `size` of 0 is unknown.
  void SetStream(uint64_t bytes, uint64_t size);
  void EndStream();
  // As cli::Note, without mixing the two lines.
  void Note(const std::string& text);

 private:
  struct Sample {
    std::chrono::steady_clock::time_point time;
    uint64_t bytes = 0;
  };
  struct Stream {
    uint64_t bytes = 0;
    uint64_t size = 0;
    std::deque<Sample> samples;  // Of the last few ticks, for the rate.
  };

  static std::string Sampled(Stream& stream);
  void Tick(const std::stop_token& stop);
  std::string Totals() const;
  void Erase();

  std::string verb_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::atomic<uint64_t> count_ = 0;
  std::atomic<uint64_t> bytes_ = 0;
  std::atomic<const char*> activity_ = "";
  std::atomic<uint64_t> active_bytes_ = 0;
  std::mutex stream_mutex_;  // Apart, so that a terminal that is paused does not stop a stream.
  std::optional<Stream> stream_;
  std::mutex mutex_;  // For the terminal, and drawn_.
  bool drawn_ = false;
  std::jthread ticker_;
};

}  // namespace rdmad::cli
