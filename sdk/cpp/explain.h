// The words for what can go wrong with a request.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "rdmad/raw_endpoint.h"

namespace rdmad::sdk {

// As RawEndpoint::Explain, but silent about delivery.
absl::Status ExplainCause(const RawEndpoint& raw, const rings::Completion& completion);

absl::Status NeedsSharedMemoryError(const std::string& what);
// What a call of the C library has just returned on this thread.
absl::Status FromC(int result);

absl::Status ClosedError();
absl::Status MessageTooLongError(uint64_t size);
absl::Status SendsUnfinishedError(size_t outstanding);
absl::Status NothingToConfirmError();
absl::Status PeerClosedError(const std::string& who);
absl::Status PeerTimedOutError(const std::string& who, uint32_t milliseconds);
absl::Status PeerRestartedError(const std::string& who);

// Every failed message goes through one of these.
absl::Status NotDelivered(const absl::Status& cause);
absl::Status MaybeDelivered(const absl::Status& cause);

// The sends that have failed since the caller was last told.
class SendFailures {
 public:
  void Add(uint64_t number, absl::Status failure, bool maybe_delivered);
  // The one that was posted first, and how many there are.
  absl::Status Summary() const;

 private:
  absl::Status first_;
  uint64_t first_number_ = 0;
  uint64_t count_ = 0;
  uint64_t maybe_delivered_ = 0;
};

// For destructors, which have no caller to tell.
void WarnOfFailedSends(const absl::Status& first);

}  // namespace rdmad::sdk
