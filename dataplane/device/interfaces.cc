#include "dataplane/device/interfaces.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "dataplane/device/netlink.h"

namespace rdmad::device {
namespace {

Tenure TenureOf(const ifaddrmsg& address, bool has_peer) {
  const bool ipv4 = address.ifa_family == AF_INET;
  if ((address.ifa_flags & IFA_F_DEPRECATED) != 0) return Tenure::kDeprecated;
  // One bit has both meanings.
  if ((address.ifa_flags & IFA_F_SECONDARY) != 0)
    return ipv4 ? Tenure::kFloating : Tenure::kTemporary;
  if (address.ifa_prefixlen == (ipv4 ? 32 : 128) && !has_peer) return Tenure::kFloating;
  return (address.ifa_flags & IFA_F_PERMANENT) != 0 ? Tenure::kPermanent : Tenure::kLeased;
}

}  // namespace

absl::StatusOr<std::vector<InterfaceAddress>> ListInterfaceAddresses() {
  std::vector<std::pair<uint32_t, InterfaceAddress>> found;  // With their interfaces' indexes.
  const auto add = [&](const ifaddrmsg& address, Netlink::Attributes attributes) {
    if ((address.ifa_family != AF_INET && address.ifa_family != AF_INET6) ||
        (address.ifa_flags & (IFA_F_TENTATIVE | IFA_F_DADFAILED)) != 0) {
      return;
    }
    // On a point-to-point link, IFA_ADDRESS is the other end's.
    const std::string_view own =
        attributes[attributes.contains(IFA_LOCAL) ? IFA_LOCAL : IFA_ADDRESS];
    found.push_back({address.ifa_index,
                     {"", Netlink::AsGid(own), address.ifa_prefixlen,
                      TenureOf(address, own != attributes[IFA_ADDRESS])}});
  };
  constexpr int kMostDumps = 10;
  bool changed = true;
  for (int dumps = 0; changed && dumps < kMostDumps; ++dumps) {
    found.clear();
    RDMAD_RETURN_IF_ERROR(Netlink::Dump<ifaddrmsg>(RTM_GETADDR, RTM_NEWADDR, add, &changed));
  }
  std::vector<InterfaceAddress> addresses;
  uint32_t named = 0;  // The kernel lists an interface's addresses together.
  for (auto& [index, address] : found) {
    address.netdev = index == named ? addresses.back().netdev : Netlink::InterfaceName(index);
    if (!address.netdev.empty()) {
      addresses.push_back(std::move(address));
      named = index;
    } else if (errno != ENXIO) {  // That one means that it has just gone.
      return absl::ErrnoToStatus(errno, "cannot read the name of an interface");
    }
  }
  return addresses;
}

// Not from sysfs, which may be that of another network namespace.
uint32_t InterfaceSpeedMbps(const std::string& netdev) {
  const os::Descriptor handle(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ethtool_cmd settings{.cmd = ETHTOOL_GSET};
  ifreq request{};
  netdev.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = reinterpret_cast<char*>(&settings);
  if (ioctl(handle.get(), SIOCETHTOOL, &request) != 0) return 0;
  const uint32_t speed = ethtool_cmd_speed(&settings);
  return speed == static_cast<uint32_t>(SPEED_UNKNOWN) ? 0 : speed;
}

}  // namespace rdmad::device
