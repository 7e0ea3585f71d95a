#include "common/doctor/network.h"

#include <linux/fib_rules.h>
#include <linux/neighbour.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <fstream>
#include <string_view>

#include "common/base/status.h"
#include "dataplane/device/netlink.h"

namespace rdmad::doctor {
namespace {

using device::Netlink;
using Attributes = Netlink::Attributes;

std::string AsName(std::string_view bytes) {
  return std::string(bytes.substr(0, bytes.find('\0')));
}

template <typename Header, typename Visit>
absl::Status Dump(int request, int answer, Visit visit) {
  RDMAD_ASSIGN_OR_RETURN(Netlink netlink, Netlink::Open());
  RDMAD_RETURN_IF_ERROR(Netlink::ToStatus(netlink.RequestAll<Header>(request)));
  return Netlink::ToStatus(netlink.Receive<Header>(answer, visit));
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
  if (!index.empty()) if_indextoname(Netlink::As<uint32_t>(index), name.data());
  return name.data();
}

absl::Status ReadInterfaces(Network& network) {
  return Dump<ifinfomsg>(
      RTM_GETLINK, RTM_NEWLINK, [&](const ifinfomsg& link, Attributes attributes) {
        const std::string name = AsName(attributes[IFLA_IFNAME]);
        const bool lower_is_ours = !attributes.contains(IFLA_LINK_NETNSID);
        network.interfaces[name] = {
            .kind = AsName(Netlink::Parse(attributes[IFLA_LINKINFO])[IFLA_INFO_KIND]),
            .lower = lower_is_ours ? InterfaceName(attributes[IFLA_LINK]) : "",
            .master = InterfaceName(attributes[IFLA_MASTER]),
            .running = (link.ifi_flags & IFF_RUNNING) != 0,
            .mtu = Netlink::As<uint32_t>(attributes[IFLA_MTU]),
            .link_downs = Netlink::As<uint32_t>(attributes[IFLA_CARRIER_DOWN_COUNT]),
            .arp_ignore = ArpSetting(name, "arp_ignore"),
            .arp_announce = ArpSetting(name, "arp_announce"),
            .arp_filter = ArpSetting(name, "arp_filter")};
      });
}

absl::Status ReadNeighbourTables(Network& network) {
  return Dump<ndtmsg>(
      RTM_GETNEIGHTBL, RTM_NEWNEIGHTBL, [&](const ndtmsg& table, Attributes attributes) {
        if (!attributes.contains(NDTA_THRESH3)) return;  // One interface's parameters.
        const NeighbourTable read{
            .entries = Netlink::As<ndt_config>(attributes[NDTA_CONFIG]).ndtc_entries,
            .limit = Netlink::As<uint32_t>(attributes[NDTA_THRESH3]),
            .overflows = Netlink::As<ndt_stats>(attributes[NDTA_STATS]).ndts_table_fulls};
        if (table.ndtm_family == AF_INET) network.ipv4_neighbours = read;
        if (table.ndtm_family == AF_INET6) network.ipv6_neighbours = read;
      });
}

absl::Status ReadSourceRules(Network& network) {
  return Dump<fib_rule_hdr>(
      RTM_GETRULE, RTM_NEWRULE, [&](const fib_rule_hdr& rule, Attributes attributes) {
        if (rule.src_len == 0 || rule.action != FR_ACT_TO_TBL) return;
        const Gid source = Netlink::As<Gid>(attributes[FRA_SRC]);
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
