#pragma once

#include <map>
#include <memory>

#include "sdk/core/buffer.h"
#include "sdk/core/session.h"

namespace rdmad::core {

// The regions that an application has allocated on one opening of an endpoint. Each lasts as long
// as the application or a send holds its memory. Every call needs the endpoint's lock.
class SharedBuffers {
 public:
  // Takes the daemon's answer to kAllocate.
  Error Add(const Reply& reply, const std::weak_ptr<Session>& session,
            std::shared_ptr<std::byte>& memory);
  bool Holds(const void* data, size_t size) const {
    Buffer unused;
    return Lend(data, size, unused);
  }
  // False unless those bytes lie within one of them.
  bool Lend(const void* data, size_t size, Buffer& buffer) const;

 private:
  struct Region {
    std::weak_ptr<std::byte> memory;
    uint64_t handle;
    size_t bytes;
  };

  std::map<uintptr_t, Region> regions_;  // By address.
};

}  // namespace rdmad::core
