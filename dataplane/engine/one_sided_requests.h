#pragma once

#include <functional>

#include "dataplane/engine/queue_pair.h"
#include "dataplane/one_sided/agent.h"

namespace rdmad::engine {

// Turns a managed queue pair's grants and transfers into work for its agent, and the agent's news
// into completions. Engine thread only.
class OneSidedRequests final : private one_sided::Owner {
 public:
  // The second is for a transfer that has failed in the transport.
  using Complete = std::function<void(const rings::Completion&, transport::Result)>;

  OneSidedRequests(Context& context, QueuePair& queue, transport::Transport& transport,
                   Complete complete)
      : context_(context),
        queue_(queue),
        transport_(transport),
        complete_(std::move(complete)),
        agent_(transport, queue.spec().address.incarnation, queue.spec().owner, *this) {}
  ~OneSidedRequests() override { ReturnGrants(agent_.target().grants()); }

  one_sided::Agent& agent() noexcept { return agent_; }

  // False if the entry is corrupt.
  bool Accept(const rings::SendEntry& entry) noexcept;
  void Carry(const transport::HandOver& hand_over);

 private:
  void Wake() override { queue_.Activate(); }
  std::optional<transport::Host> Locate(uint64_t incarnation) override;
  std::span<const transport::Host> HostsOf(uint64_t incarnation) override {
    return queue_.peers().HostsOf(incarnation);
  }
  void OnTransferEnd(uint64_t user_data, uint64_t target,
                     const one_sided::Outcome& outcome) override;
  void OnRevoked(uint64_t user_data) override;
  bool Relocate(one_sided::Memory& memory) override;
  void OnMoved(bool sent, uint32_t bytes) override;

  // Unset unless the queue pair may use those bytes. With no `length`, up to the region's end.
  std::optional<one_sided::Memory> Resolve(uint64_t region, uint64_t offset,
                                           std::optional<uint64_t> length) const noexcept;
  bool Share(const rings::SendEntry& entry) noexcept;
  bool Transfer(const rings::SendEntry& entry) noexcept;
  void Refuse(const rings::SendEntry& entry, rings::Cause cause) noexcept;
  void ReturnGrants(size_t count) noexcept;

  Context& context_;
  QueuePair& queue_;
  transport::Transport& transport_;
  const Complete complete_;
  one_sided::Agent agent_;
};

}  // namespace rdmad::engine
