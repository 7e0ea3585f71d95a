#pragma once

#include <deque>
#include <memory>
#include <set>
#include <vector>

#include "sdk/core/passed_over.h"

namespace rdmad::core {

// The messages that have arrived, and those that the application holds. It outlasts a reopen.
class Inbox {
 public:
  // Unless it `takes_replies`, those are messages like any other.
  explicit Inbox(bool takes_replies) : takes_replies_(takes_replies) {}

  void Add(Arrival&& arrival) {
    arrival.order = ++last_order_;
    if (!arrival.direct) arrival.number = arrival.origin->NumberNext();
    arrival.origin->OnArrived();
    const bool reply = arrival.envelope.kind == rings::TagKind::kReply && takes_replies_;
    (reply ? replies_ : waiting_).push_back(std::move(arrival));
  }

  bool empty() const { return waiting_.empty() && passed_over_.empty(); }
  // Whether more of the senders' room is about to be released.
  bool has_backlog() const { return !waiting_.empty() || !replies_.empty(); }
  bool holds_nothing() const { return empty() && free_.size() == held_.size(); }
  // For Calls to empty.
  std::deque<Arrival>& replies() { return replies_; }
  // For an AsyncEndpoint to empty.
  std::deque<Arrival>& waiting() { return waiting_; }

  bool next_is_in_place() const { return !waiting_.empty() && waiting_.front().in_place(); }
  // Before the application has that memory again.
  void MoveOutOfPlace() {
    for (Arrival& arrival : waiting_) arrival.MoveOutOfPlace();
  }

  // The oldest that the match takes, or null. It passes over those before it.
  Arrival* Find(const Match& match) {
    if (match.any() && passed_over_.empty()) [[likely]]
      return waiting_.empty() ? nullptr : &waiting_.front();
    return Search(match);
  }
  // So that what comes behind them can arrive.
  void PassOverAll() {
    while (!waiting_.empty() && PassOverOne()) {
    }
  }
  // Whether it can pass over no more, so that senders are held back.
  bool clogged() const { return passed_over_.full(); }

  // For what Find has just given.
  rdmad_message Take(Arrival& arrival);
  // For a reply, which counts as read already.
  rdmad_message Hold(Arrival&& arrival);
  // Each is false if the token is not that of a message which is held.
  bool Release(uint64_t token);
  bool Keep(uint64_t token);
  bool PutBack(uint64_t token);

  // They do not count as read.
  void DropWaiting() {
    waiting_.clear();
    passed_over_.Clear();
  }
  // Of all that wait or are held.
  std::set<std::shared_ptr<Backend>> Origins() const;

 private:
  struct Held {
    Arrival arrival;
    uint32_t generation = 0;
  };

  Arrival* Search(const Match& match);
  bool PassOverOne();
  Arrival* FindHeld(uint64_t token);

  const bool takes_replies_;
  uint64_t last_order_ = 0;
  PassedOver passed_over_;       // All are older than...
  std::deque<Arrival> waiting_;  // ...these.
  std::deque<Arrival> replies_;
  std::vector<Held> held_;  // A token is a generation above an index.
  std::vector<uint32_t> free_;
};

// For the gateway, whose replies are its client's.
inline rings::Envelope EnvelopeOf(const rdmad_message& message) {
  return {message.tag | message.call, static_cast<rings::TagKind>(message.reserved[0])};
}

}  // namespace rdmad::core
