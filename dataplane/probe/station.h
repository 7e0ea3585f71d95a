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

#include "common/rings/client_rings.h"
#include "common/rings/prefetch.h"
#include "dataplane/probe/layout.h"
#include "dataplane/transport/types.h"

namespace rdmad::probe {

enum class Type : uint16_t {
  kEcho = 0x7201,  // Answered by a kEchoReply of the same size.
  kEchoReply,
  kData,          // Counted.
  kDataAndQuery,  // Counted, and answered by a kTally.
  kQuery,
  kTally,
  kSweep,  // These two are a Sweeper's.
  kSweepReply,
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

// Messages above the MTU share one buffer, where the next can overwrite a header before it is read.
// So those that could be above it also have their header as their immediate. That has room for
// these bits of the sequence number, which are more than a window of messages needs.
inline constexpr uint32_t kImmediateSequenceMask = 0xfff;

inline uint32_t ToImmediate(Header header) {
  const uint32_t type = static_cast<uint32_t>(header.type) - static_cast<uint32_t>(Type::kEcho);
  return uint32_t{header.run} << 16 | type << 12 | (header.sequence & kImmediateSequenceMask);
}
inline Header FromImmediate(uint32_t immediate) {
  return {static_cast<Type>(static_cast<uint32_t>(Type::kEcho) + (immediate >> 12 & 0xf)),
          static_cast<uint16_t>(immediate >> 16), immediate & kImmediateSequenceMask};
}

// An endpoint's rings and buffers. It keeps receives posted. One thread at a time.
class Station {
 public:
  Station(rings::ClientRings& rings, std::span<std::byte> memory, uint64_t region,
          const Layout& layout);

  rings::ClientRings& rings() { return *rings_; }
  const Layout& layout() const { return layout_; }

  uint32_t send_room() const {
    const uint32_t outstanding = layout_.send_depth - rings_->send_room();
    return layout_.send_slots - std::min(outstanding, layout_.send_slots);
  }

  // Posts a send and returns its buffer, whose rest can be filled before the doorbell; null if
  // there is no room. Buffers are used in turn, so an answer to a peer that has stalled may be
  // overwritten.
  std::byte* Send(uint64_t peer, uint32_t length, Header header) {
    if (send_room() == 0) return nullptr;
    const uint32_t mask = layout_.send_slots - 1;
    const size_t offset = (sends_ & mask) * send_stride_;
    rings::ClaimForWriting(memory_ + ((sends_ + rings::kClaimAhead) & mask) * send_stride_);
    uint8_t flags = (++sends_ & signal_mask_) == 0 ? rings::kSignalled : 0;
    if (layout_.immediate_headers && length > transport::kMinMtu) flags |= rings::kHasImmediate;
    rings_->Post(rings::SendEntry{.region = region_,
                                  .offset = offset,
                                  .peer = peer,
                                  .length = length,
                                  .immediate = ToImmediate(header),
                                  .flags = flags});
    std::memcpy(memory_ + offset, &header, sizeof header);
    return memory_ + offset;
  }
  // The same from the large buffer, which holds the last large message.
  void SendLarge(uint64_t peer, uint32_t length, Header header);

  // Calls `received(completion, header, payload)` for each probe and `failed(completion)` for each
  // failed request, then rings the doorbells. Returns the number of completions.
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
        if (completion.cause != rings::Cause::kFlushed) failed(completion);  // Else only a loss.
        if (completion.cause == rings::Cause::kBufferTooSmall) continue;     // It would be again.
      } else if ((completion.flags & rings::kAnnouncement) != 0) [[unlikely]] {
        Claim(completion);
        continue;
      } else if (receive && completion.length >= kMinSize) {
        const bool large = completion.length > layout_.receive_size;
        const std::byte* payload =
            memory_ + (large ? layout_.large_offset() : completion.user_data);
        Header header;
        if ((completion.flags & rings::kHasImmediate) != 0) {
          header = FromImmediate(completion.immediate);
        } else {
          std::memcpy(&header, payload, sizeof header);
        }
        received(completion, header, payload);
      }
      if (receive) spent_.push_back(completion.user_data);
    }
    rings_->RingDoorbells();
    if (spent_.size() >= repost_batch_) Repost();
    return completions.size();
  }

 private:
  void Claim(const rings::Completion& announcement);
  void Repost();

  rings::ClientRings* rings_;
  std::byte* memory_;
  uint64_t region_;
  Layout layout_;
  size_t send_stride_;
  uint32_t signal_mask_;
  size_t repost_batch_;
  uint32_t sends_ = 0;
  std::vector<uint64_t> spent_;  // Offsets of receive buffers.
  std::array<rings::Completion, 64> completions_;
};

}  // namespace rdmad::probe
