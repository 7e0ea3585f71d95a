#include "rdmad/pending.h"

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "sdk/core/status_codes.h"
#include "sdk/cpp/c_types.h"

namespace rdmad {
namespace {

constexpr char kReasonKey[] = "rdmad_status";

bool IsStillPending(int result) { return result == RDMAD_TIMED_OUT || result == RDMAD_INTERRUPTED; }

}  // namespace

absl::Status sdk::FromCWithReason(int result) {
  absl::Status status = FromC(result);
  if (result < 0 && core::StatusOfGrpcCode(status.raw_code()) != result)
    status.SetPayload(kReasonKey, absl::Cord(std::to_string(result)));
  return status;
}

rdmad_status ReasonOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kReasonKey);
  int reason = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &reason)
             ? static_cast<rdmad_status>(reason)
             : core::StatusOfGrpcCode(status.raw_code());
}

absl::StatusOr<std::string> PendingCall::Wait(Deadline deadline) {
  if (!ticket_) return absl::FailedPreconditionError("that call has ended; take its answer once");
  rdmad_message answer;
  const int result = rdmad_call_await(ticket_.get(), ticket_.get_deleter().number, &answer,
                                      sdk::NanosecondsUntil(deadline));
  rdmad_endpoint* endpoint = IsStillPending(result) ? ticket_.get() : ticket_.release();
  if (result != RDMAD_OK) return sdk::FromC(result);
  return sdk::CopyAndRelease(endpoint, answer);
}

absl::Status Transfer::Wait(Deadline deadline) {
  if (outcome_) return *outcome_;
  const int result = rdmad_transfer_await(ticket_.get(), ticket_.get_deleter().number,
                                          sdk::NanosecondsUntil(deadline));
  if (IsStillPending(result)) return sdk::FromC(result);
  return outcome_.emplace(sdk::FromCWithReason(result));
}

void Transfer::Cancel() const {
  rdmad_transfer_cancel(ticket_.get(), ticket_.get_deleter().number);
}

absl::Status Grant::Revoke(Deadline deadline) const {
  return sdk::FromCWithReason(rdmad_revoke(endpoint_, &token_, sdk::NanosecondsUntil(deadline)));
}

}  // namespace rdmad
