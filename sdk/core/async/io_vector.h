#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <span>

namespace rdmad::core {

// The application's memory for one message, in a few parts. It is used up from the front.
class IoVector {
 public:
  static constexpr size_t kMostParts = 4;

  IoVector() = default;
  explicit IoVector(std::span<const iovec> parts) {
    for (size_t i = 0; i < parts.size(); ++i) size_ += (parts_[i] = parts[i]).iov_len;
  }

  // What is left.
  size_t size() const { return size_; }
  void* front() const { return parts_[first_].iov_base; }

  // Each takes at most size() bytes.
  void CopyTo(std::byte* to, size_t bytes) {
    Consume(bytes, [&](std::byte* part, size_t size) { to = std::copy_n(part, size, to); });
  }
  void CopyFrom(const std::byte* from, size_t bytes) {
    Consume(bytes, [&](std::byte* part, size_t size) {
      std::copy_n(from, size, part);
      from += size;
    });
  }
  void Skip(size_t bytes) {
    Consume(bytes, [](std::byte*, size_t) {});
  }

 private:
  template <typename Visit>
  void Consume(size_t bytes, Visit visit) {
    size_ -= bytes;
    while (bytes != 0) {
      iovec& part = parts_[first_];
      const size_t size = std::min(bytes, part.iov_len);
      visit(static_cast<std::byte*>(part.iov_base), size);
      part = {static_cast<std::byte*>(part.iov_base) + size, part.iov_len - size};
      bytes -= size;
      if (bytes != 0) ++first_;
    }
  }

  std::array<iovec, kMostParts> parts_{};
  size_t first_ = 0;
  size_t size_ = 0;
};

}  // namespace rdmad::core
