#include "dataplane/probe/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace rdmad::probe {
namespace {

// A bucket is a value's leading bits, and how far they were shifted down.
constexpr int kLeadingBits = 8;
constexpr uint64_t kPerShift = 1U << kLeadingBits;

}  // namespace

Histogram::Histogram() : buckets_((64 - kLeadingBits + 1) * kPerShift) {}

void Histogram::Add(std::chrono::nanoseconds duration) {
  const auto value = static_cast<uint64_t>(duration.count());
  const int shift = std::max(static_cast<int>(std::bit_width(value)) - kLeadingBits, 0);
  ++buckets_[shift * kPerShift + (value >> shift)];
  ++count_;
}

double Histogram::Microseconds(double fraction) const {
  const auto rank = std::max<uint64_t>(std::ceil(fraction * static_cast<double>(count_)), 1);
  uint64_t seen = 0;
  for (uint64_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    if ((seen += buckets_[bucket]) < rank) continue;
    const uint64_t shift = bucket / kPerShift;
    const uint64_t middle = (bucket % kPerShift << shift) + (uint64_t{1} << shift) / 2;
    return static_cast<double>(middle) / 1000;
  }
  return 0;
}

}  // namespace rdmad::probe
