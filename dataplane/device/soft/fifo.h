#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <memory>
#include <span>

namespace rdmad::device::soft {

// A bounded queue for one thread. Its memory is touched only as it is used.
template <typename T>
class Fifo {
 public:
  explicit Fifo(size_t capacity)
      : capacity_(capacity),
        mask_(std::bit_ceil(capacity) - 1),
        slots_(std::make_unique_for_overwrite<T[]>(mask_ + 1)) {}

  size_t size() const { return tail_ - head_; }
  bool empty() const { return head_ == tail_; }
  size_t room() const { return capacity_ - size(); }

  T& front() { return slots_[head_ & mask_]; }
  // Up to `limit` of the oldest entries: as many as lie next to each other.
  std::span<const T> Oldest(size_t limit) const {
    const size_t first = head_ & mask_;
    return {&slots_[first], std::min({limit, size(), mask_ + 1 - first})};
  }

  T& Push() { return slots_[tail_++ & mask_]; }
  void Pop(size_t count = 1) { head_ += count; }
  // Also goes back to the first slot, which is the likeliest to be in the cache.
  void Clear() { head_ = tail_ = 0; }

 private:
  const size_t capacity_;
  const size_t mask_;
  const std::unique_ptr<T[]> slots_;
  size_t head_ = 0;
  size_t tail_ = 0;
};

}  // namespace rdmad::device::soft
