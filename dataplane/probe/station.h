// Ping and benchmark traffic. Both ends are ordinary clients of the rings, whether they run in
// rdmactl or on an engine's thread.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "dataplane/rings/endpoint_rings.h"

namespace rdmad::probe {

enum class Type : uint16_t {
  kEcho = 0x7201,  // Answered by a kEchoReply of the same size.
  kEchoReply,
  kData,          // Counted.
  kDataAndQuery,  // Counted, and answered by a kTally.
  kQuery,
  kTally,
};

// Starts every probe datagram.
struct Header {
  Type type;
  uint16_t run;  // Tells one run of a sender from the next.
  uint32_t sequence;
};

struct Tally {
  Header header;  // With the query's sequence number.
  uint64_t received;
  uint64_t receive_depth;
};

static_assert(std::endian::native == std::endian::little, "probes are little-endian on the wire");

inline constexpr uint32_t kMinSize = sizeof(Header);

// An endpoint's rings with one buffer for each slot. It keeps receives posted. One thread at a
// time.
class Station {
 public:
  // The size of the region that it needs.
  static size_t MemoryFor(uint32_t send_depth, uint32_t receive_depth, uint32_t mtu) {
    return size_t{send_depth + receive_depth} * Stride(mtu);
  }

  Station(rings::EndpointRings& rings, std::span<std::byte> memory, uint64_t region, uint32_t mtu);

  rings::EndpointRings& rings() { return *rings_; }

  // Packs the send buffers closer, for sends of at most `size` bytes. Before the first send only.
  void LimitSends(uint32_t size) { send_stride_ = (size + 63) / 64 * 64; }

  // Posts a send and returns its buffer, to be filled before the doorbell; null if there is no
  // room.
  std::byte* Send(uint64_t peer, uint32_t length) {
    if (rings_->send_room() == 0) return nullptr;
    const size_t offset = (sends_ & (rings_->send_depth() - 1)) * send_stride_;
    rings::ClaimForWriting(memory_ + ((sends_ + rings::kClaimAhead) & (rings_->send_depth() - 1)) *
                                         send_stride_);
    const bool signalled = (++sends_ & signal_mask_) == 0;
    rings_->Post(rings::SendEntry{.region = region_,
                                  .offset = offset,
                                  .peer = peer,
                                  .length = length,
                                  .flags = signalled ? rings::kSignalled : uint8_t{0}});
    return memory_ + offset;
  }

  // Calls `received(completion, header, payload)` for each probe datagram and `failed(completion)`
  // for each failed request, then rings the doorbells. Returns the number of completions.
  template <typename Received, typename Failed>
  size_t Poll(Received&& received, Failed&& failed) {
    const auto completions = std::span(completions_).first(rings_->Poll(completions_));
    if (completions.empty()) return 0;
    for (const rings::Completion& completion : completions) {
      __builtin_prefetch(memory_ + completion.user_data);
    }
    for (const rings::Completion& completion : completions) {
      const bool receive = completion.opcode == rings::Opcode::kReceive;
      if (completion.status != 0) [[unlikely]] {
        // A flush is only a loss. A buffer that was refused would be refused again.
        if (completion.cause != rings::Cause::kFlushed) failed(completion);
        if (completion.cause != rings::Cause::kFlushed &&
            completion.cause != rings::Cause::kDevice) {
          continue;
        }
      } else if (receive && completion.length >= kMinSize) {
        Header header;
        std::memcpy(&header, memory_ + completion.user_data, sizeof header);
        received(completion, header, memory_ + completion.user_data);
      }
      if (receive) spent_.push_back(completion.user_data);
    }
    rings_->RingDoorbells();
    if (spent_.size() >= repost_batch_) Repost();
    return completions.size();
  }

 private:
  // Buffers a power of two apart would compete for a few sets of the processor's cache.
  static size_t Stride(uint32_t mtu) { return mtu + 64; }

  void Repost();

  rings::EndpointRings* rings_;
  std::byte* memory_;
  uint64_t region_;
  uint32_t mtu_;
  size_t send_stride_;
  uint32_t signal_mask_;
  size_t repost_batch_;
  uint32_t sends_ = 0;
  std::vector<uint64_t> spent_;  // Offsets of receive buffers.
  std::array<rings::Completion, 64> completions_;
};

}  // namespace rdmad::probe
