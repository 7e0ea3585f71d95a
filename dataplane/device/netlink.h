#pragma once

#include <linux/rtnetlink.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>

#include <functional>
#include <map>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"

namespace rdmad::device {

// A socket for the kernel's tables of interfaces, routes and neighbours. One thread at a time.
class Netlink {
 public:
  using Attributes = std::map<int, std::string_view>;

  // With a `group`, such as RTNLGRP_NEIGH, it also hears of changes, and Receive never waits.
  static absl::StatusOr<Netlink> Open(int group = RTNLGRP_NONE);

  // Reads an attribute. What `bytes` lacks is zero.
  template <typename Value>
  static Value As(std::string_view bytes) {
    Value value{};
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  static Attributes Parse(std::string_view bytes);

  // These two give a negative error number of libnl's if they fail.
  template <typename Header>
  int RequestAll(int type) {
    Header all{};
    return nl_send_simple(socket_.get(), type, NLM_F_DUMP, &all, sizeof all);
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
