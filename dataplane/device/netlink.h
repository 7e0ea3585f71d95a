#pragma once

#include <linux/rtnetlink.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>

#include <functional>
#include <map>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/address/gid.h"

namespace rdmad::device {

// A socket for the kernel's tables of interfaces, routes and neighbours. One thread at a time.
class Netlink {
 public:
  using Attributes = std::map<int, std::string_view>;

  // With `groups`, such as RTNLGRP_NEIGH, it also hears of changes, and Receive never waits.
  static absl::StatusOr<Netlink> Open(std::initializer_list<int> groups = {});

  int descriptor() const { return nl_socket_get_fd(socket_.get()); }
  // Throws away the changes that it has heard of.
  void Drain();

  // Reads an attribute. What `bytes` lacks is zero.
  template <typename Value>
  static Value As(std::string_view bytes) {
    Value value{};
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  static Attributes Parse(std::string_view bytes);
  // An IP address in an attribute, and the other way round. The second points into `gid`.
  static Gid AsGid(std::string_view bytes);
  static std::string_view BytesOf(const Gid& gid);
  // Empty if there is no such interface.
  static std::string InterfaceName(uint32_t index);

  // Reads a whole table, as Receive does. If that changed meanwhile, entries may be missing.
  template <typename Header, typename Visit>
  static absl::Status Dump(int request, int answer, Visit visit, bool* changed = nullptr) {
    absl::StatusOr<Netlink> netlink = Open();
    if (!netlink.ok()) return netlink.status();
    const int sent = netlink->RequestAll<Header>(request);
    const int result = sent < 0 ? sent : netlink->Receive<Header>(answer, visit);
    if (changed != nullptr) *changed = result == -NLE_DUMP_INTR;
    return ToStatus(result);
  }

  // These three give a negative error number of libnl's if they fail.
  template <typename Header>
  int RequestAll(int type) {
    Header all{};
    return nl_send_simple(socket_.get(), type, NLM_F_DUMP, &all, sizeof all);
  }
  template <typename Header>
  int Request(int type, int flags, Header header, const Attributes& attributes) {
    const std::unique_ptr<nl_msg, decltype(&nlmsg_free)> message(nlmsg_alloc_simple(type, flags),
                                                                 nlmsg_free);
    nlmsg_append(message.get(), &header, sizeof header, NLMSG_ALIGNTO);
    for (const auto& [key, bytes] : attributes)
      nla_put(message.get(), key, static_cast<int>(bytes.size()), bytes.data());
    return nl_send_auto(socket_.get(), message.get());
  }
  // Calls `visit` with the header and the attributes of each message of that type.
  template <typename Header, typename Visit>
  int Receive(int type, Visit visit) {
    return ReceiveEach([&](const nlmsghdr* message) {
      if (message->nlmsg_type != type || nlmsg_valid_hdr(message, sizeof(Header)) == 0) return;
      visit(*static_cast<const Header*>(nlmsg_data(message)),
            Parse({reinterpret_cast<const char*>(nlmsg_attrdata(message, sizeof(Header))),
                   static_cast<size_t>(nlmsg_attrlen(message, sizeof(Header)))}));
    });
  }

  static absl::Status ToStatus(int result);

 private:
  using OnMessage = std::function<void(const nlmsghdr*)>;

  int ReceiveEach(OnMessage on_message);

  std::shared_ptr<nl_sock> socket_{nl_socket_alloc(), nl_socket_free};
};

}  // namespace rdmad::device
