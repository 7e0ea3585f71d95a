#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <unordered_map>

#include "sdk/core/routes.h"

namespace rdmad::core {

// What has become of sends, until a call has reported it. Each failure is reported once: to the
// call that waits for that message, to the next send to that peer, or to a flush.
class Outcomes {
 public:
  // The backend is for resetting routes, and may be null.
  void SetBackend(Backend* backend) { backend_ = backend; }

  // Numbers a new message. Give a watched one, whose outcome is then kept for Claim.
  uint64_t Begin(const Send* watched);
  uint64_t BeginAndSucceed(uint32_t size, bool watched) {
    if (watched) watched_.try_emplace(totals_.posted + 1);
    Succeed(++totals_.posted, size, watched);
    return totals_.posted;
  }
  // For a watched message that has no outcome yet.
  const Send& Unfinished(uint64_t number) const { return *watched_.at(number).send; }
  void Succeed(uint64_t number, uint32_t size, bool watched);
  // `error` says whether it may have arrived. With `lost`, the route's loss is the reason. No flush
  // reports a `quiet` one, which is a call or a reply.
  void Fail(uint64_t number, const Error& error, bool watched, bool quiet, Route* lost);
  // Of something that is no message.
  void AddFailure(const Error& error) { general_.AddFailure(totals_.posted, error); }
  void AddUnread(Route& route, uint32_t count);

  // Nothing while it has no outcome.
  std::optional<Error> Claim(uint64_t number);
  // Leaves a watched message's outcome to a flush.
  void Unwatch(uint64_t number);
  // These two reset the routes that they report on.
  Error ReportLoss(Route& route, Error error);
  Error ReportAll();

  const rdmad_info& totals() const { return totals_; }

 private:
  struct Watched {
    const Send* send = nullptr;
    std::optional<Error> outcome;
    std::shared_ptr<Route> lost;
    uint32_t epoch = 0;
    bool quiet = false;

    bool still_lost() const { return lost != nullptr && lost->epoch == epoch; }
  };

  void Record(uint64_t number, const Error& error, Route* lost);
  void MarkTroubled(Route& route);
  void MoveToGeneral(Route& route);

  Backend* backend_ = nullptr;
  rdmad_info totals_{};
  std::unordered_map<uint64_t, Watched> watched_;  // By number.
  std::deque<std::shared_ptr<Route>> troubled_;    // Oldest first.
  FailureLog general_;                             // Those that stop no route.
};

}  // namespace rdmad::core
