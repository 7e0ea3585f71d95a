#include "common/doctor/network.h"

#include <linux/fib_rules.h>
#include <linux/neighbour.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <fstream>
#include <string_view>

#include "common/base/status.h"
#include "dataplane/device/kernel_routes.h"

namespace rdmad::doctor {
namespace {

using device::Netlink;
using Attributes = Netlink::Attributes;

std::string AsName(std::string_view bytes) {
  return std::string(bytes.substr(0, bytes.find('\0')));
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
  return index.empty() ? "" : Netlink::InterfaceName(Netlink::As<uint32_t>(index));
}

absl::Status ReadInterfaces(Network& network) {
  return Netlink::Dump<ifinfomsg>(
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
  return Netlink::Dump<ndtmsg>(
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
  return Netlink::Dump<fib_rule_hdr>(
      RTM_GETRULE, RTM_NEWRULE, [&](const fib_rule_hdr& rule, Attributes attributes) {
        if (rule.src_len == 0 || rule.action != FR_ACT_TO_TBL) return;
        network.source_rules.push_back(
            {.gid = Netlink::AsGid(attributes[FRA_SRC]), .prefix_length = rule.src_len});
      });
}

// A rule does nothing once its table is empty, as it is after its interface has been down.
absl::Status FindWrongExits(Network& network) {
  RDMAD_ASSIGN_OR_RETURN(const auto routes, device::KernelRoutes::Open());
  for (const device::InterfaceAddress& address : network.addresses) {
    const int host_bits = (address.gid.IsIpv4() ? 32 : 128) - address.prefix_length;
    // Any neighbour will do, but an address of our own has a local route.
    for (int flip = 1; flip < 1 << std::min(host_bits, 4); ++flip) {
      Gid neighbour = address.gid;
      neighbour.bytes.back() ^= flip;
      const std::optional<RouteTable::Answer> route =
          routes->Find(neighbour, address.gid, address.netdev);
      if (!route || route->netdev.empty() || route->netdev == "lo") continue;
      if (route->netdev != address.netdev)
        network.wrong_exits[ToIpString(address.gid)] = route->netdev;
      if (route->netdev != address.netdev || flip >= 3)
        break;  // One of those may be a broadcast address.
    }
  }
  return absl::OkStatus();
}

absl::Status ReadNetwork(Network& network) {
  RDMAD_ASSIGN_OR_RETURN(network.addresses, device::ListInterfaceAddresses());
  RDMAD_RETURN_IF_ERROR(ReadInterfaces(network));
  ReadSourceRules(network).IgnoreError();  // A kernel without policy routing has none.
  if (!network.source_rules.empty()) RDMAD_RETURN_IF_ERROR(FindWrongExits(network));
  return ReadNeighbourTables(network);
}

}  // namespace

Network GatherNetwork() {
  Network network;
  network.problem = ReadNetwork(network);
  return network;
}

}  // namespace rdmad::doctor
