// Unix sockets: listeners, packets that carry descriptors, and the wake-up sockets of completion
// queues.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/os/descriptor.h"
#include "common/os/wakeups.h"

namespace rdmad::os {

// Replaces any file at `path`, unless a predecessor has left its socket there. The socket does not
// block.
absl::StatusOr<Descriptor> ListenOnUnixSocket(const std::string& path, int type);

// It does not block. Invalid, with errno set, on failure.
Descriptor ConnectToUnixSocket(const std::string& path, int type);
// Whether a process other than our predecessor listens there.
bool IsAnothersListener(const std::string& path, int type);

// Never blocks.
absl::Status SendPacket(const Descriptor& socket, std::span<const std::byte> bytes,
                        std::span<const int> descriptors = {});

// Unlike a shared eventfd, neither end of a socket pair can make the other block.
absl::StatusOr<std::pair<Descriptor, Descriptor>> MakeWakeSockets();

}  // namespace rdmad::os
