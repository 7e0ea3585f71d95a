#include "dataplane/probe/station.h"

#include <algorithm>
#include <cassert>

namespace rdmad::probe {

Station::Station(rings::EndpointRings& rings, std::span<std::byte> memory, uint64_t region,
                 uint32_t mtu)
    : rings_(&rings),
      memory_(memory.data()),
      region_(region),
      mtu_(mtu),
      send_stride_(Stride(mtu)),
      signal_mask_(std::clamp(rings.send_depth() / 4, 1U, 32U) - 1),
      repost_batch_(std::clamp(rings.receive_depth() / 4, 1U, 32U)) {
  assert(memory.size() >= MemoryFor(rings.send_depth(), rings.receive_depth(), mtu));
  for (uint32_t slot = 0; slot < rings.receive_depth(); ++slot) {
    spent_.push_back((rings.send_depth() + slot) * Stride(mtu));
  }
  Repost();
}

void Station::Repost() {
  for (const uint64_t offset : spent_) {
    rings_->Post(rings::ReceiveEntry{offset, region_, offset, mtu_});
  }
  spent_.clear();
  rings_->RingDoorbells();
}

}  // namespace rdmad::probe
