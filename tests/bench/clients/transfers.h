#pragma once

#include "rdmad/endpoint.h"

namespace rdmad {

// Grants so many blocks, and answers the calls "token" and "count", for ever.
absl::Status ServeBlocks(Endpoint& endpoint, size_t blocks, size_t block_bytes);
// The bytes a second to or from bench/blocks, with two transfers of all its blocks in flight.
absl::StatusOr<double> MeasureTransfers(Endpoint& endpoint, bool write, size_t block_bytes,
                                        double seconds);

}  // namespace rdmad
