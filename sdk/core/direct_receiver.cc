#include "sdk/core/direct_receiver.h"

#include "sdk/core/inbox.h"

namespace rdmad::core {

using rings::DirectEntry;
using rings::DirectRing;
using rings::DirectZones;

DirectReceiver::DirectReceiver(uint64_t handle, DirectEnd end, Peer sender, uint32_t window)
    : handle_(handle),
      end_(std::move(end)),
      sender_(std::make_shared<Sender>(std::move(sender))),
      window_(window) {
  ring_.window.store(window);
}

bool DirectReceiver::HasEntry() const {
  // As an acquire, pairs with DirectSender::Publish(). As seq_cst, it is the look after a
  // WakeRequest.
  return !closed_ &&
         ring_.entry(consumed_).load().lap != DirectRing::LapOf(consumed_ - DirectRing::kEntries);
}

bool DirectReceiver::Poll(Backend& origin, Inbox& inbox) {
  if (!HasEntry()) {
    if (untold_ != 0) TellSender();
    closed_ |= sender_ended_;
    return false;
  }
  // The sender's earlier messages went through the engine, and are in the completion ring by now.
  // The caller polls that first.
  if (!std::exchange(started_, true)) return true;
  do {
    const DirectEntry entry = ring_.entry(consumed_).load(std::memory_order_relaxed);
    closed_ = entry.size == DirectEntry::kClosed || !Admit(entry);
    if (closed_) {
      Close();
      break;
    }
    const uint32_t zone = DirectZones::For(entry.size);
    const std::byte* data = end_.zone(zone) + size_t{entry.block} * DirectZones::BlockBytes(zone);
    __builtin_prefetch(data);
    rings::Envelope envelope{.kind = static_cast<rings::TagKind>(entry.tag_kind)};
    if (entry.tag_kind != 0)
      envelope.tag = ring_.tags[consumed_ % DirectRing::kEntries].load(std::memory_order_relaxed);
    ++consumed_;
    inbox.Add({.origin = Pinned<Backend>(origin),
               .sender = Pinned<Sender>(*sender_),
               .data = data,
               .size = entry.size,
               .envelope = envelope,
               .number = read_.Add(),
               .direct = {*this, entry}});
  } while (HasEntry());  // Admit bounds it.
  ring_.consumed.store(consumed_, std::memory_order_release);
  if (++untold_ > window_ / 8) TellSender();
  return true;
}

bool DirectReceiver::Admit(const DirectEntry& entry) {
  if (entry.lap != DirectRing::LapOf(consumed_) || entry.size > rings::kMaxMessageBytes ||
      entry.block >= DirectZones::Blocks(DirectZones::For(entry.size))) {
    return false;
  }
  given_.For(entry) += WeightOf(entry);
  return given_.small - released_.small <= window_ &&
         given_.budgeted_bytes - released_.budgeted_bytes <= rings::kReceiveBudgetBytes &&
         given_.over_budget - released_.over_budget <= 1;
}

void DirectReceiver::Close() {
  ring_.Close();
  TellSender();
}

void DirectReceiver::Release(const DirectEntry& entry) {
  ring_.released.For(entry).store(released_.For(entry) += WeightOf(entry),
                                  std::memory_order_relaxed);
  if (entry.size > rings::kDirectSmallBytes) TellSender();
}

void DirectReceiver::Free(const DirectEntry& entry) {
  ring_.freed_blocks[freed_ % DirectRing::kFreedEntries].store(
      DirectZones::For(entry.size) << 16 | entry.block, std::memory_order_relaxed);
  // Pairs with DirectSender::Refresh(): we have finished reading before it writes there again.
  ring_.freed.store(++freed_, std::memory_order_release);
  // A word to the sender for each would cost more than a small message does. Every wait gives one.
  if (++untold_ > window_ / 8 || entry.size > rings::kDirectSmallBytes) TellSender();
}

void DirectReceiver::TellSender() {
  untold_ = 0;
  ring_.progress.store(++progress_);
  end_.WakeOther(ring_.wake_sender);
}

void DirectReceiver::Watch(Watchlist& list) const {
  if (closed_) return;
  const DirectEntry empty = ring_.entry(consumed_).load(std::memory_order_relaxed);
  list.Add(end_.memory, ring_.entry(consumed_), empty);
  list.stirred |= HasEntry();
}

bool DirectReceiver::Arm() {
  if (untold_ != 0) TellSender();
  ring_.wake_receiver.Make();
  return !HasEntry();
}

}  // namespace rdmad::core
