#pragma once

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "common/base/archive.h"

namespace rdmad::transport {

// Compares numbers that wrap around.
constexpr bool Before(uint32_t a, uint32_t b) { return static_cast<int32_t>(a - b) < 0; }

// A queue whose items keep one index from push to pop. It grows on demand and starts with no
// memory.
template <typename Item>
class GrowableQueue {
 public:
  explicit GrowableQueue(uint32_t first_index = 0) : head_(first_index), tail_(first_index) {}

  uint32_t head() const { return head_; }
  uint32_t tail() const { return tail_; }
  uint32_t size() const { return tail_ - head_; }
  bool empty() const { return head_ == tail_; }
  uint32_t capacity() const { return capacity_; }
  bool Holds(uint32_t index) const { return index - head_ < size(); }

  Item& operator[](uint32_t index) { return items_[index & (capacity_ - 1)]; }
  const Item& operator[](uint32_t index) const { return items_[index & (capacity_ - 1)]; }
  Item& front() { return (*this)[head_]; }

  void Push(const Item& item) {
    if (size() == capacity_) [[unlikely]]
      Grow();
    (*this)[tail_++] = item;
  }
  template <typename Source>
  void PushAll(std::span<const Source> sources) {
    while (capacity_ - size() < sources.size()) Grow();
    Item* const items = items_.get();
    const uint32_t mask = capacity_ - 1;
    uint32_t tail = std::exchange(tail_, tail_ + sources.size());
    for (const Source& source : sources) items[tail++ & mask] = {source};
  }
  void PushFront(const Item& item) {
    if (size() == capacity_) Grow();
    (*this)[--head_] = item;
  }
  // The item stays readable until the next push.
  Item& Pop() {
    assert(!empty());
    return (*this)[head_++];
  }

  void PopUntil(uint32_t index) { head_ = index; }

  // Drops every item and gives the memory back.
  void Release() {
    head_ = tail_;
    items_ = nullptr;
    capacity_ = 0;
  }

  // Its items are plain, and keep their indexes. Loading replaces them.
  void Carry(Archive& archive) {
    const uint32_t count = archive.Count(size());
    archive(head_);
    if (archive.loading()) {
      tail_ = head_ + count;
      capacity_ = count != 0 ? std::bit_ceil(std::max(count, 2U)) : 0;
      items_ = count != 0 ? std::make_unique<Item[]>(capacity_) : nullptr;
    }
    if (count == 0) return;
    // The parts before and after the wrap lie differently in each process.
    const uint32_t before_wrap = std::min(count, capacity_ - (head_ & (capacity_ - 1)));
    archive.Plain(std::span(&front(), before_wrap));
    archive.Plain(std::span(items_.get(), count - before_wrap));
  }
  template <typename Visit>
  void ForEach(Visit&& visit) {
    for (uint32_t at = head_; at != tail_; ++at) visit((*this)[at]);
  }

 private:
  void Grow() {
    const uint32_t capacity = std::max(2 * capacity_, 2U);
    auto items = std::make_unique<Item[]>(capacity);
    for (uint32_t at = head_; at != tail_; ++at) items[at & (capacity - 1)] = (*this)[at];
    items_ = std::move(items);
    capacity_ = capacity;
  }

  std::unique_ptr<Item[]> items_;
  uint32_t capacity_ = 0;
  uint32_t head_;
  uint32_t tail_;
};

// A table slot under a generation. None is 0.
using Ticket = uint64_t;

// Owns objects that are made with their ticket as first argument and give it back from ticket().
template <typename Object>
class Slab {
 public:
  static constexpr int kSlotBits = 20;
  static constexpr uint32_t SlotOf(Ticket ticket) { return ticket & ((1U << kSlotBits) - 1); }

  // Only the low 44 bits of a generation count.
  explicit Slab(std::function<uint64_t()> next_generation)
      : next_generation_(std::move(next_generation)) {}

  template <typename... Arguments>
  Object& Add(Arguments&&... arguments) {
    if (free_.empty()) {
      free_.push_back(objects_.size());
      objects_.emplace_back();
    }
    const uint32_t slot = free_.back();
    free_.pop_back();
    objects_[slot] = std::make_unique<Object>(
        std::max(next_generation_() << kSlotBits, Ticket{1} << kSlotBits) | slot,
        std::forward<Arguments>(arguments)...);
    return *objects_[slot];
  }
  // For a predecessor's objects, before any other is added. EndRestoring follows the last.
  template <typename... Arguments>
  Object& Restore(Ticket ticket, Arguments&&... arguments) {
    if (SlotOf(ticket) >= objects_.size()) objects_.resize(SlotOf(ticket) + 1);
    return *(objects_[SlotOf(ticket)] =
                 std::make_unique<Object>(ticket, std::forward<Arguments>(arguments)...));
  }
  void EndRestoring() {
    for (uint32_t slot = objects_.size(); slot-- > 0;) {
      if (objects_[slot] == nullptr) free_.push_back(slot);
    }
  }

  void Remove(Ticket ticket) {
    objects_[SlotOf(ticket)] = nullptr;
    free_.push_back(SlotOf(ticket));
  }

  Object* At(uint32_t slot) const {
    return slot < objects_.size() ? objects_[slot].get() : nullptr;
  }
  Object* Find(Ticket ticket) const {
    Object* object = At(SlotOf(ticket));
    return object != nullptr && object->ticket() == ticket ? object : nullptr;
  }

  // `visit` may remove objects.
  template <typename Visit>
  void ForEach(Visit&& visit) const {
    for (uint32_t slot = 0; slot < objects_.size(); ++slot) {
      if (objects_[slot] != nullptr) visit(*objects_[slot]);
    }
  }

  size_t size() const { return objects_.size() - free_.size(); }

 private:
  std::function<uint64_t()> next_generation_;
  std::vector<std::unique_ptr<Object>> objects_;
  std::vector<uint32_t> free_;
};

}  // namespace rdmad::transport
