// The sending end of a stream; see support/stream_protocol.h.
#pragma once

#include <string>

#include "cli/support/input.h"
#include "cli/support/progress.h"
#include "rdmad/endpoint.h"

namespace rdmad::cli {

// Sends `head`, which is not empty, and then the rest of `input`. It returns the number of bytes
// once the receiver has written them all. The endpoint must confirm its receives.
absl::StatusOr<uint64_t> SendStream(Endpoint& endpoint, const Peer& receiver,
                                    const std::string& invitation, std::string head, Input& input,
                                    Progress& progress);

}  // namespace rdmad::cli
