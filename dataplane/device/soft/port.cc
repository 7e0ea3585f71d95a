#include "dataplane/device/soft/port.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <optional>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/os/descriptor.h"
#include "dataplane/device/interfaces.h"
#include "dataplane/device/soft/wire.h"

namespace rdmad::device::soft {
namespace {

using Addresses = std::vector<InterfaceAddress>;

// Soft-RoCE sets aside as much, so both ends of a link arrive at the same MTU.
constexpr int kHeaderAllowance = 80;
constexpr int kMinMtu = 256;

std::optional<Gid> ParseIp(const std::string& text) {
  Gid gid;
  if (inet_pton(AF_INET, text.c_str(), gid.bytes.data()) == 1) {
    return Gid::FromIpv4(gid.bytes.data());
  }
  if (inet_pton(AF_INET6, text.c_str(), gid.bytes.data()) == 1) return gid;
  return std::nullopt;
}

// An interface that holds one address of 127/8 answers for them all.
bool Holds(const InterfaceAddress& address, const Gid& gid) {
  return address.gid == gid ||
         (gid.IsIpv4() && gid.IsLoopback() && address.gid.IsIpv4() && address.gid.IsLoopback());
}

absl::StatusOr<Location> FindByIp(const Addresses& addresses, const Gid& gid) {
  const bool ipv4 = gid.IsIpv4();
  const uint32_t low_word = LoadBig32(&gid.bytes[12]);
  if (gid.IsZero() || gid.IsMulticast() || (ipv4 && (low_word == 0 || low_word == 0x7fffffff))) {
    return absl::InvalidArgumentError(
        absl::StrCat("a soft device cannot use ", ToIpString(gid),
                     ", which is not one host's address; give the address that peers will send "
                     "to, or an interface name"));
  }
  for (const InterfaceAddress& address : addresses) {
    if (Holds(address, gid)) return Location{"soft:" + ToIpString(gid), address.netdev, gid};
  }
  return absl::NotFoundError(absl::StrCat(
      ToIpString(gid),
      " is not an address of this host; give the soft device one that `ip address` lists"));
}

absl::StatusOr<Location> FindByInterface(const Addresses& addresses, const std::string& netdev) {
  if (netdev.size() >= IFNAMSIZ || if_nametoindex(netdev.c_str()) == 0) {
    std::set<std::string> names;
    for (const InterfaceAddress& address : addresses) names.insert(address.netdev);
    return absl::NotFoundError(
        absl::StrCat(Quote(netdev),
                     " is neither an IP address nor a network interface of this host; give the "
                     "soft device a local address or one of: ",
                     absl::StrJoin(names, ", ")));
  }
  return Location{"soft:" + netdev, netdev};
}

GidTable TableOf(const Location& location, const Addresses& addresses) {
  GidTable table{.port_name = location.device_name};
  std::vector<GidEntry>& entries = table.entries;
  for (const InterfaceAddress& address : addresses) {
    if (location.only ? !entries.empty() || !Holds(address, *location.only)
                      : address.netdev != location.netdev)
      continue;
    entries.push_back({static_cast<uint32_t>(entries.size()), location.only.value_or(address.gid),
                       Protocol::kRoceV2, address.netdev, address.prefix_length, address.tenure});
  }
  if (entries.empty()) return table;
  std::swap(entries.front(), entries[BestGid(table, {})->index]);
  entries.erase(std::remove_if(entries.begin() + 1, entries.end(),
                               [](const GidEntry& entry) { return entry.gid.IsLinkLocal(); }),
                entries.end());
  entries.resize(std::min(entries.size(), 1 + kMaxOtherGids));
  for (uint32_t index = 0; index < entries.size(); ++index) entries[index].index = index;
  return table;
}

}  // namespace

absl::StatusOr<Location> FindLocation(const std::string& where) {
  RDMAD_ASSIGN_OR_RETURN(const Addresses addresses, ListInterfaceAddresses());
  const bool bracketed = where.starts_with('[') && where.ends_with(']');
  const std::optional<Gid> ip = ParseIp(bracketed ? where.substr(1, where.size() - 2) : where);
  return ip ? FindByIp(addresses, *ip) : FindByInterface(addresses, where);
}

absl::StatusOr<PortState> ReadPort(const Location& location) {
  RDMAD_ASSIGN_OR_RETURN(const Addresses addresses, ListInterfaceAddresses());
  PortState state{.gids = TableOf(location, addresses)};
  const bool has_address = !state.gids.entries.empty();
  const std::string& netdev = has_address ? state.gids.entries.front().netdev : location.netdev;

  const os::Descriptor handle(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq flags{};
  netdev.copy(flags.ifr_name, IFNAMSIZ - 1);
  ifreq link = flags;
  ifreq hardware = flags;
  if (!handle.valid() || ioctl(handle.get(), SIOCGIFFLAGS, &flags) != 0 ||
      ioctl(handle.get(), SIOCGIFMTU, &link) != 0 ||
      ioctl(handle.get(), SIOCGIFHWADDR, &hardware) != 0) {
    const int error = errno;
    const std::string what =
        absl::StrCat("cannot read interface ", netdev, " of ", location.device_name);
    if (error != ENODEV) return absl::ErrnoToStatus(error, what);
    return absl::NotFoundError(what + ": it has been removed; restore it");
  }

  state.speed_mbps = InterfaceSpeedMbps(netdev);
  state.mac.assign(hardware.ifr_hwaddr.sa_data, sizeof hardware.ifr_hwaddr.sa_data);
  const int room = link.ifr_mtu - kHeaderAllowance;
  state.mtu = std::bit_floor<uint32_t>(std::clamp<int>(room, kMinMtu, kMaxMtu));
  state.active = room >= kMinMtu && (flags.ifr_flags & IFF_RUNNING) != 0;
  return state;
}

}  // namespace rdmad::device::soft
