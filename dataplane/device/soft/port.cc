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

GidEntry ToEntry(uint32_t index, const InterfaceAddress& address) {
  return {index, address.gid, Protocol::kRoceV2, address.netdev, address.prefix_length};
}

absl::StatusOr<InterfaceAddress> FindByIp(const Addresses& addresses, const Gid& gid) {
  const bool ipv4 = gid.IsIpv4();
  const uint32_t low_word = LoadBig32(&gid.bytes[12]);
  if (gid.IsZero() || gid.IsMulticast() || (ipv4 && (low_word == 0 || low_word == 0x7fffffff))) {
    return absl::InvalidArgumentError(
        absl::StrCat("a soft device cannot use ", ToIpString(gid),
                     ", which is not one host's address; give the address that peers will send "
                     "to, or an interface name"));
  }
  for (const InterfaceAddress& address : addresses) {
    if (Holds(address, gid)) return InterfaceAddress{address.netdev, gid, address.prefix_length};
  }
  return absl::NotFoundError(absl::StrCat(
      ToIpString(gid),
      " is not an address of this host; give the soft device one that `ip address` lists"));
}

absl::StatusOr<InterfaceAddress> FindByInterface(const Addresses& addresses,
                                                 const std::string& netdev) {
  if (netdev.size() >= IFNAMSIZ || if_nametoindex(netdev.c_str()) == 0) {
    std::set<std::string> names;
    for (const InterfaceAddress& address : addresses) names.insert(address.netdev);
    return absl::NotFoundError(
        absl::StrCat(Quote(netdev),
                     " is neither an IP address nor a network interface of this host; give the "
                     "soft device a local address or one of: ",
                     absl::StrJoin(names, ", ")));
  }
  GidTable table{.port_name = "soft:" + netdev};
  for (const InterfaceAddress& address : addresses) {
    if (address.netdev == netdev) table.entries.push_back(ToEntry(table.entries.size(), address));
  }
  if (table.entries.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "interface ", Quote(netdev), " has no IP address; add one with `ip address add`"));
  }
  RDMAD_ASSIGN_OR_RETURN(const GidEntry entry, ChooseGid(table, {}).chosen);
  return InterfaceAddress{netdev, entry.gid, entry.prefix_length.value_or(0)};
}

}  // namespace

absl::StatusOr<LocalAddress> FindLocalAddress(const std::string& where) {
  RDMAD_ASSIGN_OR_RETURN(const Addresses addresses, ListInterfaceAddresses());
  const bool bracketed = where.starts_with('[') && where.ends_with(']');
  const std::optional<Gid> ip = ParseIp(bracketed ? where.substr(1, where.size() - 2) : where);
  RDMAD_ASSIGN_OR_RETURN(const InterfaceAddress address,
                         ip ? FindByIp(addresses, *ip) : FindByInterface(addresses, where));
  return LocalAddress{address, "soft:" + (ip ? ToIpString(*ip) : where),
                      if_nametoindex(address.netdev.c_str())};
}

absl::StatusOr<PortState> ReadPort(const LocalAddress& local) {
  const os::Descriptor handle(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq flags{};
  local.netdev.copy(flags.ifr_name, IFNAMSIZ - 1);
  ifreq link = flags;
  if (!handle.valid() || ioctl(handle.get(), SIOCGIFFLAGS, &flags) != 0 ||
      ioctl(handle.get(), SIOCGIFMTU, &link) != 0) {
    const int error = errno;
    const std::string what =
        absl::StrCat("cannot read interface ", local.netdev, " of ", local.device_name);
    if (error != ENODEV) return absl::ErrnoToStatus(error, what);
    return absl::NotFoundError(what + ": it has been removed; restore it");
  }

  PortState state{.gids = {.port_name = local.device_name}};
  RDMAD_ASSIGN_OR_RETURN(const Addresses addresses, ListInterfaceAddresses());
  const bool has_address = std::ranges::any_of(addresses, [&](const InterfaceAddress& address) {
    return address.netdev == local.netdev && Holds(address, local.gid);
  });
  if (has_address) state.gids.entries.push_back(ToEntry(0, local));
  const int room = link.ifr_mtu - kHeaderAllowance;
  state.mtu = std::bit_floor<uint32_t>(std::clamp<int>(room, kMinMtu, kMaxMtu));
  state.active = has_address && room >= kMinMtu && (flags.ifr_flags & IFF_RUNNING) != 0;
  return state;
}

}  // namespace rdmad::device::soft
