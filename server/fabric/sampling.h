#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace rdmad::fabric {

// Pairs of numbers below `nodes`, each once, such that every number is in `peers` of them (rounded
// up to even), or with every other if there are no more. Near and far numbers are both paired,
// because hosts whose names are close tend to share a switch.
std::vector<std::pair<size_t, size_t>> SamplePairs(size_t nodes, size_t peers);

}  // namespace rdmad::fabric
