#include "dataplane/device/interfaces.h"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <bit>
#include <cerrno>
#include <cstring>
#include <memory>

namespace rdmad::device {

absl::StatusOr<std::vector<InterfaceAddress>> ListInterfaceAddresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return absl::ErrnoToStatus(errno, "cannot list the IP addresses");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);

  std::vector<InterfaceAddress> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr) continue;
    // An IPv4 address may carry a label, "eth0:1", in place of its interface's name.
    InterfaceAddress address{.netdev = {entry->ifa_name, std::strcspn(entry->ifa_name, ":")}};
    if (entry->ifa_addr->sa_family == AF_INET) {
      const in_addr& ip = reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr;
      const in_addr& mask = reinterpret_cast<const sockaddr_in*>(entry->ifa_netmask)->sin_addr;
      address.gid = Gid::FromIpv4(reinterpret_cast<const uint8_t*>(&ip));
      address.prefix_length = std::popcount(mask.s_addr);
    } else if (entry->ifa_addr->sa_family == AF_INET6) {
      const in6_addr& ip = reinterpret_cast<const sockaddr_in6*>(entry->ifa_addr)->sin6_addr;
      const in6_addr& mask = reinterpret_cast<const sockaddr_in6*>(entry->ifa_netmask)->sin6_addr;
      std::memcpy(address.gid.bytes.data(), &ip, sizeof ip);
      for (const uint8_t byte : mask.s6_addr) address.prefix_length += std::popcount(byte);
    } else {
      continue;
    }
    addresses.push_back(std::move(address));
  }
  return addresses;
}

}  // namespace rdmad::device
