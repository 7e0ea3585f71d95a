#pragma once

#include <map>
#include <set>

#include "sdk/core/arrival.h"

namespace rdmad::core {

// Which messages a receive takes. Each null field stands for any.
struct Match {
  bool any() const { return peer == nullptr && tag == nullptr; }
  bool Takes(const Arrival& arrival) const;

  const rdmad_peer* peer = nullptr;
  const uint64_t* tag = nullptr;
};

// The messages that receives have passed over, in their order. It finds the oldest that a receive
// takes without looking at the others.
class PassedOver {
 public:
  bool empty() const { return messages_.empty(); }
  // It takes 64 MiB, and one message more.
  bool full() const { return bytes_ >= rings::kReceiveBudgetBytes; }
  const std::map<uint64_t, Arrival>& all() const { return messages_; }

  void Add(Arrival&& arrival);
  // Null if there is none.
  Arrival* Find(const Match& match);
  Arrival Remove(const Arrival& arrival);
  void Clear();

 private:
  std::map<uint64_t, Arrival> messages_;  // By order.
  // The hash of each kind of match that takes a message, with the message's order.
  std::set<std::pair<uint64_t, uint64_t>> index_;
  uint64_t bytes_ = 0;
};

}  // namespace rdmad::core
