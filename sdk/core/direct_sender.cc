#include "sdk/core/direct_sender.h"

#include <cstring>

#include "sdk/core/outbox.h"

namespace rdmad::core {

using rings::DirectEntry;
using rings::DirectRing;
using rings::DirectZones;

void DirectSender::Attach(uint64_t handle, DirectEnd end) {
  handle_ = handle;
  end_ = std::move(end);
}

void DirectSender::Close() {
  closed_ = true;
  if (handle_ == 0) return;
  end_.ring().Close();
  end_.WakeOther(end_.ring().wake_receiver);
}

Error DirectSender::Acquire(uint32_t size, Buffer& buffer) {
  if (TryAcquire(size, buffer)) [[likely]]
    return {};
  AwaitReceiver();
  return {RDMAD_RING_FULL};
}

bool DirectSender::TryAcquire(uint32_t size, Buffer& buffer) {
  const uint32_t number = DirectZones::For(size);
  Zone& zone = zones_[number];
  if (zone.block == nullptr) [[unlikely]] {
    if (zone.emptying) return false;
    zone.block = std::make_shared<Block>(std::shared_ptr<std::byte>(end_.memory, end_.zone(number)),
                                         kRegion, DirectZones::BlockBytes(number), 0);
  }
  Block& block = *zone.block;
  if (block.free.empty()) {
    Refresh();
    // Small ones are added in batches, so that we seldom need to look for those that were freed.
    const uint32_t batch = size <= rings::kDirectSmallBytes ? 32 : 1;
    while (block.free.size() < batch && block.buffers < DirectZones::Blocks(number)) {
      block.free.push_back(block.buffers++);
    }
    zone.lent.resize(block.buffers);
    if (block.free.empty()) return false;
  }
  buffer = Buffer(zone.block);
  return true;
}

bool DirectSender::Owns(const Buffer& buffer, uint32_t size) const {
  return buffer.block() == zones_[DirectZones::For(size)].block.get();
}

bool DirectSender::Take(Buffer& buffer, uint32_t size, const rings::Envelope& envelope,
                        uint64_t token) {
  carrying_ |= buffer.region() == kRegion;
  if (carrying_) {
    waiting_.push_back({std::move(buffer), size, envelope, token});
  } else {
    ++engine_sends_;
  }
  return carrying_;
}

bool DirectSender::TryDeliver(const Payload& payload, const rings::Envelope& envelope) {
  DirectEntry entry{.size = static_cast<uint32_t>(payload.size)};
  Buffer buffer;
  if (!carrying_ || !HasRoom(entry) || !TryAcquire(entry.size, buffer)) return false;
  payload.WriteTo(buffer.data());
  return Write(entry, envelope, buffer);
}

bool DirectSender::Publish() {
  bool changed = false;
  if (blocked_) {
    if (!closed_ && end_.ring().progress.load() == blocked_at_) return false;
    blocked_ = false;
    changed = true;
    Refresh();
  }
  while (!waiting_.empty() && engine_sends_ == 0 && TryPublish(waiting_.front())) {
    const uint64_t token = waiting_.front().token;
    waiting_.pop_front();
    outbox_.OnFinished(token, {});
    changed = true;
  }
  return changed;
}

bool DirectSender::HasRoom(DirectEntry& entry) {
  if (KnowsOfRoom(entry)) [[likely]]
    return true;
  Refresh();
  return KnowsOfRoom(entry);
}

bool DirectSender::KnowsOfRoom(DirectEntry& entry) const {
  // One entry stays free, for the mark that closes the ring.
  if (sent_ - consumed_ >= DirectRing::kEntries - 1 || sent_ - freed_ >= DirectRing::kFreedEntries)
    return false;
  if (entry.size <= rings::kDirectSmallBytes) return given_.small - released_.small < window_;
  entry.over_budget =
      given_.budgeted_bytes - released_.budgeted_bytes + entry.size > rings::kReceiveBudgetBytes
          ? 1
          : 0;
  return entry.over_budget == 0 || given_.over_budget == released_.over_budget;
}

bool DirectSender::TryPublish(Waiting& message) {
  DirectEntry entry{.size = message.size};
  if (!HasRoom(entry)) {
    AwaitReceiver();
    return false;
  }
  if (!Owns(message.buffer, message.size)) [[unlikely]] {
    // Another thread began to write it before the ring was accepted.
    Buffer copy;
    if (Acquire(message.size, copy)) return false;
    std::memcpy(copy.data(), message.buffer.data(), message.size);
    message.buffer = std::move(copy);
  }
  return Write(entry, message.envelope, message.buffer);
}

bool DirectSender::Write(DirectEntry entry, const rings::Envelope& envelope, Buffer& buffer) {
  DirectRing& ring = end_.ring();
  entry.block = buffer.index();
  entry.lap = DirectRing::LapOf(sent_);
  if (envelope.kind != rings::TagKind::kNone) {
    entry.tag_kind = static_cast<uint8_t>(envelope.kind);
    ring.tags[sent_ % DirectRing::kEntries].store(envelope.tag, std::memory_order_relaxed);
  }
  // As a release, pairs with DirectReceiver::HasEntry(). As seq_cst, it is the change before a
  // WakeRequest is taken.
  DirectEntry& replaced = written_[sent_ % DirectRing::kEntries];
  closed_ = closed_ || !ring.entry(sent_).compare_exchange_strong(replaced, entry);
  if (closed_) return false;
  replaced = entry;
  ring.sent.store(++sent_, std::memory_order_relaxed);
  ring.sent_bytes.store(sent_bytes_ += entry.size, std::memory_order_relaxed);
  end_.WakeOther(ring.wake_receiver);
  used_ = true;
  given_.For(entry) += WeightOf(entry);
  zones_[DirectZones::For(entry.size)].lent[entry.block] = 1;
  buffer.Disown();
  return true;
}

void DirectSender::Refresh() {
  DirectRing& ring = end_.ring();
  // First, so that it rises again if we miss a change below. To read those at other times would
  // take their cache line from the receiver for each message.
  const uint64_t progress = ring.progress.load();
  if (std::exchange(progress_, progress) == progress) return;
  consumed_ = ring.consumed.load();
  released_ = {ring.released.small.load(), ring.released.budgeted_bytes.load(),
               ring.released.over_budget.load()};
  for (const uint64_t freed = ring.freed.load(); freed_ != freed && !closed_; ++freed_) {
    const uint32_t id =
        ring.freed_blocks[freed_ % DirectRing::kFreedEntries].load(std::memory_order_relaxed);
    const uint32_t zone = id >> 16;
    const uint32_t index = id & 0xffff;
    closed_ = zone >= zones_.size() || index >= zones_[zone].lent.size() ||
              std::exchange(zones_[zone].lent[index], 0) == 0;
    if (!closed_) zones_[zone].block->free.push_back(index);
  }
}

void DirectSender::AwaitReceiver() {
  const DirectEntry next = end_.ring().entry(sent_).load();
  closed_ |= next.lap != DirectRing::LapOf(sent_ - DirectRing::kEntries);
  if (std::exchange(blocked_, true)) return;
  blocked_at_ = progress_;
  monitor_.WatchAfresh();
}

void DirectSender::Watch(Watchlist& list) const {
  if (blocked_) list.Add(end_.memory, end_.ring().progress, blocked_at_);
}

bool DirectSender::Arm() {
  if (!blocked_) return true;
  end_.ring().wake_sender.Make();
  return !closed_ && end_.ring().progress.load() == blocked_at_;
}

bool DirectSender::Sweep() {
  if (handle_ == 0) return false;
  Refresh();
  bool idle = !std::exchange(used_, false) && !busy();
  for (uint32_t number = 0; number < zones_.size(); ++number) {
    Zone& zone = zones_[number];
    if (zone.block == nullptr) continue;
    const bool used = std::exchange(zone.block->used, false);
    idle &= zone.block->idle();
    if (used || !zone.block->idle()) continue;
    zone = {.emptying = true};
    // It takes too long for the endpoint's lock.
    ProgressThread::Get().Schedule({},
                                   [memory = end_.memory, start = end_.zone(number), number,
                                    done = monitor_.Callback([self = shared_from_this(), &zone] {
                                      zone.emptying = self->blocked_ = false;
                                    })]() mutable {
                                     madvise(start, DirectZones::Bytes(number), MADV_REMOVE);
                                     done();
                                   });
  }
  return idle;
}

}  // namespace rdmad::core
