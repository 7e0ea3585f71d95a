#pragma once

#include <algorithm>
#include <vector>

namespace rdmad::engine {

class SendQueue;

// The send queues that have put off a send until something changes. Engine thread only.
class WaitList {
 public:
  void Add(SendQueue* queue) {
    if (std::find(queues_.begin(), queues_.end(), queue) == queues_.end()) queues_.push_back(queue);
  }
  void Remove(SendQueue* queue) { std::erase(queues_, queue); }

  // Has each of them try again, and empties the list.
  void WakeAll() noexcept;

 private:
  std::vector<SendQueue*> queues_;
};

}  // namespace rdmad::engine
