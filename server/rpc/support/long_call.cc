#include "server/rpc/support/long_call.h"

#include <utility>

#include "absl/time/clock.h"
#include "common/base/status.h"
#include "server/rpc/support/identify.h"

namespace rdmad::rpc {

void LongCall::Begin(absl::StatusOr<access::Principal> caller) {
  absl::Status refusal = caller.status();
  if (caller.ok()) caller_ = *std::move(caller);
  if (access::Accounts* accounts = calls_.options_.accounts; refusal.ok() && accounts != nullptr) {
    charge_ = access::Charge(accounts->Of(caller_));
    refusal = charge_.Add(access::Quota::kWatches);
  }
  if (!refusal.ok()) status_ = refusal;
  // On the loop, since any thread can wake the call once it has been added.
  calls_.loop_.Post([this] {
    if (absl::Status room = calls_.Add(*this); !room.ok() && !status_) status_ = std::move(room);
    paused_ = false;
    Step();
  });
}

void LongCall::Offload(std::function<void()> task) {
  paused_ = true;
  calls_.workers_.Post(OwnerOf(caller_), [this, task = std::move(task)] {
    task();
    calls_.loop_.Post([this] {
      paused_ = false;
      Step();
    });
  });
}

void LongCall::Cancel() {
  cancelled_ = true;
  Wake();
}

void LongCall::Step() {
  if (paused_ || concluded_) return;
  if (!status_) status_ = CheckAndAdvance();
  if (paused_ || !status_) return;
  if (at_end_) return Offload(std::exchange(at_end_, nullptr));
  concluded_ = true;
  charge_ = {};
  Conclude(*status_);
}

LongCall::Progress LongCall::CheckAndAdvance() {
  RDMAD_RETURN_IF_ERROR(CheckNotExpired(caller_));
  // What the client sent before it went still counts.
  const bool cancelled = cancelled_;
  if (Progress status = Advance()) return status;
  if (paused_) return kGoesOn;
  if (cancelled) return absl::CancelledError("the call was cancelled");
  if (caller_.expires != absl::InfiniteFuture()) {
    // No longer than a minute, since the clock may be set meanwhile.
    WakeWithin(
        absl::ToChronoNanoseconds(std::min(caller_.valid_until() - absl::Now(), absl::Minutes(1))));
  }
  return kGoesOn;
}

}  // namespace rdmad::rpc
