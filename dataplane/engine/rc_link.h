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
// of its queue pairs, and each rail's share follows its speed. Any fault closes the whole link for
// good, so a stale send can never meet a newer receive. Engine thread only.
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

  // One of its rails has never carried anything, and may have healed by now.
  bool ShouldRetryRails(transport::Time now) const noexcept;

  // Failover covers only the first rail, and a device takes a second or more to give up on another.
  // Call it every so often.
  void CloseIfStalled(transport::Time now) noexcept;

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
    std::array<uint32_t, kMaxRails> piece_bytes{};
    size_t last_queue_pair = 0;  // Its piece takes the remainder too.
    uint32_t remainder = 0;
    std::array<std::shared_ptr<void>, kMaxRails> registrations;
  };
  // How a set of queue pairs is spread over the rails.
  struct Spread {
    std::array<uint32_t, kMaxRails> pieces{};
    uint64_t total_speed = 0;
  };

  Spread SpreadOf(uint64_t queue_pairs) const noexcept;
  uint32_t BytesOn(const Active& active, size_t qp) const noexcept {
    return active.piece_bytes[qp % rails()] + (qp == active.last_queue_pair ? active.remainder : 0);
  }
  // Adds to `chosen` the least busy queue pairs of these rails, until it has `wanted`.
  void Choose(uint32_t rail_bits, uint64_t stream, int wanted, uint64_t& chosen) const noexcept;
  void TryRails() noexcept;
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
  std::vector<std::vector<device::Segment>> segments_;  // Of each slot of `active_`.
  uint32_t max_segments_ = UINT32_MAX;  // For a whole transfer, so that any piece has few enough.
  uint32_t proven_rails_ = 1;           // A bit for each. The first has carried the set-up.
  // For each rail: since when CloseIfStalled has seen sends wait there, and none complete.
  std::array<std::optional<transport::Time>, kMaxRails> stalled_since_;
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
