#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "common/rings/prefetch.h"
#include "sdk/core/explain.h"
#include "sdk/core/pinned.h"

namespace rdmad::core {

// Memory that is cut into buffers of one size.
struct Block : Pinned<Block>::Target {
  Block(std::shared_ptr<std::byte> bytes, uint64_t handle, uint32_t size, uint32_t count)
      : memory(std::move(bytes)), region(handle), buffer_bytes(size), buffers(count) {
    for (uint32_t index = count; index-- > 0;) free.push_back(index);
  }

  bool idle() const { return free.size() == buffers; }

  std::shared_ptr<std::byte> memory;
  uint64_t region;     // 0 if it is on the heap, where the daemon cannot reach it.
  uint64_t start = 0;  // Of the first buffer, in the memory.
  uint32_t buffer_bytes;
  uint32_t buffers;
  std::vector<uint32_t> free;  // The last is the warmest in the cache.
  bool used = true;            // Since the pool last looked.
};

// One buffer of a block, which it goes back to. Destroy it under the endpoint's lock.
class Buffer {
 public:
  static Error OnHeap(size_t size, Buffer& buffer) {
    auto* const memory = static_cast<std::byte*>(std::malloc(size + 1));
    if (memory == nullptr) return ResourcesError("allocate " + std::to_string(size) + " bytes");
    buffer =
        Buffer(std::make_shared<Block>(std::shared_ptr<std::byte>(memory, std::free), 0, 0, 1));
    return {};
  }

  // Of a part of `memory`, which it keeps alive.
  static Buffer View(std::shared_ptr<std::byte> memory, uint64_t region, uint64_t offset,
                     uint32_t bytes) {
    const auto block = std::make_shared<Block>(std::move(memory), region, bytes, 1);
    block->start = offset;
    return Buffer(block);
  }

  Buffer() = default;
  // The block must have a free one.
  explicit Buffer(const std::shared_ptr<Block>& block)
      : block_(*block), index_(block->free.back()) {
    block->free.pop_back();
    block->used = true;
    if (block->free.empty()) return;
    rings::ClaimForWriting(block->memory.get() + size_t{block->free.back()} * block->buffer_bytes);
  }
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer other) noexcept {
    std::swap(block_, other.block_);
    std::swap(index_, other.index_);
    return *this;
  }
  ~Buffer() {
    if (block_) block_->free.push_back(index_);
  }

  // A second holder of the same bytes, which go back to their block once both have gone.
  Buffer Duplicate() {
    const auto owner = std::make_shared<Buffer>(std::move(*this));
    const Block& whole = *owner->block();
    const auto view = [&] {
      return View({owner, whole.memory.get()}, whole.region, owner->offset(), whole.buffer_bytes);
    };
    *this = view();
    return view();
  }
  // It does not go back to its block.
  void Disown() { block_ = {}; }

  explicit operator bool() const { return static_cast<bool>(block_); }
  const Block* block() const { return block_.get(); }
  uint32_t index() const { return index_; }
  uint64_t region() const { return block_->region; }
  uint64_t offset() const { return block_->start + uint64_t{index_} * block_->buffer_bytes; }
  std::byte* data() const { return block_->memory.get() + offset(); }
  // Keeps the bytes readable after the buffer has gone.
  std::shared_ptr<const std::byte> Share() const { return {block_->memory, data()}; }

 private:
  Pinned<Block> block_;
  uint32_t index_ = 0;
};

}  // namespace rdmad::core
