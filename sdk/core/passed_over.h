#pragma once

#include <list>
#include <map>
#include <set>

#include "sdk/core/match.h"

namespace rdmad::core {

// The messages that receives have passed over, in their order. It finds the oldest that a receive
// takes without looking at the others.
class PassedOver {
 public:
  // About what a message takes here beside its bytes, so that empty ones count too.
  static constexpr uint64_t kBookkeepingBytes = 512;

  bool empty() const { return messages_.empty(); }
  // 64 MiB, and one message more.
  bool full() const { return bytes_ >= rings::kReceiveBudgetBytes; }
  const std::map<uint64_t, Arrival>& all() const { return messages_; }

  void Add(Arrival&& arrival);
  // Null if there is none.
  Arrival* Find(const Match& match);
  Arrival Remove(const Arrival& arrival);
  void Clear();

 private:
  // What a match looks at.
  struct Fields {
    static Fields Of(const Match& match);
    bool operator==(const Fields&) const = default;
    uint64_t Hash(std::string_view name, const rdmad_address& address, uint64_t tag) const;
    // A hash, and then the message's order.
    std::pair<uint64_t, uint64_t> KeyOf(const Arrival& arrival) const;

    enum class Sender : uint8_t { kAny, kByName, kByAddress } sender;
    uint64_t tag_bits;
  };
  struct Index {
    Fields fields;
    std::set<std::pair<uint64_t, uint64_t>> keys;
  };

  const Index& IndexOn(const Fields& fields);

  std::map<uint64_t, Arrival> messages_;  // By order.
  // Each is made when a receive first wants a message that is not the oldest. They end with the
  // last message, so receiving in order pays for none.
  std::list<Index> indexes_;
  uint64_t bytes_ = 0;
};

}  // namespace rdmad::core
