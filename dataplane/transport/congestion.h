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
    least_ever_ = std::min(sample, least_ever_);
  }

  // Stands in until the first sample. It may include the peer's time to find a route back.
  void Guess(Time at_most) {
    if (!first_ || at_most >= smoothed_) return;
    smoothed_ = at_most;
    variation_ = at_most / 2;
  }

  // How long silence can last before it means a loss.
  Time timeout(Time least) const { return std::max(smoothed_ + 4 * variation_, least); }
  // How long a packet can be outstanding once a later one has been acknowledged.
  Time reorder_limit() const { return std::max(smoothed_, latest_) * 5 / 4 + variation_; }
  Time least() const { return least_; }
  Time least_ever() const { return least_ever_; }
  bool queueing(Time harmless) const { return !first_ && smoothed_ > 2 * least_ + harmless; }

 private:
  bool first_ = true;
  Time smoothed_ = std::chrono::milliseconds(10);
  Time variation_ = std::chrono::milliseconds(5);
  Time latest_{};
  Time least_{};
  Time least_ever_ = kNever;
};

// Estimates how many packets a path holds with no queue: its bandwidth times its delay.
class PathCapacity {
 public:
  uint32_t packets() const { return packets_; }

  void OnAcked(uint32_t count, Time round_trip, Time now) {
    acked_ += count;
    const Time elapsed = now - since_;
    if (elapsed <= round_trip) return;
    const auto sample = static_cast<uint32_t>(std::exchange(acked_, 0) * round_trip / elapsed);
    packets_ = std::max(sample, packets_ - (packets_ + 7) / 8);
    since_ = now;
  }

 private:
  uint32_t packets_ = 0;
  uint32_t acked_ = 0;
  Time since_{};
};

// Divides a receive queue between the links that are busy filling it.
class QueueShares {
 public:
  // Each link keeps one.
  struct Member {
    uint32_t period = 0;
    uint32_t packets = 0;
  };

  explicit QueueShares(uint32_t depth) : usable_(depth * 3 / 4) {}  // The rest is for answers.

  void OnPacket(Member& member, Time now) {
    if (now >= period_ends_) {
      busy_before_ = now < period_ends_ + kPeriod ? busy_ : 0;
      busy_ = 0;
      ++period_;
      period_ends_ = now + kPeriod;
    }
    if (member.period != period_) member = {period_};
    if (++member.packets == kBusyPackets) ++busy_;
  }
  uint32_t share() const { return usable_ / std::max({busy_, busy_before_, 1U}); }

 private:
  static constexpr Time kPeriod = std::chrono::milliseconds(5);
  static constexpr uint32_t kBusyPackets = 16;  // So that many light links do not slow a busy one.

  uint32_t usable_;
  uint32_t period_ = 0;
  uint32_t busy_ = 0;
  uint32_t busy_before_ = 0;
  Time period_ends_{};
};

// How many packets a link may have in flight. A loss halves it only when there are other signs of
// congestion, a queue or many losses; a stray one, from a bad cable, takes an eighth. Congestion
// marks cut it in proportion to the share of packets that have them, as in DCTCP.
class CongestionWindow {
 public:
  uint32_t packets() const { return static_cast<uint32_t>(packets_); }

  static constexpr uint32_t kMax = 8192;

  // It can fill the path twice over, which is how it finds more bandwidth, and its share of the
  // receiver's queue.
  void SetLimit(uint32_t path_packets, uint32_t queue_share) {
    limit_ =
        std::min<double>(2.0 * path_packets + std::max<double>(queue_share, kLeastShare), kMax);
  }

  void OnAcked(uint32_t count, bool queueing) {
    loss_rate_ -= loss_rate_ * std::min(count * kLossWeight, 1.0);
    const bool congested = queueing || loss_rate_ > kHeavyLoss || mark_rate_ > kFewMarks;
    const double growth = congested ? 0.5 : std::max(4.0, packets_ / 48);  // In each round trip.
    packets_ =
        std::min(packets_ + count * (starting_ && !queueing ? 1 : growth / packets_), limit_);
  }

  // A round trip has ended, in which so many packets were marked.
  void OnRound(uint32_t marks) {
    const double share = std::min(1.0, marks / packets_);
    // The first marks of a link that is still doubling its window call for a full cut.
    mark_rate_ = starting_ && marks != 0 ? 1 : mark_rate_ + (share - mark_rate_) * kMarkWeight;
    if (marks != 0) Cut(1 - mark_rate_ / 2);
  }
  bool remembers_marks() const { return mark_rate_ > kFewMarks; }

  // `fresh`: the packet was sent after the last cut, so one burst of losses makes one cut.
  void OnLost(bool fresh, bool queueing) {
    loss_rate_ += (1 - loss_rate_) * kLossWeight;
    if (fresh) Cut(queueing || loss_rate_ > kHeavyLoss ? 0.5 : 0.875);
  }

  void OnSilence() { Cut(0.5); }

 private:
  static constexpr double kMin = 2;
  static constexpr double kLeastShare = 8;
  static constexpr double kLossWeight = 1.0 / 256;
  static constexpr double kHeavyLoss = 0.12;
  static constexpr double kMarkWeight = 1.0 / 16;
  static constexpr double kFewMarks = 1.0 / 64;

  void Cut(double factor) {
    starting_ = false;
    packets_ = std::max(packets_ * factor, kMin);
  }

  double packets_ = 16;
  double limit_ = packets_;
  double loss_rate_ = 0;
  double mark_rate_ = 0;
  bool starting_ = true;
};

}  // namespace rdmad::transport
