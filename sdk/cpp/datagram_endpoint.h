#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "sdk/cpp/carrier.h"
#include "sdk/cpp/peer_book.h"

namespace rdmad::sdk {

class DatagramEndpoint final : public LocalCarrier {
 public:
  explicit DatagramEndpoint(std::unique_ptr<RawEndpoint> opened);

  absl::Status Flush(std::optional<Deadline> deadline) override;
  absl::Status Finish() override;
  absl::StatusOr<MessageView> ReceiveInPlace(Deadline deadline) override;
  absl::Status Confirm() override;
  absl::StatusOr<uint32_t> MtuTowards(std::string_view name) override {
    return peers_.MtuTowards(name);
  }
  SendTotals totals() const override { return totals_; }
  uint64_t arriving_bytes() const override { return 0; }

 private:
  struct PendingSend {
    Peer peer;
    uint64_t peer_id = rings::kNoPeer;
    uint32_t length = 0;
    int attempts = 0;
  };

  absl::Status Transmit(const Outgoing& outgoing) override;
  void ReleaseView() override;

  void PostSend(uint32_t slot, uint64_t peer_id);
  void PostReceive(uint32_t slot);
  bool Reap();
  void FinishSend(const rings::Completion& completion);
  void Fail(const absl::Status& status, uint64_t sends);
  absl::Status WaitForFreeSlots(size_t slots, std::optional<Deadline> deadline);

  // Send slots come first in the memory, then receive slots. Each holds one MTU.
  uint64_t SendOffset(uint32_t slot) const { return uint64_t{slot} * raw().mtu(); }
  uint64_t ReceiveOffset(uint32_t slot) const { return (sends_.size() + slot) * raw().mtu(); }
  char* At(uint64_t offset) const { return reinterpret_cast<char*>(&raw().memory()[offset]); }

  PeerBook peers_;
  std::vector<PendingSend> sends_;  // By slot.
  std::vector<uint32_t> free_send_slots_;
  SendTotals totals_;
  absl::Status first_failure_;
  uint64_t failures_ = 0;
  bool unflushed_ = false;  // A send was posted since Flush last gave a verdict.
  std::array<rings::Completion, 32> batch_;
  // Each keeps its buffer until Receive takes it, so there are never more than the receive depth.
  std::deque<rings::Completion> arrived_;
  std::optional<uint32_t> viewed_slot_;
};

}  // namespace rdmad::sdk
