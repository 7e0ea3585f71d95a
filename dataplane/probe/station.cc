#include "dataplane/probe/station.h"

#include <algorithm>
#include <cassert>

namespace rdmad::probe {

Station::Station(rings::ClientRings& rings, std::span<std::byte> memory, uint64_t region,
                 const Layout& layout)
    : rings_(&rings),
      memory_(memory.data()),
      region_(region),
      layout_(layout),
      send_stride_(Layout::Stride(layout.send_size)),
      signal_mask_(layout.signal_all ? 0 : std::clamp(layout.send_slots / 4, 1U, 32U) - 1),
      repost_batch_(std::clamp(layout.receive_depth / 4, 1U, 32U)) {
  assert(memory.size() >= layout.bytes());
  for (uint32_t slot = 0; slot < layout.receive_depth; ++slot) {
    spent_.push_back(layout.receive_offset(slot));
  }
  Repost();
}

void Station::SendLarge(uint64_t peer, uint32_t length, Header header) {
  rings_->Post(rings::SendEntry{.region = region_,
                                .offset = layout_.large_offset(),
                                .peer = peer,
                                .length = length,
                                .immediate = ToImmediate(header),
                                .flags = rings::kSignalled | rings::kHasImmediate});
}

// The claim takes the ring slot of the buffer that announced it, which is posted again afterwards.
void Station::Claim(const rings::Completion& announcement) {
  rings_->Post(rings::ReceiveEntry{announcement.user_data, region_, layout_.large_offset(),
                                   layout_.large_size, rings::kClaim});
}

void Station::Repost() {
  const uint8_t flags = layout_.large_size != 0 ? rings::kAnnounce : 0;
  for (const uint64_t offset : spent_) {
    rings_->Post(rings::ReceiveEntry{offset, region_, offset, layout_.receive_size, flags});
  }
  spent_.clear();
  rings_->RingDoorbells();
}

}  // namespace rdmad::probe
