// Calls of 64 bytes, with 64 in flight from one thread. Each measure gives the calls a second.
#pragma once

#include "rdmad/endpoint.h"

namespace rdmad {

// Both send each request back, for ever.
absl::Status AnswerCalls(Endpoint& endpoint);
absl::Status AnswerGrpcCalls(const std::string& address);

// To bench/answer.
absl::StatusOr<double> MeasureCalls(Endpoint& endpoint, double seconds);
absl::StatusOr<double> MeasureGrpcCalls(const std::string& address, double seconds);

}  // namespace rdmad
