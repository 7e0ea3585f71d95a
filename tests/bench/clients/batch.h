#pragma once

#include "rdmad/client.h"

namespace rdmad {

// What `rdmactl bench rate` does against the local node, through the SDK's batch interface: one
// thread holds both endpoints, numbers each 64-byte message, and checks the number when it arrives.
absl::StatusOr<double> MeasureBatchRate(const Client& client, double seconds);

}  // namespace rdmad
