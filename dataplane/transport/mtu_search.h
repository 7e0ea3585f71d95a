#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "dataplane/transport/types.h"

namespace rdmad::transport {

// Tells a path that is too narrow from one that is lossy. When packets of some size keep getting
// lost, the link sends rounds of Echoes of every size. Anything that large which gets through ends
// the search.
class MtuSearch {
 public:
  uint32_t suspect() const { return suspect_; }

  // True if a round should be sent. Congestion has usually passed before `patience` has.
  bool OnLost(uint32_t bytes, Time now, Time patience) {
    if (bytes <= kMinMtu) return false;
    if (!searching()) {
      suspect_ = bytes;
      next_round_ = now + patience;
    }
    suspect_ = std::max(suspect_, bytes);
    if (now < next_round_) return false;
    next_round_ = now + patience;
    return true;
  }

  void OnDelivered(uint32_t bytes) {
    if (bytes >= suspect_) [[unlikely]]
      *this = {};
  }

  // True if it ends a round, and the search goes on.
  bool OnReply(uint32_t bytes) {
    OnDelivered(bytes);
    if (!searching()) return false;
    widest_ = std::max(widest_, bytes);
    return bytes == kMinMtu && ++rounds_ < kRounds;
  }

  // The path's MTU, once the search has found it.
  std::optional<uint32_t> TakeResult() {
    if (rounds_ < kRounds) return std::nullopt;
    return std::exchange(*this, {}).widest_;
  }

 private:
  bool searching() const { return suspect_ != UINT32_MAX; }

  // A path that loses half of all round trips is then seldom mistaken for a narrow one.
  static constexpr uint32_t kRounds = 16;

  uint32_t suspect_ = UINT32_MAX;  // The largest size that has been lost.
  uint32_t widest_ = 0;
  uint32_t rounds_ = 0;  // Whose smallest Echo was answered.
  Time next_round_{};
};

}  // namespace rdmad::transport
