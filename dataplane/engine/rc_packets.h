#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "dataplane/engine/rc_specs.h"

namespace rdmad::engine {

// The last few packets that had no link to take. The transport sends the others again.
class WaitingPackets {
 public:
  void Add(std::span<const std::byte> packet) {
    if (packets_.size() == kMost) packets_.pop_front();
    packets_.emplace_back(packet.begin(), packet.end());
  }
  auto Take() { return std::exchange(packets_, {}); }

 private:
  static constexpr size_t kMost = 8;
  std::deque<std::vector<std::byte>> packets_;
};

// Carries the transport's packets over an RC queue pair, in buffers of its own. Engine thread only.
class RcPackets {
 public:
  // The ids of its requests, and of no others, have one of these bits.
  static constexpr uint64_t kSendBit = uint64_t{1} << 63;
  static constexpr uint64_t kReceiveBit = uint64_t{1} << 62;

  explicit RcPackets(RcPacketsSpec spec) : spec_(std::move(spec)) {}

  // Each call that gives false has found the queue pair halted.
  bool Start();
  // The buffers stay readable, since a packet may be in the transport's hands.
  void Stop();

  // Empty if there is no room. Packets leave at Flush.
  std::span<std::byte> Next() const noexcept;
  void Send(size_t bytes) noexcept { sizes_.push_back(bytes); }
  bool Flush() noexcept;
  bool has_unflushed() const noexcept { return !sizes_.empty(); }

  void OnSent(uint64_t id) noexcept { sends_retired_ = id - kSendBit + 1; }
  // Valid until Repost.
  std::span<const std::byte> OnReceived(uint32_t length) noexcept;
  bool Repost() noexcept;

 private:
  std::byte* SendSlot(uint64_t number) const noexcept;
  std::byte* ReceiveSlot(uint64_t number) const noexcept;

  RcPacketsSpec spec_;
  std::vector<uint32_t> sizes_;
  uint64_t sends_posted_ = 0;
  uint64_t sends_retired_ = 0;
  uint64_t receives_posted_ = 0;
  uint64_t receives_retired_ = 0;
};

}  // namespace rdmad::engine
