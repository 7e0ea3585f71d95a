#include "dataplane/device/verbs/neighbours.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "common/os/errors.h"

namespace rdmad::device::verbs {

absl::StatusOr<Neighbours> Neighbours::Open() {
  Neighbours neighbours;
  neighbours.socket_ =
      os::Descriptor(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
  const sockaddr_nl address{.nl_family = AF_NETLINK, .nl_groups = RTMGRP_NEIGH};
  if (bind(neighbours.socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) !=
      0) {
    return os::LastError("cannot follow the kernel's neighbours");
  }
  neighbours.AskForAll();
  neighbours.TakeMoved();
  return neighbours;
}

void Neighbours::AskForAll() const {
  const struct {
    nlmsghdr header{.nlmsg_len = NLMSG_LENGTH(sizeof(ndmsg)),
                    .nlmsg_type = RTM_GETNEIGH,
                    .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP};
    ndmsg all{};
  } request;
  send(socket_.get(), &request, sizeof request, 0);
}

std::vector<Gid> Neighbours::TakeMoved() {
  std::vector<Gid> moved;
  alignas(nlmsghdr) std::array<char, 32 << 10> buffer;
  bool missed_some = false;
  for (;;) {
    ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (size < 0 && errno != ENOBUFS) break;
    missed_some |= size < 0;
    for (auto* message = reinterpret_cast<nlmsghdr*>(buffer.data()); NLMSG_OK(message, size);
         message = NLMSG_NEXT(message, size)) {
      if (message->nlmsg_type == RTM_NEWNEIGH) Read(*message, moved);
    }
  }
  if (missed_some) AskForAll();
  return moved;
}

void Neighbours::Read(nlmsghdr& message, std::vector<Gid>& moved) {
  constexpr size_t kMaxNeighbours = 1 << 16;
  auto* entry = static_cast<ndmsg*>(NLMSG_DATA(&message));
  Gid gid;
  std::string mac;
  ssize_t size = NLMSG_PAYLOAD(&message, sizeof(ndmsg));
  for (auto* field = reinterpret_cast<rtattr*>(entry + 1); RTA_OK(field, size);
       field = RTA_NEXT(field, size)) {
    const auto* bytes = static_cast<const uint8_t*>(RTA_DATA(field));
    const size_t count = RTA_PAYLOAD(field);
    if (field->rta_type == NDA_LLADDR) mac.assign(bytes, bytes + count);
    if (field->rta_type == NDA_DST && count == 4) gid = Gid::FromIpv4(bytes);
    if (field->rta_type == NDA_DST && count == 16) std::memcpy(gid.bytes.data(), bytes, count);
  }
  if (gid.IsZero() || mac.empty()) return;
  if (macs_.size() == kMaxNeighbours) macs_.clear();
  const std::string before = std::exchange(macs_[{entry->ndm_ifindex, gid}], mac);
  if (!before.empty() && before != mac) moved.push_back(gid);
}

}  // namespace rdmad::device::verbs
