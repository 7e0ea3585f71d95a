#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/random/random.h"
#include "common/address/address.h"

namespace rdmad::device::soft {

// Gives out QPNs whose remainder modulo the number of engines is their engine. They start at a
// random point and go round in turn, so packets for a dead queue pair, of this daemon or of its
// predecessor, are unlikely to find a live one. Thread-safe.
class QpnAllocator {
 public:
  explicit QpnAllocator(uint32_t engines)
      : engines_(engines),
        rows_(kMaxQpn / engines),
        row_(absl::Uniform<uint32_t>(absl::BitGen(), 0, rows_)) {}

  std::optional<uint32_t> Allocate(uint32_t engine, uint32_t wished = 0) {
    const std::lock_guard lock(mutex_);
    if (wished >= kFirstOrdinary && wished % engines_ == engine && live_.insert(wished).second)
      return wished;
    for (uint32_t tries = 0; tries < rows_; ++tries) {
      row_ = (row_ + 1) % rows_;
      const uint32_t number = row_ * engines_ + engine;
      if (number >= kFirstOrdinary && live_.insert(number).second) return number;
    }
    return std::nullopt;
  }

  void Release(uint32_t number) {
    const std::lock_guard lock(mutex_);
    live_.erase(number);
  }

 private:
  static constexpr uint32_t kFirstOrdinary = 2;  // 0 and 1 are for fabric management.

  const uint32_t engines_;
  const uint32_t rows_;
  std::mutex mutex_;
  uint32_t row_;
  absl::flat_hash_set<uint32_t> live_;
};

}  // namespace rdmad::device::soft
