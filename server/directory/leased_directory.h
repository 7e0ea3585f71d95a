#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "server/directory/backend.h"
#include "server/directory/directory.h"
#include "server/directory/loopback.h"

namespace rdmad::directory {

// The Directory of the daemon `node`, over any back end, which must outlive it and need not be
// reachable yet. Destroying it revokes the lease; its subscriptions must be gone by then.
absl::StatusOr<std::unique_ptr<Directory>> OpenDirectory(Backend& backend, const std::string& node,
                                                         std::chrono::milliseconds lease,
                                                         uint64_t host = ThisHost());

}  // namespace rdmad::directory
