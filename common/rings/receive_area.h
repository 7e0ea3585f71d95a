// Where a managed message queue pair receives eager messages that do not fit a posted buffer.
//
// The engine takes pages, and the client frees them. Each side flips a bit of its own for a page,
// so the page is in use while the two differ. Only the client's bits are shared.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/rings/layout.h"

namespace rdmad::rings {

// A message's pages lie within one word of bits.
constexpr uint64_t PageMask(uint32_t page, uint32_t bytes) {
  return ((uint64_t{1} << (bytes + kAreaPageBytes - 1) / kAreaPageBytes) - 1) << page % 64;
}

// The engine's side. A client that scribbles on its bits can spoil only its own messages.
class AreaAllocator {
 public:
  AreaAllocator(std::byte* memory, const QueuePairShape& shape)
      : memory_(memory), shape_(shape), words_(shape.area_pages / 64) {}

  // The lowest pages that are free, since those are the likeliest to be in a cache. Null if there
  // are none, or the client takes no such size here.
  std::byte* Take(uint32_t bytes) noexcept {
    if (words_.empty() || bytes > kMaxAreaMessageBytes ||
        bytes > shape_.area_limit(memory_).load(std::memory_order_relaxed)) {
      return nullptr;
    }
    std::byte* room = TakeKnownFree(bytes);
    if (room != nullptr) return room;
    Refresh();
    return TakeKnownFree(bytes);
  }

  void Carry(auto& archive) { archive(words_); }

  // For pages that the client has not been told of.
  void Return(const std::byte* room, uint32_t bytes) noexcept {
    words_[PageOf(room) / 64].taken ^= PageMask(PageOf(room), bytes);
  }

  uint32_t PageOf(const std::byte* room) const noexcept {
    return (room - shape_.area(memory_)) / kAreaPageBytes;
  }

  // It leaves out what may be too scattered to use.
  uint32_t FreePages() noexcept {
    Refresh();
    uint32_t count = 0;
    for (const Word& word : words_) count += std::popcount(word.free());
    return count * 3 / 4;
  }

 private:
  struct Word {
    uint64_t taken = 0;
    uint64_t freed = 0;  // As last read.

    uint64_t free() const { return ~(taken ^ freed); }
  };

  void Refresh() noexcept {
    // Pairs with the store in AreaLease: the client has finished reading before we write again.
    for (size_t i = 0; i < words_.size(); ++i) {
      words_[i].freed = shape_.area_freed(memory_)[i].load(std::memory_order_acquire);
    }
  }

  std::byte* TakeKnownFree(uint32_t bytes) noexcept {
    const int pages = std::popcount(PageMask(0, bytes));
    for (size_t i = 0; i < words_.size(); ++i) {
      uint64_t starts = words_[i].free();
      for (int more = 1; more < pages && starts != 0; ++more) starts &= starts >> 1;
      if (starts == 0) continue;
      const uint32_t page = 64 * i + std::countr_zero(starts);
      words_[i].taken ^= PageMask(page, bytes);
      return shape_.area(memory_) + size_t{page} * kAreaPageBytes;
    }
    return nullptr;
  }

  std::byte* memory_;
  QueuePairShape shape_;
  std::vector<Word> words_;
};

// The client's hold on one message's pages. Those of one area take one thread at a time.
class AreaLease {
 public:
  AreaLease() = default;
  AreaLease(std::byte* memory, const QueuePairShape& shape, uint32_t page, uint32_t bytes)
      : freed_(&shape.area_freed(memory)[page / 64]), mask_(PageMask(page, bytes)) {}
  AreaLease(AreaLease&& other) noexcept
      : freed_(std::exchange(other.freed_, nullptr)), mask_(other.mask_) {}
  AreaLease& operator=(AreaLease other) noexcept {
    std::swap(freed_, other.freed_);
    std::swap(mask_, other.mask_);
    return *this;
  }
  ~AreaLease() {
    if (freed_ == nullptr) return;
    freed_->store(freed_->load(std::memory_order_relaxed) ^ mask_, std::memory_order_release);
  }

  explicit operator bool() const { return freed_ != nullptr; }

 private:
  std::atomic<uint64_t>* freed_ = nullptr;
  uint64_t mask_ = 0;
};

}  // namespace rdmad::rings
