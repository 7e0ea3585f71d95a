#include "dataplane/device/netlink.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace rdmad::device {

absl::StatusOr<Netlink> Netlink::Open(int group) {
  Netlink netlink;
  nl_sock* socket = netlink.socket_.get();
  nl_socket_disable_seq_check(socket);
  nl_socket_disable_auto_ack(socket);
  RDMAD_RETURN_IF_ERROR(ToStatus(nl_connect(socket, NETLINK_ROUTE)));
  if (group == RTNLGRP_NONE) return netlink;
  RDMAD_RETURN_IF_ERROR(ToStatus(nl_socket_set_buffer_size(socket, 256 << 10, 0)));
  RDMAD_RETURN_IF_ERROR(ToStatus(nl_socket_add_membership(socket, group)));
  RDMAD_RETURN_IF_ERROR(ToStatus(nl_socket_set_nonblocking(socket)));
  return netlink;
}

Netlink::Attributes Netlink::Parse(std::string_view bytes) {
  Attributes attributes;
  int left = static_cast<int>(bytes.size());
  for (const auto* each = reinterpret_cast<const nlattr*>(bytes.data()); nla_ok(each, left) != 0;
       each = nla_next(each, &left)) {
    attributes[nla_type(each)] = {static_cast<const char*>(nla_data(each)),
                                  static_cast<size_t>(nla_len(each))};
  }
  return attributes;
}

absl::Status Netlink::ToStatus(int result) {
  // A table that changed while it was read has still been read to its end.
  if (result >= 0 || result == -NLE_DUMP_INTR) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("cannot ask netlink about the network: ", nl_geterror(result)));
}

int Netlink::ReceiveEach(OnMessage on_message) {
  const auto call = [](nl_msg* message, void* callback) -> int {
    (*static_cast<OnMessage*>(callback))(nlmsg_hdr(message));
    return NL_OK;
  };
  nl_socket_modify_cb(socket_.get(), NL_CB_VALID, NL_CB_CUSTOM, call, &on_message);
  return nl_recvmsgs_default(socket_.get());
}

}  // namespace rdmad::device
