#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "sdk/core/backend.h"
#include "sdk/core/direct_end.h"

namespace rdmad::core {

// The sending end of a direct ring. A message has succeeded once its entry is in the ring, since
// the receiver has the memory mapped. Every call needs the endpoint's lock.
class DirectSender : public std::enable_shared_from_this<DirectSender> {
 public:
  // No region of the daemon's has this handle.
  static constexpr uint64_t kRegion = UINT64_MAX;

  struct Waiting {
    Buffer buffer;
    uint32_t size;
    rings::Envelope envelope;
    uint64_t token;
  };

  DirectSender(Monitor& monitor, Outbox& outbox, uint32_t engine_sends)
      : monitor_(monitor), outbox_(outbox), engine_sends_(engine_sends) {}

  // 0 until the daemon has made the ring.
  uint64_t handle() const { return handle_; }
  void Attach(uint64_t handle, DirectEnd end);
  bool accepted() {
    if (window_ == 0 && handle_ != 0) window_ = end_.ring().window.load();
    return window_ != 0;
  }
  bool closed() const { return closed_; }
  void Close();

  // Once it has been accepted. RDMAD_RING_FULL, with no text, if no block is free.
  Error Acquire(uint32_t size, Buffer& buffer);
  bool Owns(const Buffer& buffer, uint32_t size) const;
  // False if the message must go through the engine, as those do that precede the first of ours.
  bool Take(Buffer& buffer, uint32_t size, const rings::Envelope& envelope, uint64_t token);
  void OnEngineSendFinished() { --engine_sends_; }
  // For a peer with no unfinished message. False if this one cannot be delivered at once.
  bool TryDeliver(const Payload& payload, const rings::Envelope& envelope);
  // Delivers what it can, and tells the outbox. False if nothing has changed.
  bool Publish();
  std::deque<Waiting> TakeWaiting() { return std::exchange(waiting_, {}); }
  // Whether it has need of Publish.
  bool busy() const { return !waiting_.empty() || blocked_; }

  // As in WakeSource.
  void Watch(Watchlist& list) const;
  bool Arm();

  // Call it every few seconds. It gives back the memory that has been idle since the last call, and
  // is true if the whole ring has been.
  bool Sweep();

 private:
  struct Zone {
    std::shared_ptr<Block> block;
    std::vector<uint8_t> lent;  // By index: whether the receiver has it.
    bool emptying = false;      // Its pages are being given back.
  };

  bool TryAcquire(uint32_t size, Buffer& buffer);
  // Decides whether it is over the budget.
  bool HasRoom(rings::DirectEntry& entry);
  bool KnowsOfRoom(rings::DirectEntry& entry) const;
  bool TryPublish(Waiting& message);
  // False if the ring has been closed.
  bool Write(rings::DirectEntry entry, const rings::Envelope& envelope, Buffer& buffer);
  // Reads what the receiver has done.
  void Refresh();
  void AwaitReceiver();

  Monitor& monitor_;
  Outbox& outbox_;
  uint64_t handle_ = 0;
  DirectEnd end_;
  uint64_t window_ = 0;
  uint32_t engine_sends_;  // Nothing of ours may overtake them.
  std::array<Zone, rings::DirectZones::kCount> zones_;
  std::deque<Waiting> waiting_;
  // What we have written, so that replacing an entry needs no load from a line that is polled.
  std::array<rings::DirectEntry, rings::DirectRing::kEntries> written_{};

  uint64_t sent_ = 0;
  uint64_t sent_bytes_ = 0;
  rings::DirectHolding<uint64_t> given_;
  // As last read.
  uint64_t progress_ = 0;
  uint64_t consumed_ = 0;
  uint64_t freed_ = 0;
  rings::DirectHolding<uint64_t> released_;

  uint64_t blocked_at_ = 0;  // The receiver's progress then.
  bool carrying_ = false;    // It has taken a message.
  bool blocked_ = false;     // It waits for the receiver's progress.
  bool used_ = true;         // Since the last sweep.
  bool closed_ = false;
};

}  // namespace rdmad::core
