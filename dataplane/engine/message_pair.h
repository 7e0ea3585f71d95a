#pragma once

#include "dataplane/engine/queue_pair.h"
#include "dataplane/engine/rc_lanes.h"

namespace rdmad::engine {

// A client's rings as an endpoint of its engine's transport. Engine thread only.
class MessagePair final : public QueuePair, private transport::Client {
 public:
  MessagePair(Context& context, CompletionQueue& completions, PeerTable& peers,
              QueuePairSpec description, transport::Transport& transport, const RcLanes& lanes);

  Load load() noexcept override {
    return {traffic(), send_ring_.pending() + sends_.outstanding(),
            receive_ring_.pending() + receives_.outstanding()};
  }

  size_t Service() noexcept override;

 private:
  // Requests complete in any order, so each ring counts instead of keeping a shadow.
  struct Tally {
    uint32_t accepted;
    uint32_t retired;
    uint32_t outstanding() const { return accepted - retired; }
  };

  bool TryParkRings() noexcept override;
  bool OnFailed() noexcept override;
  void ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const override;
  std::vector<std::shared_ptr<const void>> Abandon() override;

  void OnSent(const transport::Message& message, const transport::Verdict& verdict) override;
  void OnReceived(const transport::Buffer& buffer, const transport::Arrival& arrival) override;

  uint32_t AcceptableSends() const noexcept;
  uint32_t AcceptableReceives() const noexcept;
  template <typename Reader, typename Start>
  uint32_t Accept(Reader& ring, Tally& tally, uint32_t wanted, Start start) noexcept;
  // Each is false if the entry is corrupt.
  bool StartSend(const rings::SendEntry& entry) noexcept;
  bool StartReceive(const rings::ReceiveEntry& entry) noexcept;
  void RefuseSend(const transport::Message& message, uint8_t status, rings::Cause cause,
                  uint32_t detail = 0) noexcept;
  template <typename Fill>
  void Push(rings::Opcode opcode, uint64_t user_data, Fill&& fill) noexcept;
  void OnPeerLost(uint64_t id, transport::Result result) noexcept;
  void RetireQuietly() noexcept;

  transport::Transport& transport_;
  const RcLanes& lanes_;
  transport::Endpoint* endpoint_;  // Null once the queue pair has failed.
  rings::SendReader send_ring_;
  rings::ReceiveReader receive_ring_;
  Tally sends_;
  Tally receives_;
};

}  // namespace rdmad::engine
