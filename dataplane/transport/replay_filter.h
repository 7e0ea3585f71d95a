#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <map>

#include "common/base/archive.h"

namespace rdmad::transport {

// Remembers which Opens have come from each other transport, for longer than their streams last.
// One that is sent again has a new serial, so it is safe to refuse any that is far behind.
class ReplayFilter {
 public:
  // True once for each serial.
  bool Admit(uint64_t origin, uint64_t serial) {
    if (windows_.size() == kMaxOrigins && !windows_.contains(origin)) {
      windows_.erase(std::ranges::min_element(windows_, {},
                                              [](const auto& each) { return each.second.used; }));
    }
    Window& window = windows_[origin];
    window.used = ++uses_;
    if (serial > window.highest) {
      window.seen <<= std::min<uint64_t>(serial - window.highest, kSpan);
      window.highest = serial;
    }
    const uint64_t behind = window.highest - serial;
    if (behind >= kSpan || window.seen[behind]) return false;
    window.seen[behind] = true;
    return true;
  }

  void Carry(Archive& archive) { archive(windows_, uses_); }

 private:
  static constexpr size_t kSpan = 1024;
  static constexpr size_t kMaxOrigins = 1 << 16;

  struct Window {
    uint64_t highest = 0;
    uint64_t used = 0;
    std::bitset<kSpan> seen;  // Bit n is the serial n before the highest.
  };

  std::map<uint64_t, Window> windows_;
  uint64_t uses_ = 0;
};

}  // namespace rdmad::transport
