#include "sdk/core/outcomes.h"

namespace rdmad::core {

uint64_t Outcomes::Begin(const Send* watched) {
  const uint64_t number = ++totals_.posted;
  if (watched != nullptr) watched_[number].send = watched;
  return number;
}

void Outcomes::Succeed(uint64_t number, uint32_t size, bool watched) {
  ++totals_.succeeded;
  totals_.succeeded_bytes += size;
  if (!watched) return;
  if (const auto found = watched_.find(number); found != watched_.end())
    found->second.outcome.emplace();
}

void Outcomes::Fail(uint64_t number, const Error& error, bool watched, bool quiet, Route* lost) {
  if (totals_.failed++ == 0 || number < totals_.first_failed) totals_.first_failed = number;
  if (error.maybe_delivered) ++totals_.maybe_delivered;
  const auto found = watched ? watched_.find(number) : watched_.end();
  if (found == watched_.end()) {
    if (!quiet) Record(number, error, lost);
    return;
  }
  found->second.quiet = quiet;
  found->second.outcome = error;
  if (lost == nullptr) return;
  found->second.lost = lost->shared_from_this();
  found->second.epoch = lost->epoch;
}

void Outcomes::Record(uint64_t number, const Error& error, Route* lost) {
  if (error.status == RDMAD_ABANDONED) return;  // The caller knows.
  if (lost == nullptr) return general_.AddFailure(number, error);
  lost->failures.AddFailure(number, error);
  MarkTroubled(*lost);
}

void Outcomes::AddUnread(Route& route, uint32_t count) {
  route.failures.AddUnread(Describe(route.destination.peer), count);
  MarkTroubled(route);
}

void Outcomes::MarkTroubled(Route& route) {
  // A server that never flushes must not keep every client that it has lost.
  constexpr size_t kMostTroubled = 4096;
  if (std::exchange(route.troubled, true)) return;
  troubled_.push_back(route.shared_from_this());
  if (troubled_.size() <= kMostTroubled) return;
  MoveToGeneral(*troubled_.front());
  troubled_.pop_front();
}

void Outcomes::MoveToGeneral(Route& route) {
  route.troubled = false;
  if (route.failures.empty()) return;
  general_.Absorb(route.failures);
  if (route.state == Route::State::kLost || route.idle()) Routes::Reset(route, backend_);
}

std::optional<Error> Outcomes::Claim(uint64_t number) {
  const auto found = watched_.find(number);
  if (found == watched_.end()) {
    return Error{RDMAD_INVALID_ARGUMENT, "that ticket has ended, or never was one; use each once"};
  }
  if (!found->second.outcome) return std::nullopt;
  Watched watched = std::move(found->second);
  watched_.erase(found);
  return watched.still_lost() ? ReportLoss(*watched.lost, *std::move(watched.outcome))
                              : *std::move(watched.outcome);
}

void Outcomes::Unwatch(uint64_t number) {
  const auto node = watched_.extract(number);
  if (!node || !node.mapped().outcome || !*node.mapped().outcome || node.mapped().quiet) return;
  const Watched& watched = node.mapped();
  Record(number, *watched.outcome, watched.still_lost() ? watched.lost.get() : nullptr);
}

Error Outcomes::ReportLoss(Route& route, Error error) {
  Routes::Reset(route, backend_);
  return route.failures.ReportWith(std::move(error));
}

Error Outcomes::ReportAll() {
  for (const std::shared_ptr<Route>& route : std::exchange(troubled_, {})) MoveToGeneral(*route);
  return general_.Report();
}

}  // namespace rdmad::core
