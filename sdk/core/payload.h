#pragma once

#include <cstddef>
#include <cstring>

namespace rdmad::core {

// The bytes of a message that is about to be sent.
struct Payload {
  void WriteTo(std::byte* buffer) const {
    if (fill != nullptr) return fill(context, buffer, size);
    if (size != 0) std::memcpy(buffer, data, size);
  }

  size_t size = 0;
  const void* data = nullptr;  // Unless there is a `fill`.
  void (*fill)(void* context, void* buffer, size_t size) = nullptr;
  void* context = nullptr;
};

}  // namespace rdmad::core
