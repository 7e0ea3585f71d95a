#include "dataplane/device/netlink.h"

#include <net/if.h>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace rdmad::device {

absl::StatusOr<Netlink> Netlink::Open(std::initializer_list<int> groups) {
  Netlink netlink;
  nl_sock* socket = netlink.socket_.get();
  nl_socket_disable_seq_check(socket);
  nl_socket_disable_auto_ack(socket);
  RDMAD_RETURN_IF_ERROR(ToStatus(nl_connect(socket, NETLINK_ROUTE)));
  if (groups.size() == 0) return netlink;
  RDMAD_RETURN_IF_ERROR(ToStatus(nl_socket_set_buffer_size(socket, 256 << 10, 0)));
  for (const int group : groups)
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

void Netlink::Drain() {
  while (recv(descriptor(), nullptr, 0, 0) >= 0 || errno == ENOBUFS) {
  }
}

Gid Netlink::AsGid(std::string_view bytes) {
  const Gid gid = As<Gid>(bytes);
  return bytes.size() == 4 ? Gid::FromIpv4(gid.bytes.data()) : gid;
}

std::string_view Netlink::BytesOf(const Gid& gid) {
  const std::string_view all(reinterpret_cast<const char*>(gid.bytes.data()), gid.bytes.size());
  return gid.IsIpv4() ? all.substr(12) : all;
}

std::string Netlink::InterfaceName(uint32_t index) {
  std::array<char, IF_NAMESIZE> name{};
  if_indextoname(index, name.data());
  return name.data();
}

absl::Status Netlink::ToStatus(int result) {
  // A table that changed while it was read has still been read to its end.
  if (result >= 0 || result == -NLE_DUMP_INTR) return absl::OkStatus();
  // Nothing else makes the kernel refuse to list its tables.
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot ask netlink about the network (", nl_geterror(result),
                   "); check the limits on descriptors and memory"));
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
