#include "sdk/core/buffer_pool.h"

#include <algorithm>
#include <bit>

#include "sdk/core/progress_thread.h"

namespace rdmad::core {
namespace {

constexpr uint32_t kSharedBlockBytes = 1 << 20;  // Smaller buffers share a block of this size.
// A buffer serves messages down to this fraction of its size, so that one small message which is
// stuck cannot hold on to a huge block.
constexpr uint64_t kMostOversize = 4;
constexpr std::chrono::seconds kSweepInterval{2};
constexpr std::chrono::seconds kRefusalLife{1};  // After that, whoever asked has gone.

// Rounded up, so that a buffer fits later messages of about that size.
uint32_t SizeClass(uint32_t size) {
  if (size <= kSharedBlockBytes) return std::bit_ceil(size);
  const uint32_t step = std::bit_floor(size) / 4;
  return (size + step - 1) / step * step;
}

}  // namespace

Error BufferPool::Acquire(uint32_t size, bool first_of_peer, Buffer& buffer) {
  if (size <= slots_->buffer_bytes && slots_->free.size() > (first_of_peer ? 0 : reserved_)) {
    buffer = Buffer(slots_);
    return {};
  }
  size = std::max(size, slots_->buffer_bytes);
  const auto serves = [&](const Block& block) {
    return !block.free.empty() && block.buffer_bytes >= size &&
           block.buffer_bytes <= kMostOversize * size;
  };
  if (last_ == nullptr || !serves(*last_)) {
    const auto end = blocks_.upper_bound(std::min<uint64_t>(kMostOversize * size, UINT32_MAX));
    const auto found = std::find_if(blocks_.lower_bound(size), end,
                                    [&](const auto& each) { return serves(*each.second); });
    if (found == end) return PlaceOrder(size, SizeClass(size));
    last_ = found->second;
  }
  buffer = Buffer(last_);
  return {};
}

Error BufferPool::PlaceOrder(uint32_t size, uint32_t class_bytes) {
  Order& order = orders_[class_bytes];
  if (order.refusal) {
    Order refused = std::exchange(order, {});
    if (Clock::now() < refused.refused_at + kRefusalLife) return std::move(refused.refusal);
  }
  if (!order.waiting && class_bytes > kSharedBlockBytes) {
    // The new block can stand in for these.
    FreeIdle([&](const Block& block) {
      return block.buffers == 1 && block.buffer_bytes < size &&
             kMostOversize * block.buffer_bytes > class_bytes;
    });
  }
  // What is being freed counts against the quota until the daemon has answered.
  if (order.waiting || frees_under_way_ != 0) return {RDMAD_TIMED_OUT};

  order.waiting = true;
  const uint32_t bytes = order.frugal ? size : class_bytes;
  const uint32_t count = order.frugal ? 1 : std::max(kSharedBlockBytes / bytes, 1U);
  daemon_.ask(rings::AttachKind::kAllocate, domain_, uint64_t{bytes} * count,
              [=, this](Reply& reply) { OnAllocated(class_bytes, bytes, count, reply); });
  return {RDMAD_TIMED_OUT};
}

void BufferPool::OnAllocated(uint32_t class_bytes, uint32_t buffer_bytes, uint32_t buffers,
                             Reply& reply) {
  Order& order = orders_[class_bytes];
  order.waiting = false;
  if (reply.error.status == RDMAD_NO_RESOURCES && !std::exchange(order.frugal, true)) {
    return FreeIdle([](const Block&) { return true; });
  }
  Mapping memory;
  order.refusal = reply.error ? reply.error : reply.Map(0, reply.head.bytes, memory);
  if (order.refusal) {
    order.refused_at = Clock::now();
    if (!reply.error) Free(reply.head.handle);
    return;
  }
  orders_.erase(class_bytes);
  blocks_.emplace(buffer_bytes, std::make_shared<Block>(std::move(memory), reply.head.handle,
                                                        buffer_bytes, buffers));
  ScheduleSweep();
}

void BufferPool::FreeIdle(const std::function<bool(Block&)>& chosen) {
  last_ = nullptr;
  std::erase_if(blocks_, [&](const auto& each) {
    Block& block = *each.second;
    if (!block.idle() || !chosen(block)) return false;
    Free(block.region);
    // Unmapping a large block takes too long for the endpoint's lock.
    ProgressThread::Get().Schedule({}, [memory = std::move(block.memory)] {});
    return true;
  });
}

void BufferPool::Free(uint64_t region) {
  ++frees_under_way_;
  daemon_.ask(rings::AttachKind::kFree, region, 0, [this](Reply&) { --frees_under_way_; });
}

void BufferPool::ScheduleSweep() {
  if (blocks_.empty() || std::exchange(sweep_scheduled_, true)) return;
  Schedule(kSweepInterval, [this] {
    FreeIdle([](Block& block) { return !std::exchange(block.used, false); });
    sweep_scheduled_ = false;
    ScheduleSweep();
  });
}

}  // namespace rdmad::core
