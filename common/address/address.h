#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/address/gid.h"

namespace rdmad {

// The numbers are those of rdmad.v1.Protocol.
enum class Protocol : uint8_t { kUnspecified = 0, kRoceV1 = 1, kRoceV2 = 2, kInfiniBand = 3 };

// What libfabric and ibv_ud_pingpong use, so that they can talk to us with no setting.
inline constexpr uint32_t kDefaultQkey = 0x11111111;
// Kept for traffic between daemons; clients can neither own it nor send with it.
inline constexpr uint32_t kTransportQkey = 0x52444d41;
inline constexpr uint16_t kDefaultPkey = 0xffff;
inline constexpr uint32_t kMaxQpn = 0xfffffe;  // All ones means multicast.
inline constexpr uint32_t kMaxLid = 0xbfff;    // Those above are multicast.
inline constexpr uint32_t kMaxServiceLevel = 15;
inline constexpr uint32_t kMaxAddressMtu = 0xffff;

// A port with no UD has no queue pair to publish. Its engines give a random number under this top
// byte, which no QPN has.
inline constexpr uint32_t kRcOnlyMark = 0x52000000;
constexpr bool IsRcOnly(uint32_t qpn) { return (qpn & 0xff000000) == kRcOnlyMark; }

// Everything needed to send to one queue pair. It never holds a GID index, which is local and
// moves.
struct Address {
  Gid gid;
  Protocol protocol = Protocol::kUnspecified;  // Most pasted forms do not say.
  uint16_t lid = 0;
  uint32_t qpn = 0;  // 0: the text named only a port.
  uint32_t qkey = kDefaultQkey;
  uint16_t pkey = kDefaultPkey;
  uint8_t service_level = 0;
  uint32_t mtu = 0;          // Payload bytes; 0 if unknown.
  uint64_t incarnation = 0;  // Random for each start of the owner; 0 if unknown.

  friend bool operator==(const Address&, const Address&) = default;
};

// "RoCE v1", "RoCE v2", "InfiniBand" or "unspecified".
std::string ToString(Protocol protocol);

// One word that ParseAddress reads back, apart from the incarnation.
std::string ToString(const Address& address);

// Reads our own form and those that other RDMA tools print; docs/addresses.md lists them.
absl::StatusOr<Address> ParseAddress(std::string_view text);

// The same, but a label may stand before the GID, as in "localGid ::ffff:192.0.2.10". In a list
// that would be the entry's name.
absl::StatusOr<Address> ParseLabelledAddress(std::string_view text);

// Checks that `address` names one port: by a unicast GID or, on InfiniBand, by its LID alone.
absl::Status ValidatePort(const Address& address);

// Checks that datagrams could be sent to `address`: a unicast GID, a QPN, and fields in range.
// It accepts kTransportQkey.
absl::Status ValidateDestination(const Address& address);

// INVALID_ARGUMENT, naming `field` and its range, if `value` is above `max`.
absl::Status CheckRange(std::string_view field, uint64_t value, uint64_t max);

// As CheckRange, but also accepts the numbers of IsRcOnly.
absl::Status CheckQpn(uint32_t qpn);

// Refuses the Q_Keys that a client may not use: kTransportQkey, and those with bit 31 set.
absl::Status ValidateClientQkey(uint32_t qkey);

// Random and never zero.
uint64_t NewIncarnation();

}  // namespace rdmad
