#pragma once

#include "common/rings/receive_area.h"
#include "dataplane/engine/one_sided_requests.h"
#include "dataplane/engine/queue_pair.h"
#include "dataplane/engine/rc_links.h"
#include "dataplane/transport/containers.h"

namespace rdmad::engine {

// A client's rings as an endpoint of its engine's transport. Engine thread only.
class MessageQueuePair final : public QueuePair, private transport::Client {
 public:
  MessageQueuePair(Context& context, CompletionQueue& completions, PeerTable& peers,
                   QueuePairSpec description, transport::Transport& transport, const RcLinks& rc);

  Load load() noexcept override {
    return {traffic(), send_ring_.pending() + sends_.outstanding() + unreserved_,
            receive_ring_.pending() + receives_.outstanding()};
  }

  size_t Service() noexcept override;
  void OnPeerMoved(const Peer& peer) override;
  void OnPeerReplaced(uint64_t incarnation) override;
  void OnJoined(std::string_view name) override;
  void OnGroupChanged(const transport::GroupTags& group) override;
  void Notify(const rings::Completion& news) override;
  void CountUnread(uint32_t count) override;
  void Settle() noexcept override;

 private:
  // Requests complete in any order, so each ring counts instead of keeping a shadow.
  struct Tally {
    uint32_t accepted;
    uint32_t retired;
    uint32_t outstanding() const { return accepted - retired; }
  };

  std::pair<WorkRingState, WorkRingState> ring_states() noexcept override {
    return {{send_ring_.doorbell(), sends_.accepted, sends_.retired},
            {receive_ring_.doorbell(), receives_.accepted, receives_.retired}};
  }
  void CarryRequests(const transport::HandOver& hand_over) override;
  bool TryParkRings() noexcept override;
  bool OnFailed() noexcept override;
  void ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const override;
  std::vector<std::shared_ptr<const void>> Abandon() override;

  void OnSent(const transport::Message& message, const transport::Verdict& verdict) override;
  void OnDelivered(const transport::Remote& sender, std::string_view name,
                   std::span<const transport::Delivery> deliveries) override;
  void OnEmpty(const transport::Buffer& buffer, const transport::Arrival& arrival) override;
  void OnUnread(uint64_t incarnation, uint32_t count) override;
  uint32_t MessagesRead() const override;
  std::byte* TakeRoom(uint32_t bytes) override { return area_.Take(bytes); }
  void ReturnRoom(std::byte* room, uint32_t bytes) override { area_.Return(room, bytes); }
  uint32_t FreePages() override { return area_.FreePages(); }
  bool Relocate(transport::Message& message) override {
    return context_.regions.Relocate(message.region, message.data);
  }
  bool Relocate(transport::Buffer& buffer, uint64_t /*sender*/) override {
    return context_.regions.Relocate(buffer.region, buffer.data);
  }
  void RelocateRoom(std::byte*& room) override { Rebase(room, former_rings_, spec().rings.get()); }

  uint32_t AcceptableSends() const noexcept;
  uint32_t AcceptableReceives() const noexcept;
  uint32_t Reserve(Tally& tally, uint32_t wanted) noexcept;
  // Each takes that many entries, and is false if one is corrupt.
  bool AcceptSends(uint32_t count) noexcept;
  bool AcceptReceives(uint32_t count) noexcept;
  // For an entry of the send ring that is no send.
  bool Control(const rings::SendEntry& entry) noexcept;
  bool SendUnwritten(const rings::SendEntry& entry) noexcept;
  uint32_t TakeUnreserved() noexcept;
  uint32_t FlushBacklog() noexcept;
  void PushDeliveries(const rings::Completion& model,
                      std::span<const transport::Delivery> deliveries) noexcept;
  // Completes a request that is no success of a message.
  void Answer(const rings::Completion& answer) noexcept;
  OneSidedRequests& one_sided();
  bool has_one_sided_work() const noexcept {
    return one_sided_ != nullptr && one_sided_->agent().lanes().has_events();
  }
  void RefuseReceive(uint64_t user_data, rings::Cause cause) noexcept;
  // They are all for one peer.
  void Send(std::span<const transport::Message> messages, bool unwritten = false) noexcept;
  void ReportSend(const transport::Message& message) noexcept;
  void FailSend(const transport::Message& message, const transport::Verdict& verdict) noexcept;
  rings::Completion ReceiveFrom(const transport::Remote& sender) noexcept;
  void RefuseSend(const transport::Message& message, uint8_t status, rings::Cause cause,
                  uint32_t detail = 0) noexcept;
  template <typename Fill>
  void Push(rings::Opcode opcode, uint64_t user_data, Fill&& fill) noexcept;
  std::span<const transport::Host> HostsOf(uint64_t incarnation) override {
    return peers().HostsOf(incarnation);
  }
  void OnPeerLost(uint64_t id, transport::Result result) noexcept;
  void RetireQuietly() noexcept;

  transport::Transport& transport_;
  const RcLinks& rc_;
  transport::Endpoint* endpoint_;  // Null once the queue pair has failed.
  rings::SendReader send_ring_;
  rings::ReceiveReader receive_ring_;
  rings::AreaAllocator area_;
  Tally sends_;
  Tally receives_;

  // A managed queue pair's sends hold neither a ring entry nor a completion slot while they wait,
  // so that stuck peers cannot use those up. Completions that find no room wait in the backlog.
  uint32_t unreserved_ = 0;  // Taken from the ring, and not yet in the completion ring.
  transport::GrowableQueue<rings::Completion> backlog_;
  std::unique_ptr<OneSidedRequests>
      one_sided_;               // From its first grant or transfer, until it fails.
  uintptr_t former_rings_ = 0;  // Where the predecessor had them mapped.
};

}  // namespace rdmad::engine
