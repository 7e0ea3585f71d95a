// The bytes that a client and its engine send each other on a completion queue's socket.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace rdmad::os {

// Never blocks. A full socket is readable already, and a closed one has nobody to wake.
inline void SendWakeup(int socket) noexcept { send(socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

// Reads a bounded number of wake-ups without blocking. False once the other end has closed.
inline bool DrainWakeups(int socket) noexcept {
  std::array<char, 256> discarded;
  const ssize_t size = recv(socket, discarded.data(), discarded.size(), MSG_DONTWAIT);
  return size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR));
}

}  // namespace rdmad::os
