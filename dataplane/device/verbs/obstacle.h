#pragma once

#include <cstdint>

namespace rdmad::device {

// The first thing that keeps a port from being opened.
enum class Obstacle : uint8_t {
  kNone,
  kNoDevice,
  kNoDeviceNode,
  kNoPermission,
  kNoProvider,
  kNoQueuePairs,
  kOther,
};

}  // namespace rdmad::device
