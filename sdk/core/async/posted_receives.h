#pragma once

#include <list>
#include <map>
#include <tuple>

#include "sdk/core/async/channels.h"

namespace rdmad::core {

struct PostedReceive {
  Match match() const {
    return {from != nullptr ? &from->writer.peer() : nullptr, receive.tag ? &*receive.tag : nullptr,
            receive.ignored_bits};
  }
  // Whether it has taken messages, and has no room for one of that size.
  bool TooFullFor(uint64_t size) const { return used && size > receive.memory.size(); }

  ReceiveOperation receive;
  Channel* from;  // Null for any sender.
  BufferShare share;
  bool used = false;
  uint64_t order = 0;
};

// The receives that wait for a message, oldest first. A search looks at a few of them one by one.
// Any others that it passes over go into indexes, so that no later search looks at them again.
class PostedReceives {
 public:
  using Place = std::list<PostedReceive>::iterator;

  PostedReceives() = default;
  PostedReceives(const PostedReceives&) = delete;
  PostedReceives& operator=(const PostedReceives&) = delete;

  bool empty() const { return all_.empty(); }
  Place begin() { return all_.begin(); }
  Place end() { return all_.end(); }

  void Add(PostedReceive&& posted);
  // Each gives the oldest, or end().
  Place FindTaker(const Arrival& arrival);
  Place FindByContext(void* context);
  // Gives the next one.
  Place Remove(Place posted);

 private:
  // The ignored bits, the rest of the tag, the sender's incarnation or 0, and the order.
  using MatchKey = std::tuple<uint64_t, uint64_t, uint64_t, uint64_t>;
  using ContextKey = std::pair<void*, uint64_t>;
  static MatchKey MatchKeyOf(const PostedReceive& posted);
  static ContextKey ContextKeyOf(const PostedReceive& posted) {
    return {posted.receive.label.context, posted.order};
  }

  Place FindIndexedTaker(const Arrival& arrival);
  template <typename Wanted>
  Place FindUnindexed(Wanted wanted);

  std::list<PostedReceive> all_;
  Place first_unindexed_ = all_.end();
  std::map<MatchKey, Place> by_match_;
  std::map<ContextKey, Place> by_context_;
  uint64_t last_order_ = 0;
};

}  // namespace rdmad::core
