#pragma once

#include <cstring>
#include <memory>

#include "common/rings/receive_area.h"
#include "sdk/core/backend.h"
#include "sdk/core/direct_receiver.h"

namespace rdmad::core {

// A message that has come, until the application has released it.
struct Arrival {
  Pinned<Backend> origin;  // It keeps the memory mapped.
  Pinned<Sender> sender;
  const std::byte* data = nullptr;
  uint32_t size = 0;
  uint32_t slot = 0;  // The origin's, if there is no buffer.
  rings::Envelope envelope;
  uint64_t order = 0;   // Among all that the inbox has had.
  uint64_t number = 0;  // In the ReadCount of its direct ring, or else of its origin.
  Buffer buffer;
  rings::AreaLease pages;
  DirectReceiver::Lease direct;
  std::unique_ptr<std::byte[]> copy;  // Of a small one that has been set aside.
  bool recycled = false;              // Senders no longer wait for its room.
  bool kept = false;                  // Nor does its origin wait for its release.

  // The application's. That of a call is 0.
  uint64_t tag() const { return envelope.kind == rings::TagKind::kTag ? envelope.tag : 0; }

  // One that was received in place lies in the application's memory, and has an unused buffer.
  bool in_place() const { return buffer && data != buffer.data(); }
  void MoveOutOfPlace() {
    if (in_place()) data = static_cast<std::byte*>(std::memcpy(buffer.data(), data, size));
  }

  // Gives its room back to the senders. False if there is no memory to copy it to. A message above
  // `most_copied` stays in its buffer.
  bool SetAside(uint32_t most_copied = rings::kMaxAreaMessageBytes) {
    if (recycled) return true;
    MoveOutOfPlace();
    if (size <= most_copied || !(buffer || direct)) {
      copy.reset(new (std::nothrow) std::byte[size]);
      if (copy == nullptr) return false;
      if (size != 0) std::memcpy(copy.get(), data, size);
      data = copy.get();
      pages = {};
    }
    origin->Recycle(*this);
    recycled = true;
    if (copy == nullptr) return true;
    buffer = {};
    direct.FreeBlock();
    return true;
  }

  void MarkRead(bool read) const {
    if (direct) direct.MarkRead(number, read);
    origin->MarkRead(direct ? nullptr : &number, read);
  }
};

}  // namespace rdmad::core
