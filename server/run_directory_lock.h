#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/os/descriptor.h"

namespace rdmad::server {

// Makes the run directory, and keeps other daemons out of it for as long as the descriptor is open.
// Without the lock, gRPC would silently take over a live daemon's sockets.
absl::StatusOr<os::Descriptor> LockRunDirectory(const std::string& path);

// For a successor, which has been given that descriptor.
void SignLock(const os::Descriptor& lock);
// What can be told without touching it. Errors name `flag`.
absl::Status CheckRunDirectory(const std::string& path, const std::string& flag = "--run-dir");
// Makes it, unless it is there and nobody else can replace its sockets.
absl::Status MakeSocketDirectory(const std::string& path, const std::string& flag);

}  // namespace rdmad::server
