// How owners share a transport's tables and links.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "dataplane/transport/containers.h"
#include "dataplane/transport/types.h"

namespace rdmad::transport {

// Counts each owner's places in a table.
class Shares {
 public:
  explicit Shares(size_t places) : places_(places) {}

  bool HasRoom(Owner owner) const {
    if (owner == kAdmins) return used_ < places_;
    const auto held = held_.find(owner);
    return used_ < places_ - places_ / 8 && (held == held_.end() || held->second < places_ / 4);
  }
  void Add(Owner owner) {
    ++used_;
    ++held_[owner];
  }
  void Remove(Owner owner) {
    --used_;
    if (--held_[owner] == 0) held_.erase(owner);
  }

 private:
  size_t places_;
  size_t used_ = 0;
  std::map<Owner, size_t> held_;
};

// The streams that wait for one link. Owners take turns, however many streams each has.
class Turns {
 public:
  bool empty() const { return size_ == 0; }
  Ticket front() { return queues_[current_].streams.front(); }

  void Push(Owner owner, Ticket stream) {
    size_t index = 0;
    while (index != queues_.size() && queues_[index].owner != owner) ++index;
    if (index == queues_.size()) queues_.push_back({owner, GrowableQueue<Ticket>()});
    if (size_++ == 0) current_ = index;
    queues_[index].streams.Push(stream);
  }
  void Pop() {
    queues_[current_].streams.Pop();
    if (--size_ == 0) return;
    do {
      if (++current_ == queues_.size()) current_ = 0;
    } while (queues_[current_].streams.empty());
  }
  // Gives the memory back. It must be empty.
  void Release() { queues_ = std::vector<Queue>(); }

 private:
  struct Queue {
    Owner owner;
    GrowableQueue<Ticket> streams;
  };

  std::vector<Queue> queues_;
  uint32_t current_ = 0;
  uint32_t size_ = 0;
};

}  // namespace rdmad::transport
