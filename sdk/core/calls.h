#pragma once

#include <map>
#include <optional>
#include <span>
#include <unordered_map>

#include "sdk/core/inbox.h"
#include "sdk/core/outbox.h"
#include "sdk/core/sweep_timer.h"

namespace rdmad::core {

// The calls that an endpoint has made, until the application has their answers. Every call needs
// the endpoint's lock.
//
// A callee that dies with a call in hand sends no word. So one that is slow gets an empty reply to
// no call now and then, which it drops, and whose failure ends the calls to it.
class Calls {
 public:
  Calls(Monitor& monitor, Outbox& outbox, Inbox& inbox)
      : outbox_(outbox), inbox_(inbox), sweep_(monitor, [this] { Sweep(); }) {}

  // Never the same twice, and never 0.
  uint64_t NextNumber() { return ++last_number_; }
  void Add(uint64_t number) { calls_.try_emplace(number); }
  void OnPosted(uint64_t number, uint64_t ticket, uint64_t callee);
  // Gives the inbox's replies to their calls, and drops the rest.
  void TakeReplies();
  // Nothing while it has no answer. Otherwise the call has ended, and with no error `answer` is
  // held.
  std::optional<Error> Claim(uint64_t number, rdmad_message& answer);
  // Fills in calls that Claim would end, and returns how many.
  size_t ListReady(std::span<uint64_t> numbers);
  void Forget(uint64_t number);
  // No answer can come any more.
  void FailAll(const Error& reason);
  void Clear();

 private:
  struct Call {
    uint64_t ticket = 0;  // Until the request's outcome is known.
    uint64_t callee = 0;  // An incarnation; 0 while the request is being posted.
    bool overdue = false;
    Error failure;
    std::optional<Arrival> answer;

    bool waiting() const { return !failure && !answer; }
  };
  struct Probe {
    uint64_t ticket = 0;
    Error failure;
  };

  // Whether it has an answer or a failure. It takes in the outcome of the request.
  bool IsReady(Call& call);
  void Sweep();
  // The error that has ended the callee, if one has.
  Error Check(uint64_t callee, std::map<uint64_t, Probe>& earlier);

  Outbox& outbox_;
  Inbox& inbox_;
  uint64_t last_number_ = 0;
  std::unordered_map<uint64_t, Call> calls_;  // By number.
  std::map<uint64_t, Probe> probes_;          // By callee.
  SweepTimer sweep_;
};

}  // namespace rdmad::core
