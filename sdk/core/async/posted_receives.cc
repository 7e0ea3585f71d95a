#include "sdk/core/async/posted_receives.h"

namespace rdmad::core {

PostedReceives::MatchKey PostedReceives::MatchKeyOf(const PostedReceive& posted) {
  const uint64_t ignored = posted.receive.tag ? posted.receive.ignored_bits : UINT64_MAX;
  return {ignored, posted.receive.tag.value_or(0) & ~ignored,
          posted.from != nullptr ? posted.from->writer.peer().address.incarnation : 0,
          posted.order};
}

void PostedReceives::Add(PostedReceive&& posted) {
  if (posted.from != nullptr) ++posted.from->directed_receives;
  posted.order = ++last_order_;
  const Place added = all_.insert(end(), std::move(posted));
  if (first_unindexed_ == end()) first_unindexed_ = added;
}

template <typename Wanted>
PostedReceives::Place PostedReceives::FindUnindexed(Wanted wanted) {
  constexpr size_t kMostScanned = 64;  // A short queue is not worth an index.
  for (; all_.size() - by_match_.size() > kMostScanned; ++first_unindexed_) {
    if (wanted(*first_unindexed_)) return first_unindexed_;
    by_match_.emplace(MatchKeyOf(*first_unindexed_), first_unindexed_);
    by_context_.emplace(ContextKeyOf(*first_unindexed_), first_unindexed_);
  }
  return std::find_if(first_unindexed_, end(), wanted);
}

PostedReceives::Place PostedReceives::FindTaker(const Arrival& arrival) {
  if (const Place indexed = FindIndexedTaker(arrival); indexed != end()) return indexed;
  return FindUnindexed([&](const PostedReceive& each) { return each.match().Takes(arrival); });
}

// A program uses few masks. For each, the oldest taker is for this sender or for any.
PostedReceives::Place PostedReceives::FindIndexedTaker(const Arrival& arrival) {
  Place oldest = end();
  for (auto mask = by_match_.begin(); mask != by_match_.end();) {
    const uint64_t ignored = std::get<0>(mask->first);
    for (const uint64_t sender : {uint64_t{0}, arrival.sender->peer.address.incarnation}) {
      const auto found = by_match_.lower_bound({ignored, arrival.tag() & ~ignored, sender, 0});
      if (found != by_match_.end() && found->second->match().Takes(arrival) &&
          (oldest == end() || found->second->order < oldest->order))
        oldest = found->second;
    }
    mask = by_match_.upper_bound({ignored, UINT64_MAX, UINT64_MAX, UINT64_MAX});
  }
  return oldest;
}

PostedReceives::Place PostedReceives::FindByContext(void* context) {
  const auto indexed = by_context_.lower_bound({context, 0});
  if (indexed != by_context_.end() && indexed->first.first == context) return indexed->second;
  return FindUnindexed(
      [&](const PostedReceive& each) { return each.receive.label.context == context; });
}

PostedReceives::Place PostedReceives::Remove(Place posted) {
  if (posted->from != nullptr) --posted->from->directed_receives;
  if (posted == first_unindexed_) {
    ++first_unindexed_;
  } else {
    by_match_.erase(MatchKeyOf(*posted));
    by_context_.erase(ContextKeyOf(*posted));
  }
  return all_.erase(posted);
}

}  // namespace rdmad::core
