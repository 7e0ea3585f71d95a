#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

namespace rdmad::probe {

// Durations to within half a percent, in fixed memory.
class Histogram {
 public:
  Histogram();

  void Add(std::chrono::nanoseconds duration);

  // The smallest recorded duration that `fraction` of them do not exceed; 0 if there are none.
  double Microseconds(double fraction) const;

 private:
  std::vector<uint64_t> buckets_;
  uint64_t count_ = 0;
};

}  // namespace rdmad::probe
