#pragma once

#include "rdmad/client.h"

namespace rdmad {

// The 99th percentile of the `light` client's round trips, in microseconds, while `heavy` keeps its
// rings full of messages of `flood_bytes`. 0 is no flood.
absl::StatusOr<double> MeasureBesideFlood(const Client& light, const Client& heavy,
                                          uint32_t flood_bytes);

}  // namespace rdmad
