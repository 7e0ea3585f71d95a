// SOCK_SEQPACKET sockets that carry descriptors, and the wake-up sockets of completion queues.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "dataplane/os/descriptor.h"

namespace rdmad::os {

// Replaces any file at `path`. The socket does not block.
absl::StatusOr<Descriptor> ListenOnPacketSocket(const std::string& path);

// The status code follows errno: NOT_FOUND, PERMISSION_DENIED, or UNAVAILABLE if nobody listens.
absl::StatusOr<Descriptor> ConnectToPacketSocket(const std::string& path);

// Never blocks.
absl::Status SendPacket(const Descriptor& socket, std::span<const std::byte> bytes,
                        std::span<const int> descriptors = {});

struct Packet {
  size_t size = 0;  // 0 at end of file.
  std::vector<Descriptor> descriptors;
};

// Blocks if the socket does.
absl::StatusOr<Packet> ReceivePacket(const Descriptor& socket, std::span<std::byte> buffer);

// Unlike a shared eventfd, neither end of a socket pair can make the other block.
absl::StatusOr<std::pair<Descriptor, Descriptor>> MakeWakeSockets();

// Never blocks. A full socket is readable already, and a closed one has nobody to wake.
void SendWakeup(int socket) noexcept;

// Reads a bounded number of wake-ups without blocking. False once the other end has closed.
bool DrainWakeups(int socket) noexcept;

}  // namespace rdmad::os
