// The live state of a client's rings, as its engine has it between two turns.
#pragma once

#include <cstdint>
#include <optional>

#include "common/rings/entries.h"

namespace rdmad::engine {

struct WorkRingState {
  uint64_t doorbell = 0;  // Untrusted.
  uint32_t taken = 0;
  uint32_t retired = 0;
};

struct QueuePairState {
  WorkRingState sends;
  WorkRingState receives;
  bool parked = false;
  std::optional<rings::Completion> last_error;
};

}  // namespace rdmad::engine
