#include "common/doctor/network.h"

#include <linux/fib_rules.h>
#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <string_view>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/os/errors.h"

namespace rdmad::doctor {
namespace {

using Attributes = std::map<int, std::string_view>;

// What `bytes` lacks is zero.
template <typename Value>
Value As(std::string_view bytes) {
  Value value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string AsName(std::string_view bytes) {
  return std::string(bytes.substr(0, bytes.find('\0')));
}

std::string_view Skip(std::string_view bytes, size_t length) {
  return bytes.substr(std::min<size_t>(NLMSG_ALIGN(length), bytes.size()));
}

Attributes ParseAttributes(std::string_view bytes) {
  Attributes attributes;
  for (rtattr header; (header = As<rtattr>(bytes)).rta_len >= sizeof header;
       bytes = Skip(bytes, header.rta_len)) {
    attributes[header.rta_type & NLA_TYPE_MASK] =
        Skip(bytes.substr(0, header.rta_len), sizeof header);
  }
  return attributes;
}

template <typename Header, typename Visit>
absl::Status Dump(uint16_t type, Visit visit) {
  constexpr char kFailure[] = "cannot ask netlink about the network";
  const os::Descriptor link(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  const struct {
    nlmsghdr message;
    Header header;
  } request{{sizeof request, type, NLM_F_REQUEST | NLM_F_DUMP}, {}};
  if (!link.valid() || send(link.get(), &request, sizeof request, 0) < 0) {
    return os::LastError(kFailure);
  }
  for (std::string buffer(64 << 10, '\0');;) {
    const ssize_t size = TEMP_FAILURE_RETRY(recv(link.get(), buffer.data(), buffer.size(), 0));
    if (size <= 0) return os::LastError(kFailure);
    std::string_view rest(buffer.data(), size);
    for (nlmsghdr message; (message = As<nlmsghdr>(rest)).nlmsg_len >= sizeof message;
         rest = Skip(rest, message.nlmsg_len)) {
      const std::string_view body = Skip(rest.substr(0, message.nlmsg_len), sizeof message);
      if (message.nlmsg_type == NLMSG_DONE) return absl::OkStatus();
      if (message.nlmsg_type == NLMSG_ERROR) return absl::ErrnoToStatus(-As<int>(body), kFailure);
      visit(As<Header>(body), ParseAttributes(Skip(body, sizeof(Header))));
    }
  }
}

// The kernel goes by the greater of the two.
int ArpSetting(const std::string& netdev, const std::string& name) {
  const auto read = [&](const std::string& scope) {
    int value = 0;
    std::ifstream("/proc/sys/net/ipv4/conf/" + scope + "/" + name) >> value;
    return value;
  };
  return std::max(read("all"), read(netdev));
}

std::string InterfaceName(std::string_view index) {
  std::array<char, IF_NAMESIZE> name{};
  if (!index.empty()) if_indextoname(As<uint32_t>(index), name.data());
  return name.data();
}

absl::Status ReadInterfaces(Network& network) {
  return Dump<ifinfomsg>(RTM_GETLINK, [&](const ifinfomsg& link, Attributes attributes) {
    const std::string name = AsName(attributes[IFLA_IFNAME]);
    const bool lower_is_ours = !attributes.contains(IFLA_LINK_NETNSID);
    network.interfaces[name] = {
        .kind = AsName(ParseAttributes(attributes[IFLA_LINKINFO])[IFLA_INFO_KIND]),
        .lower = lower_is_ours ? InterfaceName(attributes[IFLA_LINK]) : "",
        .master = InterfaceName(attributes[IFLA_MASTER]),
        .running = (link.ifi_flags & IFF_RUNNING) != 0,
        .mtu = As<uint32_t>(attributes[IFLA_MTU]),
        .link_downs = As<uint32_t>(attributes[IFLA_CARRIER_DOWN_COUNT]),
        .arp_ignore = ArpSetting(name, "arp_ignore"),
        .arp_announce = ArpSetting(name, "arp_announce"),
        .arp_filter = ArpSetting(name, "arp_filter")};
  });
}

absl::Status ReadNeighbourTables(Network& network) {
  return Dump<ndtmsg>(RTM_GETNEIGHTBL, [&](const ndtmsg& table, Attributes attributes) {
    if (!attributes.contains(NDTA_THRESH3)) return;  // One interface's parameters.
    const NeighbourTable read{.entries = As<ndt_config>(attributes[NDTA_CONFIG]).ndtc_entries,
                              .limit = As<uint32_t>(attributes[NDTA_THRESH3]),
                              .overflows = As<ndt_stats>(attributes[NDTA_STATS]).ndts_table_fulls};
    if (table.ndtm_family == AF_INET) network.ipv4_neighbours = read;
    if (table.ndtm_family == AF_INET6) network.ipv6_neighbours = read;
  });
}

absl::Status ReadSourceRules(Network& network) {
  return Dump<fib_rule_hdr>(RTM_GETRULE, [&](const fib_rule_hdr& rule, Attributes attributes) {
    if (rule.src_len == 0 || rule.action != FR_ACT_TO_TBL) return;
    const Gid source = As<Gid>(attributes[FRA_SRC]);
    network.source_rules.push_back(
        {.gid = rule.family == AF_INET ? Gid::FromIpv4(source.bytes.data()) : source,
         .prefix_length = rule.src_len});
  });
}

absl::Status ReadNetwork(Network& network) {
  RDMAD_ASSIGN_OR_RETURN(network.addresses, device::ListInterfaceAddresses());
  RDMAD_RETURN_IF_ERROR(ReadInterfaces(network));
  ReadSourceRules(network).IgnoreError();  // A kernel without policy routing has none.
  return ReadNeighbourTables(network);
}

}  // namespace

Network GatherNetwork() {
  Network network;
  network.problem = ReadNetwork(network);
  return network;
}

}  // namespace rdmad::doctor
