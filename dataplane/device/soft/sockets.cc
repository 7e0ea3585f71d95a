#include "dataplane/device/soft/sockets.h"

#include <linux/filter.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/os/bound_sockets.h"
#include "dataplane/device/soft/wire.h"

namespace rdmad::device::soft {
namespace {

// The kernel cuts these down to net.core.rmem_max and wmem_max.
constexpr int kReceiveBufferBytes = 8 << 20;
constexpr int kSendBufferBytes = 1 << 20;
// ECT(0) and no DSCP, as on a route with default options.
constexpr uint8_t kUsualTrafficClass = 0x02;

template <typename Value>
absl::Status SetOption(const os::Descriptor& socket, int level, int name, const Value& value) {
  if (setsockopt(socket.get(), level, name, &value, sizeof value) == 0) return absl::OkStatus();
  const int error = errno;
  return absl::ErrnoToStatus(error,
                             absl::StrCat("cannot set UDP socket option ", level, "/", name));
}

absl::StatusOr<os::Descriptor> OpenSocket(const LocalAddress& local) {
  os::Descriptor descriptor(socket(local.gid.IsIpv4() ? AF_INET : AF_INET6,
                                   SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!descriptor.valid()) return absl::ErrnoToStatus(errno, "cannot open a UDP socket");
  return descriptor;
}

absl::Status Bind(const os::Descriptor& socket, const LocalAddress& local, uint16_t port) {
  const auto address = SocketAddress::From(local.gid, port, local.interface_index);
  if (bind(socket.get(), &address.any, address.size()) == 0) return absl::OkStatus();
  const int error = errno;
  const std::string what = absl::StrCat("cannot open ", local.device_name, ": UDP port ", port,
                                        " of ", ToIpString(local.gid));
  if (error == EADDRINUSE) {
    return absl::AlreadyExistsError(absl::StrCat(
        what, " is already in use, probably by another rdmad or by the rdma_rxe kernel module; ",
        "stop its owner (`ss -ulpn sport = :", port,
        "` names it) or give this device another local address"));
  }
  if (error == EADDRNOTAVAIL) {
    return absl::UnavailableError(
        what + " is not ready; wait until `ip address` lists it, and not as tentative");
  }
  return absl::ErrnoToStatus(error, what);
}

absl::StatusOr<std::shared_ptr<const SendSocket>> OpenSendSocket(const LocalAddress& local,
                                                                 uint16_t port,
                                                                 uint8_t traffic_class,
                                                                 uint8_t hop_limit) {
  RDMAD_ASSIGN_OR_RETURN(os::Descriptor socket, OpenSocket(local));
  if (local.gid.IsIpv4()) {
    RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO));
    RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_IP, IP_TOS, int{traffic_class}));
    RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_IP, IP_TTL, int{hop_limit}));
  } else {
    RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO));
    RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_IPV6, IPV6_TCLASS, int{traffic_class}));
    RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_IPV6, IPV6_UNICAST_HOPS, int{hop_limit}));
  }
  RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_SOCKET, SO_SNDBUF, kSendBufferBytes));
  RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_SOCKET, SO_RCVBUF, 0));  // Nobody reads it.
  RDMAD_RETURN_IF_ERROR(Bind(socket, local, port));

  SocketAddress bound{};
  socklen_t size = sizeof bound;
  if (getsockname(socket.get(), &bound.any, &size) != 0) {
    return absl::ErrnoToStatus(errno, "cannot read a UDP socket's port");
  }
  return std::make_shared<const SendSocket>(
      SendSocket{std::move(socket), bound.port(), traffic_class, hop_limit});
}

}  // namespace

SocketAddress SocketAddress::From(const Gid& gid, uint16_t port, uint32_t interface_index) {
  SocketAddress address{};
  if (gid.IsIpv4()) {
    address.ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&address.ipv4.sin_addr, &gid.bytes[12], 4);
  } else {
    address.ipv6 = {.sin6_family = AF_INET6,
                    .sin6_port = htons(port),
                    .sin6_scope_id = gid.IsLinkLocal() ? interface_index : 0};
    std::memcpy(&address.ipv6.sin6_addr, gid.bytes.data(), 16);
  }
  return address;
}

