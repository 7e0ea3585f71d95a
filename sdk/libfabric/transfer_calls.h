#pragma once

#include <rdma/fi_endpoint.h>

namespace rdmad::libfabric {

// Gives an Endpoint its tables for messages and tags, and those that refuse RMA, atomics and
// collectives.
void SetTransferCalls(fid_ep& endpoint);

}  // namespace rdmad::libfabric
