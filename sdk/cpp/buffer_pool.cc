#include "sdk/cpp/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace rdmad::sdk {
namespace {

constexpr uint64_t kSharedBlockBytes = 1 << 20;
constexpr uint64_t kMaxIdleBytes = 16 << 20;
constexpr uint64_t kBufferAlignment = 64;

// A block that could be kept is rounded up, so that it fits later messages of about that size.
uint64_t BlockSizeFor(uint64_t size) {
  return size > kMaxIdleBytes ? size : std::max(kSharedBlockBytes, std::bit_ceil(size));
}

}  // namespace

BufferPool::Buffer BufferPool::OwnSlot(uint32_t index) const {
  const uint64_t offset = uint64_t{index} * kSlotBytes;
  return {nullptr, raw_.region(), offset, reinterpret_cast<char*>(&raw_.memory()[offset])};
}

absl::StatusOr<BufferPool::Buffer> BufferPool::Acquire(uint32_t size) {
  const uint64_t padded = (size + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
  RDMAD_ASSIGN_OR_RETURN(Block* const block, FindOrMakeBlock(padded));
  ++block->buffers;
  const uint64_t offset = std::exchange(block->used, block->used + padded);
  return Buffer{block, block->region.handle, offset,
                reinterpret_cast<char*>(block->region.memory.data()) + offset};
}

absl::StatusOr<BufferPool::Block*> BufferPool::FindOrMakeBlock(uint64_t size) {
  const uint64_t wanted = BlockSizeFor(size);
  for (Block& block : blocks_) {
    // A small message that is stuck must not keep a big block alive.
    if (block.size() <= wanted && block.size() - block.used >= size) return &block;
  }
  absl::StatusOr<Region> region = raw_.CreateRegion(wanted);
  if (absl::IsResourceExhausted(region.status())) {
    Trim(0);
    region = raw_.CreateRegion(std::max(size, kBufferAlignment));
  }
  RDMAD_RETURN_IF_ERROR(region.status());
  blocks_.push_front({*std::move(region)});
  return &blocks_.front();
}

void BufferPool::Release(const Buffer& buffer) {
  if (buffer.block == nullptr || --buffer.block->buffers != 0) return;
  buffer.block->used = 0;
  Trim(kMaxIdleBytes);
}

void BufferPool::Trim(uint64_t idle_bytes) {
  for (auto block = blocks_.begin(); block != blocks_.end();) {
    if (block->buffers == 0 && block->size() > idle_bytes) {
      raw_.DeleteRegion(block->region.handle).IgnoreError();
      block = blocks_.erase(block);
      continue;
    }
    if (block->buffers == 0) idle_bytes -= block->size();
    ++block;
  }
}

}  // namespace rdmad::sdk
