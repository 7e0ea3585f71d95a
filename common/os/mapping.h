#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "common/os/descriptor.h"

namespace rdmad::os {

// Owns one shared, writable mapping.
class Mapping {
 public:
  static absl::StatusOr<Mapping> Create(const Descriptor& file, size_t bytes);

  Mapping() = default;
  // Takes over what mmap has returned.
  explicit Mapping(std::span<std::byte> bytes) : bytes_(bytes) {}
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  std::byte* data() const { return bytes_.data(); }
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

// Zeroed memory that can be passed to another process. It is sealed against resizing, because a
// file that shrinks under a mapping raises SIGBUS.
struct SharedMemory {
  // It maps at most the first `mapped_bytes`.
  static absl::StatusOr<SharedMemory> Create(const char* label, size_t bytes,
                                             size_t mapped_bytes = SIZE_MAX);
  // Maps all of another process's memfd, unless that could raise SIGBUS here.
  static absl::StatusOr<SharedMemory> Adopt(Descriptor file, size_t max_bytes);

  Descriptor file;
  Mapping mapping;
};

// For memory that is about to be pinned. Pages that it has yet to get come from that NUMA node, if
// it is not negative, and are huge if the host allows that. These are wishes, so nothing can fail.
void PlaceForDevice(std::span<std::byte> memory, int numa_node);

}  // namespace rdmad::os
