#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "common/base/archive.h"

namespace rdmad::transport {

// Where the bytes of a message lie, if they are not in one piece. Both ends must cut theirs into
// extents of the same lengths, since the receiver sizes windows by its own.
class Scatter {
 public:
  void Clear() { extents_.clear(); }
  // `length` is not 0.
  void Add(std::byte* data, uint32_t length) { extents_.push_back({data, bytes() + length}); }

  size_t extents() const { return extents_.size(); }
  uint32_t bytes() const { return extents_.empty() ? 0 : extents_.back().end; }

  // How many bytes from `start` on lie within so many extents.
  uint32_t BytesWithin(uint32_t start, size_t extents) const {
    return extents_[std::min(IndexOf(start) + extents, extents_.size()) - 1].end - start;
  }

  // Calls `visit(data, length)` with each piece of those bytes, in order.
  template <typename Visit>
  void ForEach(uint32_t start, uint32_t length, Visit&& visit) const {
    const uint32_t stop = start + length;
    for (size_t i = IndexOf(start); start != stop; ++i) {
      const uint32_t begin = i == 0 ? 0 : extents_[i - 1].end;
      const uint32_t end = std::min(extents_[i].end, stop);
      visit(extents_[i].data + (start - begin), end - start);
      start = end;
    }
  }

  // All its extents lie in the memory at `base`.
  void Carry(Archive& archive, std::byte* base) {
    const auto former_base = archive.Value(reinterpret_cast<uintptr_t>(base));
    archive(extents_);
    for (Extent& extent : extents_) Rebase(extent.data, former_base, base);
  }

 private:
  struct Extent {
    std::byte* data;
    uint32_t end;  // In the message.
  };

  size_t IndexOf(uint32_t start) const {
    return std::ranges::upper_bound(extents_, start, {}, &Extent::end) - extents_.begin();
  }

  std::vector<Extent> extents_;
};

}  // namespace rdmad::transport
