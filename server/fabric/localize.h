// Explains lost probes by few causes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/fabric/measurements.h"

namespace rdmad::fabric {

// Which links. Of two that fit equally well the earlier is named, as it claims less.
enum class Scope : uint8_t { kLink, kPair, kInto, kOutOf, kPort, kEverywhere };

// A UDP source port or, where that is unknown, the path's number plus one.
using PathKey = uint16_t;
inline constexpr PathKey kLastNumberedPath = 1023;

struct Loss {
  Scope scope = Scope::kEverywhere;
  uint32_t port = 0;
  uint32_t peer = 0;           // For kLink, where it leads, and for kPair.
  std::vector<PathKey> paths;  // Empty for all.
  bool full_size_only = false;
  bool whole_node = false;  // It stands for all the ports of that port's node.
  uint64_t sent = 0;
  uint64_t lost = 0;
  const MeasuredLink* example = nullptr;
};

// Every lost probe is in exactly one of the results. Time is linear in the number of links.
std::vector<Loss> Localize(std::span<const MeasuredLink* const> links, uint32_t count);

}  // namespace rdmad::fabric
