#include "server/fabric/sampling.h"

#include <algorithm>
#include <cmath>

namespace rdmad::fabric {

std::vector<std::pair<size_t, size_t>> SamplePairs(size_t nodes, size_t peers) {
  const size_t strides = (peers + 1) / 2;
  std::vector<std::pair<size_t, size_t>> pairs;
  if (nodes <= 2 * strides + 1) {
    for (size_t a = 0; a < nodes; ++a) {
      for (size_t b = a + 1; b < nodes; ++b) pairs.emplace_back(a, b);
    }
    return pairs;
  }
  // Strides round a ring, growing evenly in ratio from 1 to just under half of it.
  const size_t longest = (nodes - 1) / 2;
  size_t stride = 0;
  for (size_t i = 0; i < strides; ++i) {
    const double exponent = i == 0 ? 0 : static_cast<double>(i) / static_cast<double>(strides - 1);
    const auto wanted = static_cast<size_t>(std::lround(std::pow(longest, exponent)));
    stride = std::clamp(wanted, stride + 1, longest - (strides - 1 - i));
    for (size_t a = 0; a < nodes; ++a) pairs.emplace_back(a, (a + stride) % nodes);
  }
  return pairs;
}

}  // namespace rdmad::fabric
