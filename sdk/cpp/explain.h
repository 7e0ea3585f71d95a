// The words for what can go wrong with a request.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "rdmad/raw_endpoint.h"

namespace rdmad::sdk {

// As RawEndpoint::Explain, but silent about delivery.
absl::Status ExplainCause(const RawEndpoint& raw, const rings::Completion& completion);

absl::Status MessageTooLongError(uint64_t size);
absl::Status PeerClosedError(const std::string& who);
absl::Status PeerTimedOutError(const std::string& who, uint32_t milliseconds);
absl::Status PeerRestartedError(const std::string& who);

// Every failed message goes through one of these.
absl::Status NotDelivered(const absl::Status& cause);
absl::Status MaybeDelivered(const absl::Status& cause);

// For destructors, which have no caller to tell.
void WarnOfFailedSends(const absl::Status& first);

}  // namespace rdmad::sdk
