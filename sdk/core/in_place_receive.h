#pragma once

#include <functional>
#include <span>

#include "sdk/core/receive_ring.h"
#include "sdk/core/shared_buffers.h"

namespace rdmad::core {

// Fetches a large message straight into memory that the application has allocated.
//
// That memory is ours only during the application's call, and messages are usually claimed before
// it. So while such calls keep coming, it holds those claims back. Every call needs the endpoint's
// lock.
class InPlaceReceive {
 public:
  // `control` puts an entry on the send ring.
  InPlaceReceive(ReceiveRing& receives, const SharedBuffers& shared, DaemonCalls daemon,
                 std::function<void(rings::Opcode)> control)
      : receives_(receives),
        shared_(shared),
        daemon_(std::move(daemon)),
        control_(std::move(control)) {}

  // The largest message that is likely to arrive in that time. To give up on one is costly: it ends
  // the RC link, which other clients share.
  static size_t LargestWithin(Clock::duration time) {
    using namespace std::chrono_literals;
    return std::max(time - 10ms, Clock::duration()) / 4ns;
  }

  // The application receives into so many bytes of such memory, and is likely to do so again.
  void Expect(size_t bytes);
  void StopExpecting() { expected_bytes_ = 0; }
  // Whether no other claim may be made now.
  bool HoldsClaims() { return active() || unclaiming_ || (expected_bytes_ != 0 && KeepsNext()); }

  // False unless the next message is a large one that fits. The inbox must be empty.
  bool Claim(std::span<std::byte> place);
  // Whether the engine or its device may still write there.
  bool active() const { return receives_.claimed_in_place(); }
  bool holds_another_sender_back() const { return receives_.announced_by_another(); }
  // Makes it inactive soon. A message that has not arrived by then is fetched again, as usual.
  void Unclaim();
  // For the completion of kUnclaim.
  void OnUnclaimed();

 private:
  bool KeepsNext();

  ReceiveRing& receives_;
  const SharedBuffers& shared_;
  const DaemonCalls daemon_;
  const std::function<void(rings::Opcode)> control_;
  size_t expected_bytes_ = 0;
  bool called_ = false;  // Since the timer last ran.
  bool timer_scheduled_ = false;
  bool unclaiming_ = false;  // The engine would take back any new claim in place of ours.
};

}  // namespace rdmad::core
