// gRPC's threads do not survive fork(), and its descriptors would be shared with the parent. So it
// is started only by the first call that needs it.
#pragma once

#include "absl/status/status.h"

namespace rdmad::sdk {

// Starts gRPC, once. It fails as CheckNotForked does.
absl::Status StartGrpc();

// Whether this is the child of a process that had started it. Such a child must not touch gRPC,
// even to destroy something.
bool Forked() noexcept;
absl::Status CheckNotForked();

}  // namespace rdmad::sdk
