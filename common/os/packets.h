// Packets on a Unix socket, with descriptors. The client core uses these too, so they need no
// library.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cassert>
#include <cstring>
#include <span>
#include <vector>

#include "common/os/descriptor.h"

namespace rdmad::os {

inline constexpr size_t kMaxPacketDescriptors = 4;

template <size_t Descriptors>
struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(Descriptors * sizeof(int))> bytes{};
};

// Never blocks. False, with errno set, if it was not sent.
template <size_t Descriptors = kMaxPacketDescriptors>
bool TrySendPacket(int socket, std::span<const std::byte> bytes, std::span<const int> descriptors) {
  assert(descriptors.size() <= Descriptors);
  iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
  ControlBuffer<Descriptors> control;
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  if (!descriptors.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

// Gives what recvmsg does.
template <size_t Descriptors = kMaxPacketDescriptors>
ssize_t ReceivePacket(int socket, std::span<iovec> parts, std::vector<Descriptor>& descriptors) {
  ControlBuffer<Descriptors> control;
  msghdr message{.msg_iov = parts.data(),
                 .msg_iovlen = parts.size(),
                 .msg_control = control.bytes.data(),
                 .msg_controllen = control.bytes.size()};
  const ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  const cmsghdr* header = size >= 0 ? CMSG_FIRSTHDR(&message) : nullptr;
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) return size;
  std::vector<int> received((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
  std::memcpy(received.data(), CMSG_DATA(header), received.size() * sizeof(int));
  descriptors = std::vector<Descriptor>(received.begin(), received.end());
  return size;
}

}  // namespace rdmad::os
