#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "dataplane/transport/types.h"

namespace rdmad::transport {

// Estimates a link's round trip, as TCP does.
class RoundTrip {
 public:
  void Add(Time sample) {
    latest_ = sample;
    if (std::exchange(first_, false)) {
      smoothed_ = least_ = sample;
      variation_ = sample / 2;
    }
    variation_ += (std::chrono::abs(smoothed_ - sample) - variation_) / 4;
    smoothed_ += (sample - smoothed_) / 8;
    // It creeps up, so that a route that has become longer is not taken for a queue for ever.
    least_ = std::min(sample, least_ + least_ / 256);
  }

  // Stands in until the first sample. It may include the peer's time to find a route back.
  void Guess(Time at_most) {
    if (!first_ || at_most >= smoothed_) return;
    smoothed_ = at_most;
    variation_ = at_most / 2;
  }

  // How long silence can last before it means a loss.
  Time timeout() const { return std::max(smoothed_ + 4 * variation_, kMinTimeout); }
  // How long a packet can be outstanding once a later one has been acknowledged.
  Time reorder_limit() const { return std::max(smoothed_, latest_) * 5 / 4 + variation_; }
  Time least() const { return least_; }
  bool queueing() const { return !first_ && smoothed_ > 2 * least_ + kHarmlessQueue; }

 private:
  static constexpr Time kMinTimeout = std::chrono::milliseconds(1);
  static constexpr Time kHarmlessQueue = std::chrono::microseconds(500);

  bool first_ = true;
  Time smoothed_ = std::chrono::milliseconds(10);
  Time variation_ = std::chrono::milliseconds(5);
  Time latest_{};
  Time least_{};
};

// How many packets a link may have in flight. A loss halves it only when there are other signs of
// congestion, a queue or many losses; a stray one, from a bad cable, takes an eighth.
class CongestionWindow {
 public:
  uint32_t packets() const { return static_cast<uint32_t>(packets_); }

  void OnAcked(bool queueing) {
    loss_rate_ -= loss_rate_ * kLossWeight;
    const double growth = queueing || loss_rate_ > kHeavyLoss ? 0.5 : 4;  // In each round trip.
    packets_ = std::min(packets_ + (starting_ && !queueing ? 1 : growth / packets_), kMax);
  }

  // `fresh`: the packet was sent after the last cut, so one burst of losses makes one cut.
  void OnLost(bool fresh, bool queueing) {
    loss_rate_ += (1 - loss_rate_) * kLossWeight;
    if (fresh) Cut(queueing || loss_rate_ > kHeavyLoss ? 0.5 : 0.875);
  }

  void OnSilence() { Cut(0.5); }

 private:
  static constexpr double kMin = 2;
  static constexpr double kMax = 192;  // Leaves room for losses within the span of an Ack.
  static constexpr double kLossWeight = 1.0 / 256;
  static constexpr double kHeavyLoss = 0.12;

  void Cut(double factor) {
    starting_ = false;
    packets_ = std::max(packets_ * factor, kMin);
  }

  double packets_ = 16;
  double loss_rate_ = 0;
  bool starting_ = true;
};

}  // namespace rdmad::transport
