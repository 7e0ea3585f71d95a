#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "common/os/descriptor.h"

namespace rdmad::os {

// Waits for descriptors to become readable, level-triggered. One thread waits.
class Poller {
 public:
  // The tag of the event that Interrupt() causes.
  static constexpr uint64_t kInterrupted = ~uint64_t{0};

  static absl::StatusOr<Poller> Create();

  absl::Status Add(int descriptor, uint64_t tag);
  void Remove(int descriptor) noexcept;

  // A negative timeout waits for ever. The result lasts until the next call.
  std::span<const epoll_event> Wait(int timeout_ms) noexcept;

  // Any thread. Makes the present or the next Wait return.
  void Interrupt() const noexcept;

 private:
  Descriptor epoll_;
  Descriptor interrupt_;
  std::array<epoll_event, 64> events_{};
};

}  // namespace rdmad::os
