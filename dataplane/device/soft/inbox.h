#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "common/os/descriptor.h"
#include "dataplane/device/soft/wire.h"

namespace rdmad::device::soft {

// Packets that the kernel gave to another engine, because it had merged them with one of that
// engine's. The usual path never takes the lock.
class Inbox {
 public:
  // `event` is a non-blocking eventfd. It is readable from a Put until Take finds nothing.
  explicit Inbox(os::Descriptor event);

  // Any engine. False if the inbox is full.
  bool Put(const Grh& grh, std::span<const uint8_t> packet) noexcept;

  // The owning engine. Each result is valid until the next call; an empty packet means none.
  struct Entry {
    Grh grh;
    std::span<const uint8_t> packet;
  };
  Entry Take() noexcept;

  // A stale false is harmless, since the eventfd prompts another look.
  bool pending() const noexcept { return pending_.load(std::memory_order_relaxed); }

 private:
  static constexpr size_t kCapacityBytes = 1 << 20;

  const os::Descriptor event_;
  std::atomic<bool> pending_{false};  // Written under mutex_.
  std::mutex mutex_;
  // Records of GRH, size and packet. The owner swaps the two when it has read all of `draining_`.
  std::vector<uint8_t> filling_;
  std::vector<uint8_t> draining_;
  size_t drained_bytes_ = 0;
};

}  // namespace rdmad::device::soft
