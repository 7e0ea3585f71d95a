#include "sdk/cpp/c_types.h"

#include <algorithm>

#include "sdk/core/status_codes.h"

namespace rdmad::sdk {

absl::Status FromC(int result) {
  // A copy of a status allocates nothing, and these two are the everyday ones of a batch.
  static const auto& timed_out =
      *new absl::Status(absl::DeadlineExceededError("nothing arrived before the deadline"));
  static const auto& full = *new absl::Status(absl::ResourceExhaustedError(
      "the ring has no room for these requests, and none was posted; take completions first, or "
      "open the endpoint with a greater depth"));
  if (result >= 0) return absl::OkStatus();
  if (result == RDMAD_RING_FULL) return full;
  const absl::string_view message = rdmad_last_error();
  if (message == timed_out.message()) return timed_out;
  return {static_cast<absl::StatusCode>(core::GrpcCodeOf(result)), message};
}

absl::Status NeedsSharedMemoryError(const std::string& what) {
  return absl::FailedPreconditionError(
      what +
      " needs shared memory with the daemon, which TCP cannot give; run this on the daemon's host, "
      "without --server or RDMAD_SERVER");
}

int64_t NanosecondsUntil(Deadline deadline) {
  if (deadline == kNoDeadline) return RDMAD_FOREVER;
  return deadline == kNoWait ? 0 : Nanoseconds(deadline - Deadline::clock::now());
}

int64_t Nanoseconds(Deadline::duration time) {
  if (time == Deadline::duration::max()) return RDMAD_FOREVER;
  return std::max<int64_t>(0, std::chrono::nanoseconds(time).count());
}

}  // namespace rdmad::sdk
