#include "dataplane/device/soft/transmitter.h"

#include <netinet/udp.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>

#include "dataplane/device/soft/icrc.h"

namespace rdmad::device::soft {
namespace {

// Newer kernels take 128.
constexpr size_t kMaxSegments = 64;

size_t PacketBytesOf(const SendRequest& request) {
  return PacketBytes(request.length, request.has_immediate);
}

// Writes all but the ICRC, and returns the end of the packet.
uint8_t* WritePacket(const SendRequest& request, uint32_t source_qpn, uint32_t psn, uint16_t pkey,
                     uint8_t* out) {
  const uint32_t opcode = request.has_immediate ? kSendOnlyWithImmediate : kSendOnly;
  const uint32_t pad = -request.length & 3;
  StoreBig32(out, (opcode << 24) | (pad << 20) | pkey);
  StoreBig32(out + kQpnWordOffset, request.qpn & kLow24Bits);
  StoreBig32(out + 8, psn & kLow24Bits);
  StoreBig32(out + kBthBytes, request.qkey);
  StoreBig32(out + kBthBytes + 4, source_qpn);
  out += kHeaderBytes;
  if (request.has_immediate) {
    StoreBig32(out, request.immediate);
    out += kImmediateBytes;
  }
  if (request.length != 0) std::memcpy(out, request.data, request.length);
  out += request.length;
  StoreBig32(out, 0);  // The pad; the ICRC overwrites the rest.
  return out + pad + kIcrcBytes;
}

template <typename Value>
void AddControl(msghdr& message, int level, int type, Value value) {
  auto* header =
      reinterpret_cast<cmsghdr*>(static_cast<char*>(message.msg_control) + message.msg_controllen);
  header->cmsg_len = CMSG_LEN(sizeof value);
  header->cmsg_level = level;
  header->cmsg_type = type;
  std::memcpy(CMSG_DATA(header), &value, sizeof value);
  message.msg_controllen += CMSG_SPACE(sizeof value);
}

ssize_t Write(const SoftAddressHandle& to, std::span<uint8_t> bytes, uint16_t segment_bytes) {
  const SendSocket& socket = *to.socket;
  const bool segmented = bytes.size() > segment_bytes;
  const bool own_marks =
      to.traffic_class != socket.traffic_class || to.hop_limit != socket.hop_limit;
  if (!segmented && !own_marks) {
    // Not through the C library; see SoftChannel::ReadDatagram().
    return syscall(SYS_sendto, socket.descriptor.get(), bytes.data(), bytes.size(), 0,
                   &to.address.any, to.address.size());
  }
  alignas(cmsghdr) std::array<char, 3 * CMSG_SPACE(sizeof(int))> control{};
  iovec data{bytes.data(), bytes.size()};
  msghdr message{.msg_name = const_cast<sockaddr*>(&to.address.any),
                 .msg_namelen = to.address.size(),
                 .msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data()};
  if (segmented) AddControl(message, SOL_UDP, UDP_SEGMENT, segment_bytes);
  if (own_marks) {
    const bool ipv4 = to.address.is_ipv4();
    const int level = ipv4 ? SOL_IP : SOL_IPV6;
    AddControl(message, level, ipv4 ? IP_TOS : IPV6_TCLASS, int{to.traffic_class});
    AddControl(message, level, ipv4 ? IP_TTL : IPV6_HOPLIMIT, int{to.hop_limit});
  }
  return sendmsg(socket.descriptor.get(), &message, 0);
}

}  // namespace

SoftAddressHandle::SoftAddressHandle(const Route& route, const LocalAddress& local,
                                     std::shared_ptr<const SendSocket> send_socket)
    : socket(std::move(send_socket)),
      flow{local.gid, route.destination, socket->port},
      address(SocketAddress::From(route.destination, kRocePort, local.interface_index)),
      traffic_class(route.traffic_class),
      hop_limit(route.hop_limit) {}

Transmitter::Result Transmitter::Send(std::span<const SendRequest> requests, uint32_t mtu,
                                      uint32_t source_qpn, uint32_t psn) noexcept {
  if (requests[0].length > mtu) return {1, EMSGSIZE};
  const size_t count = TrainLength(requests, mtu);
  const int error = SendTrain(requests.first(count), source_qpn, psn);
  // These three are how the kernel refuses to segment, but each can have other causes too.
  if (count == 1 || (error != EIO && error != EINVAL && error != EMSGSIZE)) return {count, error};

  counters_.Add(Counter::kRetryWithoutOffload);
  const int error_alone = SendTrain(requests.first(1), source_qpn, psn);
  if (error_alone == 0) DestinationOf(requests[0]).segments.store(false, std::memory_order_relaxed);
  return {1, error_alone};
}

// The kernel cuts a train into equal packets, of which the last may be shorter.
size_t Transmitter::TrainLength(std::span<const SendRequest> requests, uint32_t mtu) noexcept {
  const SendRequest& first = requests[0];
  if (requests.size() == 1 || !DestinationOf(first).segments.load(std::memory_order_relaxed)) {
    return 1;
  }
  const size_t segment_bytes = PacketBytesOf(first);
  const size_t limit = std::min({requests.size(), kMaxSegments, kMaxTrainBytes / segment_bytes});
  for (size_t count = 1; count < limit; ++count) {
    const SendRequest& next = requests[count];
    const size_t bytes = PacketBytesOf(next);
    if (next.destination != first.destination || bytes > segment_bytes || next.length > mtu) {
      return count;
    }
    if (bytes < segment_bytes) return count + 1;
  }
  return limit;
}

int Transmitter::SendTrain(std::span<const SendRequest> train, uint32_t source_qpn,
                           uint32_t psn) noexcept {
  uint8_t* end = buffer_.data();
  for (const SendRequest& request : train)
    end = WritePacket(request, source_qpn, psn++, pkey_, end);

  // A second pass, so that the CRC's wide loads do not wait for the narrow stores above. The kernel
  // numbers the segments of each call from IPv4 ID 0.
  const SoftAddressHandle& to = DestinationOf(train[0]);
  const size_t segment_bytes = PacketBytesOf(train[0]);
  const size_t last = train.size() - 1;
  const Icrc& icrc = icrcs_.For(to.flow, segment_bytes);
  for (size_t i = 0; i < last; ++i) icrc.Seal(&buffer_[i * segment_bytes], i);
  icrcs_.For(to.flow, PacketBytesOf(train[last])).Seal(&buffer_[last * segment_bytes], last);

  return Write(to, {buffer_.data(), end}, segment_bytes) < 0 ? errno : 0;
}

}  // namespace rdmad::device::soft
