#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "dataplane/engine/handle.h"
#include "dataplane/engine/specs.h"

namespace rdmad::engine {

struct Buffer {
  std::byte* data = nullptr;
  uint32_t key = 0;
  rings::Cause refusal = rings::Cause::kNone;
};

// Turns a client's untrusted (region, offset, length) into memory. Engine thread only.
class RegionTable {
 public:
  void Add(RegionSpec region) {
    const uint32_t slot = SlotOf(region.handle);
    if (slot >= regions_.size()) regions_.resize(slot + 1);
    regions_[slot] = std::move(region);
  }
  void Remove(uint64_t handle) { regions_[SlotOf(handle)] = {}; }

  const RegionSpec* Find(uint64_t handle) const noexcept {
    const uint32_t slot = SlotOf(handle);
    return slot < regions_.size() && regions_[slot].handle == handle ? &regions_[slot] : nullptr;
  }

  // Null if the region has gone.
  LaneKey* FindLaneKey(uint64_t handle, size_t port) {
    if (Find(handle) == nullptr) return nullptr;
    std::vector<LaneKey>& keys = regions_[SlotOf(handle)].lane_keys;
    if (port >= keys.size()) keys.resize(port + 1);
    return &keys[port];
  }

  Buffer Resolve(uint64_t domain, uint64_t handle, uint64_t offset,
                 uint32_t length) const noexcept {
    const RegionSpec* region = Find(handle);
    if (region == nullptr || region->domain != domain) [[unlikely]] {
      return {.refusal = rings::Cause::kUnknownRegion};
    }
    if (offset > region->memory.size() || length > region->memory.size() - offset) [[unlikely]] {
      return {.refusal = rings::Cause::kOutOfBounds};
    }
    return {region->memory.data() + offset, region->key};
  }

 private:
  std::vector<RegionSpec> regions_;
};

}  // namespace rdmad::engine
