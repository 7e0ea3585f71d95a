#include "dataplane/device/kernel_routes.h"

#include <linux/neighbour.h>
#include <net/if.h>

#include "common/base/status.h"

namespace rdmad::device {
namespace {

uint8_t FamilyOf(const Gid& gid) { return gid.IsIpv4() ? AF_INET : AF_INET6; }

}  // namespace

absl::StatusOr<std::shared_ptr<const RouteTable>> KernelRoutes::Open() {
  RDMAD_ASSIGN_OR_RETURN(Netlink netlink, Netlink::Open());
  return std::make_shared<const KernelRoutes>(std::move(netlink));
}

uint32_t KernelRoutes::VrfOf(const std::string& netdev) const {
  if (const os::Clock::time_point now = os::Clock::now(); now >= vrfs_expire_) {
    vrfs_.clear();
    vrfs_expire_ = now + std::chrono::seconds(1);
  }
  const auto [entry, is_new] = vrfs_.try_emplace(netdev);
  uint32_t& vrf = entry->second;
  if (!is_new || netlink_.Request(RTM_GETLINK, 0, ifinfomsg{},
                                  {{IFLA_IFNAME, {netdev.c_str(), netdev.size() + 1}}}) < 0)
    return vrf;
  netlink_.Receive<ifinfomsg>(RTM_NEWLINK, [&](const ifinfomsg&, Netlink::Attributes link) {
    if (Netlink::Parse(link[IFLA_LINKINFO])[IFLA_INFO_SLAVE_KIND].starts_with("vrf"))
      vrf = Netlink::As<uint32_t>(link[IFLA_MASTER]);
  });
  return vrf;
}

std::optional<RouteTable::Answer> KernelRoutes::Find(const Gid& peer, const Gid& source,
                                                     const std::string& netdev) const {
  const uint8_t bits = peer.IsIpv4() ? 32 : 128;
  rtmsg request{.rtm_family = FamilyOf(peer), .rtm_dst_len = bits};
  Netlink::Attributes asked{{RTA_DST, Netlink::BytesOf(peer)}};
  if (!source.IsZero()) {
    request.rtm_src_len = bits;
    asked[RTA_SRC] = Netlink::BytesOf(source);
  }
  const std::lock_guard lock(mutex_);
  const uint32_t vrf = VrfOf(netdev);
  if (vrf != 0) asked[RTA_OIF] = {reinterpret_cast<const char*>(&vrf), sizeof vrf};
  if (netlink_.Request(RTM_GETROUTE, 0, request, asked) < 0) return std::nullopt;
  Answer answer;  // It stays empty if the kernel answers with an error.
  uint32_t interface = 0;
  netlink_.Receive<rtmsg>(RTM_NEWROUTE, [&](const rtmsg&, Netlink::Attributes route) {
    interface = Netlink::As<uint32_t>(route[RTA_OIF]);
    answer.source = source.IsZero() ? Netlink::AsGid(route[RTA_PREFSRC]) : source;
    answer.next_hop = route.contains(RTA_GATEWAY) ? Netlink::AsGid(route[RTA_GATEWAY]) : peer;
  });
  if (interface == 0) return answer;
  answer.netdev = Netlink::InterfaceName(interface);
  return answer.netdev.empty() ? std::nullopt : std::optional(answer);
}

// A probe disturbs no other user of the entry. If it gets no answer, the kernel asks by broadcast.
void KernelRoutes::ProbeNextHop(const Gid& peer, const Gid& source,
                                const std::string& netdev) const {
  const std::optional<Answer> route = Find(peer, source, netdev);
  absl::StatusOr<Netlink> netlink = Netlink::Open();
  if (!route || route->netdev.empty() || !netlink.ok()) return;
  ndmsg entry{.ndm_family = FamilyOf(route->next_hop),
              .ndm_ifindex = static_cast<int>(if_nametoindex(route->netdev.c_str()))};
  const Netlink::Attributes key{{NDA_DST, Netlink::BytesOf(route->next_hop)}};
  if (netlink->Request(RTM_GETNEIGH, 0, entry, key) < 0) return;
  netlink->Receive<ndmsg>(RTM_NEWNEIGH,
                          [&](const ndmsg& found, const Netlink::Attributes&) { entry = found; });
  // An entry that an operator or a routing daemon has set is theirs.
  if ((entry.ndm_state & (NUD_REACHABLE | NUD_STALE | NUD_DELAY)) == 0 ||
      (entry.ndm_flags & NTF_EXT_LEARNED) != 0)
    return;
  entry.ndm_state = NUD_PROBE;
  netlink->Request(RTM_NEWNEIGH, NLM_F_REPLACE, entry, key);
}

}  // namespace rdmad::device
