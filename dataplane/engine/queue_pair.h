#pragma once

#include <memory>
#include <vector>

#include "dataplane/engine/completion_queue.h"
#include "dataplane/engine/context.h"
#include "dataplane/engine/peer_table.h"
#include "dataplane/engine/receive_queue.h"
#include "dataplane/engine/send_queue.h"

namespace rdmad::engine {

// A client's datagram queue pair: its state, and whether it is polled. Engine thread only.
class QueuePair {
 public:
  QueuePair(Context& context, CompletionQueue& completions, PeerTable& peers, QueuePairSpec spec);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;

  const QueuePairSpec& spec() const noexcept { return spec_; }
  CompletionQueue& completions() noexcept { return completions_; }
  PeerTable& peers() noexcept { return peers_; }
  ReceiveQueue& receives() noexcept { return receives_; }
  IdleTimer& idle() noexcept { return idle_; }
  bool ready() const noexcept { return state_ == State::kReady; }
  bool active() const noexcept { return active_; }

  // One turn. Returns how many requests it moved; 0 means that nothing can move now.
  size_t Service() noexcept;

  // False if the client corrupted them, which fails the queue pair.
  bool ReadDoorbells() noexcept;

  // False if the completion matches nothing.
  bool Complete(const device::Completion& completion) noexcept;

  void Activate() noexcept {
    idle_.Reset();
    if (!active_) [[unlikely]]
      Unpark();
  }

  // True: a wake-up will come when there is work, and the caller drops us from its list.
  bool TryPark() noexcept;

  // The device has stopped the queue pair. Asks for a reset, and starts nothing until it is done.
  void Halt() noexcept;
  void FinishReset() noexcept;

  // Stops for good.
  void Fail(rings::Failure failure) noexcept;

  bool Uses(uint64_t region) const;

  // Keeps a region that is being deleted, for requests that were accepted just before.
  void Keep(std::shared_ptr<void> region) { kept_regions_.push_back(std::move(region)); }

  // Leaves the engine. Returns what must outlive the device's queue pair.
  std::vector<std::shared_ptr<const void>> Detach();

 private:
  enum class State : uint8_t {
    kReady,
    kResetting,  // The device may still hold buffers, and still reports some.
    kFailed,     // Waiting to be removed.
  };

  void Unpark() noexcept;
  bool CanMove() noexcept;

  Context& context_;
  CompletionQueue& completions_;
  PeerTable& peers_;
  QueuePairSpec spec_;
  rings::QueuePairHeader& header_;
  State state_ = State::kReady;
  bool active_ = false;
  IdleTimer idle_;
  SendQueue sends_;
  ReceiveQueue receives_;
  std::vector<std::shared_ptr<void>> kept_regions_;
};

}  // namespace rdmad::engine
