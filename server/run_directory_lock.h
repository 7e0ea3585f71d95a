#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/os/descriptor.h"

namespace rdmad::server {

// Makes the run directory, and keeps other daemons out of it for as long as the descriptor is open.
// Without the lock, gRPC would silently take over a live daemon's sockets.
absl::StatusOr<os::Descriptor> LockRunDirectory(const std::string& path);

// What can be told without touching it.
absl::Status CheckRunDirectory(const std::string& path);

}  // namespace rdmad::server
