#pragma once

#include <array>
#include <bit>
#include <deque>
#include <optional>
#include <vector>

#include "dataplane/engine/context.h"
#include "dataplane/engine/rc_packets.h"
#include "dataplane/transport/transport.h"

namespace rdmad::engine {

// The RC queue pairs between this engine and one other. A transfer is cut into pieces, one for each
// of its queue pairs. Any fault closes the whole link for good, so a stale send can never meet a
// newer receive. Engine thread only.
class RcLink {
 public:
  // What a link needs of its owner.
  struct Owner {
    Context& context;
    transport::Transport& transport;
    RcEvents& events;
    uint64_t port;
  };

  RcLink(Owner owner, RcLinkSpec spec, std::deque<Port>& ports, transport::Time now);

  uint64_t id() const noexcept { return spec_.id; }
  const transport::Host& host() const noexcept { return spec_.host; }
  size_t rails() const noexcept { return ports_.size(); }
  size_t port_of(size_t rail) const noexcept { return spec_.rails[rail].port; }
  transport::Time used_at() const noexcept { return used_at_; }
  bool closed() const noexcept { return closed_; }
  bool retiring() const noexcept { return retiring_; }
  bool has_transfers() const noexcept { return transfers_ != 0; }
  bool Carries(const transport::TransferId& id) const noexcept;

  // As in transport::RcTransfers. Receive uses the first `rails`, where the region must have keys.
  transport::RcTransfers::Start Receive(size_t rails, transport::Transfer& transfer,
                                        transport::RcTarget& rc_target) noexcept;
  bool Send(uint64_t queue_pairs, const transport::Transfer& transfer) noexcept;

  // Null unless it can send them now.
  RcPackets* packets() noexcept {
    return packets_ && !closed_ && !awaits_greeting_ ? &*packets_ : nullptr;
  }
  void FlushPackets() noexcept;
  // A send to an end that has not connected soon fails. So where there are packets, the end that
  // asked sends the first, a greeting. Waiting packets follow that, in both directions.
  void Greet() noexcept;
  bool awaits_greeting() const noexcept { return awaits_greeting_; }
  WaitingPackets& waiting() noexcept { return waiting_; }

  // A turn starts when both ends can use the link, and is longer for one that was slow to make.
  bool HadItsTurn(transport::Time now, transport::Time shortest) const noexcept;

  // It takes no more receives, and closes when its transfers have ended.
  void Retire() noexcept;
  void Close(std::optional<device::Completion> failure = std::nullopt) noexcept;
  // After its queue pairs have been destroyed.
  void FailTransfers(transport::Time now) noexcept;

  // As for a CompletionQueue. StartPolling is true if it was not polled before.
  bool StartPolling() noexcept;
  size_t PollDevice() noexcept;
  bool TryArmDevice() noexcept;
  IdleTimer& idle() noexcept { return idle_; }

 private:
  static constexpr size_t kMaxQueuePairsPerLink = kMaxRails * kQueuePairsPerRail;

  // Queue pair n is on rail n % rails, so that a few pieces already use every port.
  struct QueuePairUse {
    uint32_t sends = 0;
    uint32_t receives = 0;
    // Whose they are. Two streams' sends could come in another order than their receives.
    uint64_t stream = 0;
  };
  struct Active {
    transport::TransferId id;
    uint32_t pieces = 0;  // Outstanding; 0 if the slot is free.
    uint64_t queue_pairs = 0;
    uint32_t bytes = 0;
    std::array<std::shared_ptr<void>, kMaxRails> registrations;

    // The last piece takes the remainder.
    uint32_t BytesOn(size_t qp) const noexcept {
      const uint32_t count = std::popcount(queue_pairs);
      return bytes / count + (queue_pairs >> qp == 1 ? bytes % count : 0);
    }
  };

  size_t queue_pairs() const noexcept { return rails() * kQueuePairsPerRail; }
  bool Post(uint64_t queue_pairs, const transport::Transfer& transfer) noexcept;
  void OnCompletion(const device::Completion& completion, transport::Time now) noexcept;
  void OnGreeting(transport::Time now) noexcept;
  void SendWaiting() noexcept;
  void OnPiece(const device::Completion& completion, transport::Time now) noexcept;
  void StopPolling() noexcept;

  Owner owner_;
  RcLinkSpec spec_;
  std::vector<Port*> ports_;
  std::optional<RcPackets> packets_;
  WaitingPackets waiting_;
  std::array<QueuePairUse, kMaxQueuePairsPerLink> queue_pairs_{};
  std::vector<Active> active_;
  size_t transfers_ = 0;
  transport::Time usable_at_;
  transport::Time used_at_;
  IdleTimer idle_;
  bool awaits_greeting_ = false;
  bool polled_ = false;
  bool retiring_ = false;
  bool closed_ = false;
};

}  // namespace rdmad::engine
