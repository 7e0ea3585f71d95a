// A mesh's figures by node, for the terminal's matrix and the page's heat maps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "rdmad/v1/fabric.pb.h"

namespace rdmad::cli {

// Of the probes from one node to another.
struct PairFigures {
  uint64_t sent = 0;
  uint64_t lost = 0;
  double rtt_us = 0;  // Of the slowest link between the two; 0 if no answer came.

  double loss() const {
    return sent == 0 ? 0 : static_cast<double>(lost) / static_cast<double>(sent);
  }
};

struct MeshGrid {
  using Pair = std::pair<size_t, size_t>;  // From and to, as places in `nodes`.

  explicit MeshGrid(const v1::FabricReport& report);

  std::vector<std::string> nodes;  // As people order them: n2 before n10.
  std::set<std::string> absent;    // Those of `nodes` that took no part.
  std::map<Pair, PairFigures> pairs;
};

// A share of 0 to 1. Only none gives "0%", and only all "100%".
std::string LossText(double loss);
// In at most five characters, and with no unit for microseconds.
std::string ShortRtt(double rtt_us);

}  // namespace rdmad::cli
