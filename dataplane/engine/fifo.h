#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <span>
#include <vector>

namespace rdmad::engine {

// A fixed queue whose items keep one index from push to pop. The capacity is a power of two.
template <typename Item>
class Fifo {
 public:
  explicit Fifo(uint32_t capacity, uint32_t first_index = 0)
      : items_(capacity), mask_(capacity - 1), head_(first_index), tail_(first_index) {}

  uint32_t head() const noexcept { return head_; }
  uint32_t tail() const noexcept { return tail_; }
  uint32_t size() const noexcept { return tail_ - head_; }
  uint32_t room() const noexcept { return mask_ + 1 - size(); }
  bool empty() const noexcept { return head_ == tail_; }

  Item& operator[](uint32_t index) noexcept { return items_[index & mask_]; }
  const Item& operator[](uint32_t index) const noexcept { return items_[index & mask_]; }
  Item& front() noexcept { return (*this)[head_]; }

  // As many of `count` items as come before the end of the storage.
  std::span<Item> Contiguous(uint32_t index, uint32_t count) noexcept {
    return {&(*this)[index], std::min(count, mask_ + 1 - (index & mask_))};
  }

  // For loops. Being a copy, it need not be read again after each store.
  struct View {
    Item* items;
    uint32_t mask;
    Item& operator[](uint32_t index) const noexcept { return items[index & mask]; }
  };
  View view() noexcept { return {items_.data(), mask_}; }
  // Its items are plain, and keep their indexes.
  void Carry(auto& archive) {
    archive(head_, tail_);
    for (uint32_t index = head_; index != tail_; ++index) archive((*this)[index]);
  }

  void MarkPushed(uint32_t count) noexcept { tail_ += count; }
  void MarkPopped(uint32_t count) noexcept { head_ += count; }

  Item& Push() noexcept {
    assert(room() != 0);
    return (*this)[tail_++];
  }
  // The item stays readable until the next Push.
  Item& Pop() noexcept {
    assert(!empty());
    return (*this)[head_++];
  }

 private:
  std::vector<Item> items_;
  uint32_t mask_;
  uint32_t head_;
  uint32_t tail_;
};

}  // namespace rdmad::engine
