#pragma once

#include <functional>
#include <map>
#include <memory>

#include "sdk/core/buffer.h"
#include "sdk/core/daemon_calls.h"

namespace rdmad::core {

// An endpoint's memory that the daemon shares. It asks the daemon for blocks without waiting, and
// gives one back once nothing has used it for a few seconds, whatever its size.
class BufferPool {
 public:
  // `slots` is for small messages, and stays. Its last `reserved` are for a peer's first message.
  BufferPool(DaemonCalls daemon, uint64_t domain, std::shared_ptr<Block> slots, uint32_t reserved)
      : daemon_(std::move(daemon)),
        domain_(domain),
        slots_(std::move(slots)),
        reserved_(reserved) {}

  // RDMAD_TIMED_OUT, with no text, while the daemon is being asked: call again after a change.
  Error Acquire(uint32_t size, bool first_of_peer, Buffer& buffer);
  void Schedule(Clock::duration delay, std::function<void()> action) const {
    daemon_.schedule(delay, std::move(action));
  }

 private:
  // What has come of asking for a block with buffers of one size.
  struct Order {
    bool waiting = false;
    bool frugal = false;  // The daemon has refused once, so ask for no more than is needed.
    Error refusal;
    Clock::time_point refused_at;
  };

  Error PlaceOrder(uint32_t size, uint32_t class_bytes);
  void OnAllocated(uint32_t class_bytes, uint32_t buffer_bytes, uint32_t buffers, Reply& reply);
  void FreeIdle(const std::function<bool(Block&)>& chosen);
  void Free(uint64_t region);
  void ScheduleSweep();

  const DaemonCalls daemon_;
  const uint64_t domain_;
  const std::shared_ptr<Block> slots_;
  const uint32_t reserved_;
  std::multimap<uint32_t, std::shared_ptr<Block>> blocks_;  // By the size of their buffers.
  std::shared_ptr<Block> last_;                             // It is tried first.
  std::map<uint32_t, Order> orders_;                        // By size class.
  size_t frees_under_way_ = 0;
  bool sweep_scheduled_ = false;
};

}  // namespace rdmad::core
