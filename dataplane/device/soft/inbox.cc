#include "dataplane/device/soft/inbox.h"

#include <sys/eventfd.h>

namespace rdmad::device::soft {
namespace {

constexpr size_t kRecordHeaderBytes = kGrhBytes + sizeof(uint32_t);

}  // namespace

Inbox::Inbox(os::Descriptor event) : event_(std::move(event)) {
  filling_.reserve(kCapacityBytes);
  draining_.reserve(kCapacityBytes);
}

bool Inbox::Put(const Grh& grh, std::span<const uint8_t> packet) noexcept {
  std::array<uint8_t, kRecordHeaderBytes> header;
  std::memcpy(header.data(), grh.data(), kGrhBytes);
  StoreBig32(&header[kGrhBytes], packet.size());

  const std::lock_guard lock(mutex_);
  if (filling_.size() + header.size() + packet.size() > kCapacityBytes) return false;
  filling_.insert(filling_.end(), header.begin(), header.end());
  filling_.insert(filling_.end(), packet.begin(), packet.end());
  if (!pending()) {
    pending_.store(true, std::memory_order_relaxed);
    eventfd_write(event_.get(), 1);
  }
  return true;
}

Inbox::Entry Inbox::Take() noexcept {
  if (drained_bytes_ == draining_.size()) {
    draining_.clear();
    drained_bytes_ = 0;
    const std::lock_guard lock(mutex_);
    if (filling_.empty()) {
      pending_.store(false, std::memory_order_relaxed);
      eventfd_t ignored;
      eventfd_read(event_.get(), &ignored);
      return {};
    }
    filling_.swap(draining_);
  }
  const uint8_t* record = &draining_[drained_bytes_];
  Entry entry{.packet = {record + kRecordHeaderBytes, LoadBig32(record + kGrhBytes)}};
  std::memcpy(entry.grh.data(), record, kGrhBytes);
  drained_bytes_ += kRecordHeaderBytes + entry.packet.size();
  return entry;
}

}  // namespace rdmad::device::soft
