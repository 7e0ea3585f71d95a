#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/engine/rc_link.h"

namespace rdmad::engine {

// An engine's RC links. The control plane makes them; this says when one is wanted, and chooses
// which to close. Engine thread only.
class RcLinks final : public transport::RcTransfers {
 public:
  RcLinks(Context& context, transport::Transport& transport, std::deque<Port>& ports);

  // Both are the message port's, and `self` follows its address.
  void Serve(const transport::Host& self, uint64_t handle, RcEvents& events);

  // It replaces any other link to that host.
  void Add(RcLinkSpec spec);
  void Close(const transport::Host& host, uint64_t id);
  void CloseAll();
  // Its queue pairs have been destroyed. An unknown handle is ignored.
  void Forget(uint64_t handle);
  // Closes the port's links that have been unused for `idle`. Then it sees to it that `room` are on
  // their way out, taking the least recently used of those that have had their turn.
  void Trim(uint16_t port, transport::Time idle, size_t room, transport::Time shortest_turn);
  // Closes the links that have a rail on that port.
  void CloseOn(size_t port);
  void RetireAll();
  // While it is suspended, it has no open link and asks for none.
  void Suspend(bool suspended);
  // A device may still touch memory of a transfer that has been cancelled.
  bool draining() const;
  size_t size() const { return links_.size(); }

  // The transport's packets, as in transport::Network. A few wait for a link.
  std::span<std::byte> NextPacket(const transport::Host& host) noexcept;
  void SendPacket(const transport::Host& host, size_t bytes) noexcept;
  void Flush() noexcept;
  // The transport has no more use for that host.
  void ForgetHost(const transport::Host& host) { wants_.erase(host); }

  // As for a CompletionQueue.
  void Wake(uint64_t handle) noexcept;
  size_t PollDevices() noexcept;
  void ArmIdle() noexcept;
  bool TryArmDevices() noexcept;

  bool Serves(const transport::Host& host) const override;
  bool OverTcp(const transport::Host& host) const override {
    return ports_[host.port].spec.rc_over_tcp;
  }
  transport::Reach ReachOf(const transport::Host& host, uint64_t region) override;
  Start Receive(const transport::Host& host, transport::Reach senders,
                transport::Transfer& transfer, transport::RcTarget& rc_target) override;
  bool Send(const transport::Host& host, const transport::RcTarget& rc_target,
            const transport::Transfer& transfer) override;
  void Cancel(const transport::TransferId& id) override;
  void OnSignal(const transport::Host& host, std::span<const std::byte> signal) override;

 private:
  struct Served {
    uint64_t handle = 0;
    RcEvents* events = nullptr;
    const transport::Host* self = nullptr;
  };
  struct Want {
    transport::Time asked_at{};
    WaitingPackets packets;
  };

  // Null unless it is open.
  RcLink* LinkTo(const transport::Host& host) const noexcept;
  Want& RequestLink(const transport::Host& host);
  // If not, it asks for one.
  bool HasKey(uint64_t region, size_t port);
  void CloseStalled() noexcept;
  void StartPolling(RcLink& link) noexcept;

  Context& context_;
  transport::Transport& transport_;
  std::deque<Port>& ports_;
  absl::flat_hash_map<uint16_t, Served> served_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<RcLink>> links_;  // By handle.
  absl::flat_hash_map<uint64_t, RcLink*> by_id_;
  std::map<transport::Host, RcLink*> by_host_;
  std::map<transport::Host, Want> wants_;
  transport::Time next_stall_check_ = transport::kNever;  // kNever: no link has several rails.
  std::vector<RcLink*> polled_;
  std::vector<RcLink*> unflushed_;
  std::vector<std::byte> spare_packet_;
  bool suspended_ = false;
  RcLink* packet_link_ = nullptr;  // Whose buffer NextPacket gave; null for the spare.
};

}  // namespace rdmad::engine
