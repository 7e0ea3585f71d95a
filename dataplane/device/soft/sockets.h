// The UDP sockets of a soft device.
#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/os/descriptor.h"
#include "dataplane/device/soft/port.h"

namespace rdmad::device::soft {

union SocketAddress {
  static SocketAddress From(const Gid& gid, uint16_t port, uint32_t interface_index);

  bool is_ipv4() const { return any.sa_family == AF_INET; }
  socklen_t size() const { return is_ipv4() ? sizeof ipv4 : sizeof ipv6; }
  uint16_t port() const { return ntohs(is_ipv4() ? ipv4.sin_port : ipv6.sin6_port); }
  Gid gid() const;

  sockaddr_in6 ipv6;
  sockaddr_in ipv4;
  sockaddr any;
};

// One socket on the RoCEv2 port for each engine. The kernel gives a packet to the socket whose
// index is its destination QPN modulo `engines`; a merged burst goes where its first packet would.
absl::StatusOr<std::vector<os::Descriptor>> OpenReceiveSockets(const LocalAddress& local,
                                                               size_t engines);

// For any socket of such a group.
absl::Status SteerByQpn(const os::Descriptor& socket, uint32_t engines);

// Unconnected and never fragmenting: only then is the IPv4 ID, which the ICRC covers, predictable.
struct SendSocket {
  os::Descriptor descriptor;
  uint16_t port = 0;
  // What packets get without a control message.
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;
};

// A UDP source port takes a socket of its own, so their number is bounded. Thread-safe.
class SendSocketPool {
 public:
  static constexpr size_t kMaxSockets = 128;

  static absl::StatusOr<std::unique_ptr<SendSocketPool>> Open(const LocalAddress& local);

  // The socket for the route's source port, or the spare if that port is taken or the pool is
  // full. A socket closes with its last user.
  std::shared_ptr<const SendSocket> Acquire(const Route& route);

 private:
  SendSocketPool(LocalAddress local, std::shared_ptr<const SendSocket> spare)
      : local_(std::move(local)), spare_(std::move(spare)) {}

  const LocalAddress local_;
  const std::shared_ptr<const SendSocket> spare_;
  std::mutex mutex_;
  absl::flat_hash_map<uint16_t, std::weak_ptr<const SendSocket>> by_port_;
};

}  // namespace rdmad::device::soft