Gid SocketAddress::gid() const {
  if (is_ipv4()) return Gid::FromIpv4(reinterpret_cast<const uint8_t*>(&ipv4.sin_addr));
  Gid result;
  std::memcpy(result.bytes.data(), &ipv6.sin6_addr, 16);
  return result;
}

absl::Status SteerByQpn(const os::Descriptor& socket, uint32_t engines) {
  std::array<sock_filter, 4> code = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kQpnWordOffset),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, kLow24Bits),
      BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, engines),
      BPF_STMT(BPF_RET | BPF_A, 0),
  }};
  return SetOption(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF,
                   sock_fprog{code.size(), code.data()});
}

absl::StatusOr<std::vector<os::Descriptor>> OpenReceiveSockets(const LocalAddress& local,
                                                               size_t engines) {
  std::vector<os::Descriptor> sockets;
  size_t inherited = 0;
  for (size_t engine = 0; engine < engines; ++engine) {
    const std::string name =
        absl::StrCat("roce udp ", ToIpString(local.gid), " ",
                     local.gid.IsLinkLocal() ? local.interface_index : 0, " ", engine);
    if (os::Descriptor socket = os::TakeInheritedSocket(name); socket.valid()) {
      sockets.push_back(std::move(socket));
      ++inherited;
      continue;
    }
    RDMAD_ASSIGN_OR_RETURN(os::Descriptor socket, OpenSocket(local));
    RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_SOCKET, SO_RCVBUF, kReceiveBufferBytes));
    RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_UDP, UDP_GRO, 1));
    if (local.gid.IsIpv4()) {
      RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_IP, IP_RECVTOS, 1));
    } else {
      RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_IPV6, IPV6_RECVTCLASS, 1));
      // RoCEv2 senders leave the UDP checksum zero, which IPv6 otherwise drops.
      RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_UDP, UDP_NO_CHECK6_RX, 1));
    }
    // The first socket binds alone and shares its port only afterwards. So a second daemon's first
    // bind fails, where it would otherwise join this group and take some of its packets.
    if (engine == 1) RDMAD_RETURN_IF_ERROR(SetOption(sockets[0], SOL_SOCKET, SO_REUSEPORT, 1));
    if (engine >= 1) RDMAD_RETURN_IF_ERROR(SetOption(socket, SOL_SOCKET, SO_REUSEPORT, 1));
    RDMAD_RETURN_IF_ERROR(Bind(socket, local, kRocePort));
    os::NoteBoundSocket(name, socket);
    sockets.push_back(std::move(socket));
  }
  // A predecessor keeps its packets until Bindings::TakeOver.
  if (engines > 1 && engines > inherited)
    RDMAD_RETURN_IF_ERROR(SteerByQpn(sockets[0], inherited != 0 ? inherited : engines));
  return sockets;
}

absl::StatusOr<std::unique_ptr<SendSocketPool>> SendSocketPool::Open(const LocalAddress& local) {
  RDMAD_ASSIGN_OR_RETURN(auto spare,
                         OpenSendSocket(local, 0, kUsualTrafficClass, kDefaultHopLimit));
  return std::unique_ptr<SendSocketPool>(new SendSocketPool(local, std::move(spare)));
}

std::shared_ptr<const SendSocket> SendSocketPool::Acquire(const Route& route) {
  const uint16_t port = UdpSourcePort(route.flow_label);
  const std::lock_guard lock(mutex_);
  absl::erase_if(by_port_, [](const auto& entry) { return entry.second.expired(); });
  if (const auto found = by_port_.find(port); found != by_port_.end()) {
    if (auto socket = found->second.lock()) return socket;
  }
  if (by_port_.size() >= kMaxSockets) return spare_;
  auto socket = OpenSendSocket(local_, port, route.traffic_class, route.hop_limit);
  if (!socket.ok()) return spare_;
  by_port_[port] = *socket;
  return *std::move(socket);
}

}  // namespace rdmad::device::soft
