#pragma once

#include <unordered_map>

#include "sdk/core/async/posted_receives.h"

namespace rdmad::core {

// The posted receives and the unexpected messages of one kind, with tags or without. A message goes
// to the oldest receive that takes it, and a receive gets the oldest message. Every call needs the
// endpoint's lock. `from` is null for any sender.
class Matcher {
 public:
  Matcher(Channels& channels, Completions& completions)
      : channels_(channels), completions_(completions) {}

  bool has_receives() const { return !posted_.empty(); }

  // For a message or an offer that has been admitted. False if no receive takes it.
  bool Deliver(Channel& sender, const Frame& frame, const Arrival& arrival);
  // For one that no receive has taken, and that has been set aside.
  void Keep(Arrival&& arrival) { unexpected_.Add(std::move(arrival)); }

  void Post(Channel* from, const ReceiveOperation& receive);
  enum class AfterPeek : uint8_t { kLeave, kClaim, kDiscard };
  void Peek(Channel* from, const ReceiveOperation& receive, AfterPeek after);
  // For the message that a peek with the same context has claimed. False if there is none.
  bool ReceiveClaimed(const ReceiveOperation& receive, bool discard);
  // False if no posted receive has that context.
  bool Cancel(void* context);

  // With a null `from`, all of them fail.
  void FailReceives(const Channel* from, const std::shared_ptr<const Error>& failure);
  void DropMessages();

 private:
  // True if the receive takes no more.
  bool Fill(PostedReceive& posted, Channel& sender, const Frame& frame, const Arrival& arrival);
  void DeliverKept(const Arrival& arrival, const Label& label, const IoVector* memory);
  // Completes a receive with no message.
  void End(const PostedReceive& posted, Completion completion);

  Channels& channels_;
  Completions& completions_;
  PostedReceives posted_;
  PassedOver unexpected_;
  std::unordered_multimap<void*, Arrival> claimed_;  // By context.
};

}  // namespace rdmad::core
