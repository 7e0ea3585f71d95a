#pragma once

#include "dataplane/engine/queue_pair.h"
#include "dataplane/engine/receive_queue.h"
#include "dataplane/engine/send_queue.h"

namespace rdmad::engine {

// A client's rings on a UD queue pair of its own. Engine thread only.
class DatagramQueuePair final : public QueuePair {
 public:
  DatagramQueuePair(Context& context, CompletionQueue& completions, PeerTable& peers,
                    QueuePairSpec description);

  ReceiveQueue& receives() noexcept { return receives_; }
  bool ready() const noexcept { return !resetting_ && !failed(); }

  Load load() noexcept override {
    return {traffic(), sends_.ring().pending() + sends_.accepted(),
            receives_.ring().pending() + receives_.accepted()};
  }

  size_t Service() noexcept override;
  bool ReadDoorbells() noexcept { return Refresh(sends_.ring(), receives_.ring()); }

  // Takes the first, and perhaps more. 0 if it matches nothing.
  size_t Complete(std::span<const device::Completion> completions) noexcept;

  // The device has stopped the queue pair. Asks for a reset, and starts nothing until it is done.
  // With `afresh`, one that has started already does not count.
  void Halt(bool afresh = false) noexcept;
  // As Halt, for a caller that resets the device itself. False if it is not ready.
  bool BeginReset() noexcept;
  void FinishReset() noexcept;
  // Whether it has yet to take some requests that are posted.
  bool waits_in_rings() noexcept {
    return sends_.ring().pending() + receives_.ring().pending() != 0;
  }
  void LetGo() noexcept override { spec().device->EnterError(); }

 private:
  std::pair<WorkRingState, WorkRingState> ring_states() noexcept override;
  void CarryRequests(const transport::HandOver& hand_over) override {
    sends_.Carry(hand_over);
    receives_.Carry(hand_over);
  }
  void OnTakenOver() noexcept override { receives_.PostInherited(); }
  bool TryParkRings() noexcept override;
  void ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const override;
  std::vector<std::shared_ptr<const void>> Abandon() override;
  bool CanMove() noexcept;

  bool resetting_ = false;  // The device may still hold buffers, and still reports some.
  bool reset_again_ = false;
  uint32_t number_;  // The device queue pair's, when it was started.
  SendQueue sends_;
  ReceiveQueue receives_;
};

}  // namespace rdmad::engine
