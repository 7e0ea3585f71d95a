#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <vector>

#include "dataplane/transport/congestion.h"
#include "dataplane/transport/containers.h"
#include "dataplane/transport/wire.h"

namespace rdmad::transport {

// A packet is lost once so many later ones on its path have been acknowledged.
inline constexpr uint32_t kReorderPackets = 3;

// Which packets have come over one link, and the Acks that it owes for them. More can be in flight
// than one Ack spans, so a burst may need several.
class Acknowledger {
 public:
  static bool Has(const wire::Ack& ack, uint32_t number) {
    return ack.largest - number < wire::kAckSpan &&
           (ack.bits[number % wire::kAckSpan / 64] & BitOf(number)) != 0;
  }

  // It needs a packet of its own...
  bool due() const { return due_; }
  // ...or can go with any.
  bool owed() const { return untold_.any(); }

  void OnPacket(const wire::Header& header) {
    const uint32_t number = header.number;
    const uint32_t distance = std::min(number - largest_, largest_ - number);
    // A stray number may have put us far ahead, which must not last.
    if (came_.empty() || link_ != header.link || distance >= kMostLate) [[unlikely]] {
      came_.assign(kWords, 0);
      untold_.reset();
      link_ = header.link;
      largest_ = number - 1;
    }
    const bool in_order = number == largest_ + 1;
    if (Before(largest_, number)) {
      for (uint32_t word = WordOf(largest_); word != WordOf(number);) {
        word = (word + 1) % kWords;
        came_[word] = 0;
      }
      largest_ = number;
    }
    if (!owed() || Before(number, oldest_untold_)) oldest_untold_ = number;
    // The word of one that was left untold for so long has been reused.
    if (largest_ - oldest_untold_ >= kMostLate) oldest_untold_ = largest_ - kMostLate;
    came_[WordOf(number)] |= BitOf(number);
    untold_.set(WordOf(number));
    // After a gap, the next few are what proves the loss.
    after_gap_ = in_order ? after_gap_ - (after_gap_ != 0 ? 1 : 0) : kReorderPackets + 1;
    due_ |= after_gap_ != 0 || (header.flags & wire::Header::kAckNow) != 0;
  }

  // Oldest first. Half of each Ack repeats what was told before, in case that was lost.
  wire::Ack Take() {
    while (!untold_[WordOf(oldest_untold_)]) oldest_untold_ += 64;
    const uint32_t last = (oldest_untold_ | 63) + 64;
    wire::Ack ack{.link = link_, .largest = Before(last, largest_) ? last : largest_};
    for (uint32_t back = 0; back < wire::kAckSpan; back += 64) {
      ack.bits[(ack.largest - back) % wire::kAckSpan / 64] = came_[WordOf(ack.largest - back)];
    }
    const uint64_t above_largest = ~uint64_t{1} << ack.largest % 64;
    ack.bits[ack.largest % wire::kAckSpan / 64] |=
        came_[WordOf(ack.largest - wire::kAckSpan)] & above_largest;
    untold_.reset(WordOf(oldest_untold_)).reset(WordOf(last));
    due_ = owed();
    return ack;
  }

  // For a link that has been idle.
  void ReleaseMemory() {
    if (!owed()) came_ = std::vector<uint64_t>();
  }

 private:
  static constexpr uint32_t kWords = CongestionWindow::kMax / 64;
  static constexpr uint32_t kMostLate = CongestionWindow::kMax - 2 * wire::kAckSpan;

  static uint32_t WordOf(uint32_t number) { return number / 64 % kWords; }
  static uint64_t BitOf(uint32_t number) { return uint64_t{1} << number % 64; }

  std::vector<uint64_t> came_;  // A bit for each packet up to `largest_`.
  std::bitset<kWords> untold_;  // The words that have news.
  uint32_t oldest_untold_ = 0;
  uint32_t link_ = 0;
  uint32_t largest_ = 0;
  uint32_t after_gap_ = 0;
  bool due_ = false;
};

}  // namespace rdmad::transport
