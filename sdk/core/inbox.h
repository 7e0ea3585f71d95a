#pragma once

#include <cstring>
#include <deque>
#include <memory>
#include <set>
#include <vector>

#include "common/rings/receive_area.h"
#include "sdk/core/backend.h"
#include "sdk/core/direct_receiver.h"

namespace rdmad::core {

struct Arrival {
  Pinned<Backend> origin;  // It keeps the memory mapped.
  Pinned<Sender> sender;
  const std::byte* data = nullptr;
  uint32_t size = 0;
  uint32_t slot = 0;  // The origin's, if there is no buffer.
  Buffer buffer;
  rings::AreaLease pages;
  DirectReceiver::Lease direct;
  bool kept = false;  // The origin no longer counts it, but its memory is still in use.

  // One that was received in place lies in the application's memory, and has an unused buffer.
  bool in_place() const { return buffer && data != buffer.data(); }
  void MoveOutOfPlace() {
    if (in_place()) data = static_cast<std::byte*>(std::memcpy(buffer.data(), data, size));
  }

  void CountRead(int count) const {
    if (!direct) return origin->OnRead(count);
    direct.OnRead(count);
    origin->OnReadDirectly(count);
  }
};

// The messages that have arrived, and those that the application holds. It outlasts a reopen.
class Inbox {
 public:
  void Add(Arrival&& arrival) {
    arrival.origin->OnArrived();
    waiting_.push_back(std::move(arrival));
  }

  bool empty() const { return waiting_.empty(); }
  uint32_t next_size() const { return waiting_.front().size; }
  bool holds_nothing() const { return empty() && free_.size() == held_.size(); }

  bool next_is_in_place() const { return !empty() && waiting_.front().in_place(); }
  // Before the application has that memory again.
  void MoveOutOfPlace() {
    for (Arrival& arrival : waiting_) arrival.MoveOutOfPlace();
  }

  // In the order of arrival, which is the one that reads and confirms are counted in.
  rdmad_message Take();
  // Each is false if the token is not that of a message which is held.
  bool Release(uint64_t token);
  bool Keep(uint64_t token);
  bool PutBack(uint64_t token);

  // They do not count as read.
  void DropWaiting() { waiting_.clear(); }
  // Of all that wait or are held.
  std::set<std::shared_ptr<Backend>> Origins() const;

 private:
  struct Held {
    Arrival arrival;
    uint32_t generation = 0;
  };

  Arrival* Find(uint64_t token);

  std::deque<Arrival> waiting_;
  std::vector<Held> held_;  // A token is a generation above an index.
  std::vector<uint32_t> free_;
};

}  // namespace rdmad::core
