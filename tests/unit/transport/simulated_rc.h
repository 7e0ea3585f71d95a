#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "dataplane/transport/transport.h"

namespace rdmad::transport::sim {

class Machine;
class World;

// One machine's RC links: one to each host on each rail, with room for the receives of one stream.
// Each end closes a link by itself, and its transfers end a while later.
class SimulatedRc final : public RcTransfers {
 public:
  SimulatedRc(World& world, Machine& machine) : world_(world), machine_(machine) {}

  // Whether a transfer that has not ended lies in `memory`.
  bool Touches(std::span<const std::byte> memory) const;
  void Restart();
  uint64_t bytes_received() const { return bytes_received_; }

  bool Serves(const Host& host) const override;
  Reach ReachOf(const Host& /*host*/, uint64_t /*region*/) override { return Reach::kOwnPort; }
  Start Receive(const Host& host, Reach senders, Transfer& transfer, RcTarget& rc_target) override;
  bool Send(const Host& host, const RcTarget& rc_target, const Transfer& transfer) override;
  void Cancel(const TransferId& id) override;
  void OnSignal(const Host& /*host*/, std::span<const std::byte> /*signal*/) override {}

 private:
  struct Posted {
    Transfer transfer;
    size_t peer = 0;
    uint64_t link = 0;
    bool ending = false;
    // A device has its own list, which outlasts a closed endpoint's.
    std::vector<std::span<std::byte>> pieces;
  };

  uint64_t Post(const Transfer& transfer, size_t peer, uint64_t link);
  void Carry(uint64_t number);
  void EndLater(uint64_t number, bool whole);

  World& world_;
  Machine& machine_;
  std::map<uint64_t, Posted> posted_;
  uint64_t next_number_ = 1;
  uint64_t bytes_received_ = 0;
};

}  // namespace rdmad::transport::sim
