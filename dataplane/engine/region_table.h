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

// Engine thread only.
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
  RcKey* FindRcKey(uint64_t handle, size_t port) {
    if (Find(handle) == nullptr) return nullptr;
    std::vector<RcKey>& keys = regions_[SlotOf(handle)].rc_keys;
    if (port >= keys.size()) keys.resize(port + 1);
    return &keys[port];
  }

  // Tells the successor where each is mapped, for Relocate.
  void Carry(Archive& archive) {
    std::vector<std::array<uint64_t, 2>> bases;
    for (const RegionSpec& region : regions_) {
      if (region.handle != 0 && !archive.loading())
        bases.push_back({region.handle, reinterpret_cast<uintptr_t>(region.memory.data())});
    }
    archive(bases);
    for (const auto& [handle, base] : bases) {
      if (Find(handle) != nullptr) regions_[SlotOf(handle)].former_base = base;
    }
  }
  // As in transport::Client.
  template <typename Byte>
  bool Relocate(uint64_t handle, Byte*& pointer) const {
    const RegionSpec* region = Find(handle);
    if (region != nullptr) Rebase(pointer, region->former_base, region->memory.data());
    return region != nullptr || pointer == nullptr;
  }

 private:
  std::vector<RegionSpec> regions_;
};

// Turns a client's untrusted (region, offset, length) into memory. It remembers the last region, so
// it is for one batch.
class RegionResolver {
 public:
  RegionResolver(const RegionTable& table, uint64_t domain) : table_(table), domain_(domain) {}

  Buffer operator()(uint64_t handle, uint64_t offset, uint32_t length) noexcept {
    // With the offset within a region, the sum cannot wrap.
    if (handle != handle_ || offset >= past_end_ || offset + length >= past_end_) [[unlikely]] {
      const RegionSpec* region = table_.Find(handle);
      if (region == nullptr || region->domain != domain_)
        return {.refusal = rings::Cause::kUnknownRegion};
      const size_t size = region->memory.size();
      if (offset > size || length > size - offset) return {.refusal = rings::Cause::kOutOfBounds};
      handle_ = handle;
      data_ = region->memory.data();
      past_end_ = size + 1;
      key_ = region->key;
    }
    return {data_ + offset, key_};
  }

 private:
  const RegionTable& table_;
  uint64_t domain_;
  uint64_t handle_ = 0;
  std::byte* data_ = nullptr;
  size_t past_end_ = 0;  // So that at first nothing fits.
  uint32_t key_ = 0;
};

}  // namespace rdmad::engine
