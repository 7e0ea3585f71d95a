// Memory for the messages that do not fit a slot of the endpoint's own region.
#pragma once

#include <cstdint>
#include <list>

#include "absl/status/statusor.h"
#include "rdmad/raw_endpoint.h"

namespace rdmad::sdk {

// What the endpoint's own region has for each entry of its rings.
inline constexpr uint32_t kSlotBytes = 4096;

// Making a region costs two calls to the daemon, so small buffers share one, and some idle regions
// are kept. Those that are left at the end go with the endpoint's protection domain.
class BufferPool {
 public:
  struct Block {
    Region region;
    uint64_t used = 0;  // Starts again from 0 when the last buffer returns.
    uint32_t buffers = 0;

    uint64_t size() const { return region.memory.bytes().size(); }
  };
  struct Buffer {
    Block* block = nullptr;  // Null for a part of the endpoint's own region.
    uint64_t region = 0;
    uint64_t offset = 0;
    char* data = nullptr;
  };

  explicit BufferPool(RawEndpoint& raw) : raw_(raw) {}

  Buffer OwnSlot(uint32_t index) const;
  absl::StatusOr<Buffer> Acquire(uint32_t size);
  // Takes either kind.
  void Release(const Buffer& buffer);

 private:
  absl::StatusOr<Block*> FindOrMakeBlock(uint64_t size);
  void Trim(uint64_t idle_bytes);

  RawEndpoint& raw_;
  std::list<Block> blocks_;  // Newest first.
};

}  // namespace rdmad::sdk
