#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/rings/entries.h"

namespace rdmad::rings {

// A queue pair and its completions, for code that runs both in the daemon and in a client.
class ClientRings {
 public:
  virtual ~ClientRings() = default;

  virtual uint32_t send_room() const noexcept = 0;

  // False if the ring is full. Only a completion frees slots, so signal a send before that.
  virtual bool Post(const SendEntry& entry) noexcept = 0;
  virtual bool Post(const ReceiveEntry& entry) noexcept = 0;
  virtual void RingDoorbells() = 0;

  virtual size_t Poll(std::span<Completion> completions) = 0;
};

}  // namespace rdmad::rings
