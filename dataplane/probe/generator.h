#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>

#include "dataplane/probe/histogram.h"
#include "dataplane/probe/station.h"

namespace rdmad::probe {

using Clock = std::chrono::steady_clock;

struct Plan {
  enum class Kind : uint8_t { kEcho, kStream };

  Kind kind = Kind::kEcho;
  uint64_t peer = rings::kNoPeer;  // A Responder.
  uint16_t run = 0;                // Random.
  uint32_t size = 64;              // At least kMinSize.
  // The run ends at whichever comes first.
  Clock::duration duration = std::chrono::hours(24 * 365);
  uint64_t count = std::numeric_limits<uint64_t>::max();
  // kEcho: the time between two echoes, and a call for each, with no duration if it was lost.
  Clock::duration interval{};
  std::function<void(uint64_t number, std::optional<Clock::duration>)> on_echo;
  bool needs_greeting = true;  // Whether to give up if the responder does not answer at first.
};

struct Result {
  bool answered = true;  // False: the greeting or the final count never came.
  std::optional<rings::Completion> failure;
  uint64_t sent = 0;
  uint64_t received = 0;  // Echoes that came back, or data that the responder counted.
  Clock::duration elapsed{};
  Histogram round_trips;
};

// Fills an rdmad.v1.BenchmarkResult, which this library cannot name.
template <typename Message>
void Summarize(const Result& result, Message& message) {
  message.set_sent(result.sent);
  message.set_received(result.received);
  message.set_seconds(std::chrono::duration<double>(result.elapsed).count());
  message.set_rtt_min_us(result.round_trips.Microseconds(0));
  message.set_rtt_p50_us(result.round_trips.Microseconds(0.5));
  message.set_rtt_p99_us(result.round_trips.Microseconds(0.99));
  message.set_rtt_max_us(result.round_trips.Microseconds(1));
}

// Drives one run against a Responder. It first greets it until it answers, so that making address
// handles is not measured. A stream keeps within the responder's buffers, as any real sender must.
class Generator {
 public:
  Generator(Station station, Plan plan);

  // False if nothing happened.
  bool Poll();

  // Ends the run early, as if its time were up.
  void Stop();

  bool done() const { return phase_ == Phase::kDone; }
  // If no completion comes, poll again at this time.
  Clock::time_point deadline() const { return deadline_; }
  const Result& result() const { return result_; }

 private:
  enum class Phase : uint8_t { kGreeting, kRunning, kCounting, kDone };

  void OnDatagram(const rings::Completion& completion, Header header, const std::byte* payload);
  void OnTally(const Tally& tally);
  void OnDeadline(Clock::time_point now);
  void Begin(Clock::time_point now);
  void EndEcho(Clock::time_point now, bool answered);
  void SendEcho(Clock::time_point now);
  bool SendData();
  void SendQuery(Clock::time_point now);
  void Send(Type type, uint32_t length);
  uint32_t SentSince(uint32_t sequence) const;
  void Finish(Clock::time_point now);

  Station station_;
  Plan plan_;
  Result result_;
  Phase phase_ = Phase::kGreeting;
  Clock::time_point deadline_;
  Clock::time_point give_up_;
  Clock::time_point start_;
  Clock::time_point end_;
  std::optional<Clock::time_point> echo_sent_;
  uint32_t window_ = 0;
  uint32_t acknowledged_ = 0;
  uint32_t idle_polls_ = 0;
};

}  // namespace rdmad::probe
