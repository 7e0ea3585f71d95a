#pragma once

#include <bit>
#include <map>
#include <vector>

#include "dataplane/transport/types.h"

namespace rdmad::engine {

class QueuePair;

// The queue pairs whose doorbells are polled. Each owner gets the same part of a turn, however many
// it has. Only Add allocates. Engine thread only.
class ActiveQueues {
 public:
  // One owner's.
  struct List {
    std::vector<QueuePair*> active;
    size_t next = 0;   // To serve.
    size_t known = 0;  // The parked ones too.
  };

  List& Add(transport::Owner owner) {
    List& list = lists_[owner];
    list.active.reserve(std::bit_ceil(++list.known));
    busy_.reserve(std::bit_ceil(lists_.size()));
    return list;
  }
  void Remove(transport::Owner owner, QueuePair* queue) {
    List& list = lists_.at(owner);
    std::erase(list.active, queue);
    if (list.active.empty()) std::erase(busy_, &list);
    if (--list.known == 0) lists_.erase(owner);
  }
  void Activate(List& list, QueuePair* queue) noexcept {
    if (list.active.empty()) busy_.push_back(&list);
    list.active.push_back(queue);
  }

  // An owner's turn ends once `serve`, which gives how much it moved, has moved `budget`.
  template <typename Serve>
  size_t ServeAll(size_t budget, Serve&& serve) noexcept {
    size_t work = 0;
    // By index: serving one queue pair can activate another.
    for (size_t i = 0; i < busy_.size(); ++i) {
      List& list = *busy_[i];
      for (size_t visits = 0, before = work;
           visits < list.active.size() && visits + work - before < budget; ++visits) {
        if (list.next >= list.active.size()) list.next = 0;
        work += serve(*list.active[list.next++]);
      }
    }
    return work;
  }
  template <typename TryPark>
  void Park(TryPark&& try_park) noexcept {
    std::erase_if(busy_, [&](List* list) {
      std::erase_if(list->active, try_park);
      return list->active.empty();
    });
  }

  bool empty() const { return busy_.empty(); }
  size_t size() const {
    size_t count = 0;
    for (const List* list : busy_) count += list->active.size();
    return count;
  }

 private:
  std::map<transport::Owner, List> lists_;
  std::vector<List*> busy_;
};

}  // namespace rdmad::engine
