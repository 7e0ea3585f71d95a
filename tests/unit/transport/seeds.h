#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <string>

namespace rdmad {

// Runs the `usual` number of seeds, or RDMAD_SEEDS of them, or only RDMAD_SEED. `run` is false for
// one that has failed. Gives how many have run, or 0 if that is too few to judge what they reached.
inline uint64_t RunSeeds(uint64_t usual, const std::string& filter,
                         const std::function<bool(uint64_t)>& run) {
  const char* replay = std::getenv("RDMAD_SEED");
  const char* count = std::getenv("RDMAD_SEEDS");
  const uint64_t first = replay != nullptr ? std::stoull(replay) : 1;
  const uint64_t seeds = replay != nullptr ? 1 : count != nullptr ? std::stoull(count) : usual;
  int failures = 0;
  for (uint64_t seed = first; seed < first + seeds; ++seed) {
    SCOPED_TRACE(testing::Message() << "replay with RDMAD_SEED=" << seed
                                    << " transport_test --gtest_filter='" << filter << "'");
    if (!run(seed) && ++failures == 5) return 0;
  }
  return seeds < usual ? 0 : seeds;
}

}  // namespace rdmad
