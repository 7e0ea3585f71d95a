#include "common/address/address.h"

#include <limits>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace rdmad {

std::string ToString(Protocol protocol) {
  switch (protocol) {
    case Protocol::kRoceV1:
      return "RoCE v1";
    case Protocol::kRoceV2:
      return "RoCE v2";
    case Protocol::kInfiniBand:
      return "InfiniBand";
    case Protocol::kUnspecified:
      break;
  }
  return "unspecified";
}

std::string ToString(const Address& address) {
  std::string text = ToIpString(address.gid);
  if (address.qpn != 0) absl::StrAppend(&text, ",qpn=0x", absl::Hex(address.qpn));
  if (address.lid != 0) absl::StrAppend(&text, ",lid=", address.lid);
  if (address.qkey != kDefaultQkey) absl::StrAppend(&text, ",qkey=0x", absl::Hex(address.qkey));
  if (address.pkey != kDefaultPkey) absl::StrAppend(&text, ",pkey=0x", absl::Hex(address.pkey));
  if (address.service_level != 0) absl::StrAppend(&text, ",sl=", address.service_level);
  if (address.mtu != 0) absl::StrAppend(&text, ",mtu=", address.mtu);
  if (address.protocol == Protocol::kRoceV1) text += ",protocol=v1";
  if (address.protocol == Protocol::kRoceV2) text += ",protocol=v2";
  if (address.protocol == Protocol::kInfiniBand) text += ",protocol=ib";
  return text;
}

absl::Status CheckRange(std::string_view field, uint64_t value, uint64_t max) {
  if (value <= max) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(std::string(field), " ", value,
                                                 " is out of range; give 0 to ", max, " (0x",
                                                 absl::Hex(max), ")"));
}

absl::Status CheckQpn(uint32_t qpn) {
  return IsRcOnly(qpn) ? absl::OkStatus() : CheckRange("qpn", qpn, kMaxQpn);
}

absl::Status ValidatePort(const Address& address) {
  const bool roce = address.protocol == Protocol::kRoceV1 || address.protocol == Protocol::kRoceV2;
  if (address.gid.IsZero() && (address.lid == 0 || roce)) {
    return absl::InvalidArgumentError(
        "the GID is all zeros, which marks an empty slot of a GID table; take an entry that is in "
        "use from `rdmactl devices` or `show_gids` (ibv_ud_pingpong prints one only with -g)");
  }
  if (address.gid.IsEmptySlot() && !address.gid.IsZero()) {
    return absl::InvalidArgumentError(
        "the GID is a prefix with no GUID, which marks an empty slot of a GID table; take an entry "
        "that is in use from `rdmactl devices` or `ibv_devinfo -v`");
  }
  constexpr uint8_t kAnyIpv4[4] = {};
  if (address.gid.IsMulticast() || address.gid == Gid::FromIpv4(kAnyIpv4)) {
    return absl::InvalidArgumentError(absl::StrCat(
        ToIpString(address.gid),
        " is a multicast, broadcast or wildcard address; give the unicast address of one port"));
  }
  return CheckRange("lid", address.lid, kMaxLid);
}

absl::Status ValidateDestination(const Address& address) {
  RDMAD_RETURN_IF_ERROR(ValidatePort(address));
  if (address.qpn == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("the address ", ToString(address), " has no QPN; add the number of the queue ",
                     "pair, as in ", ToString(address), ",qpn=0x1a3"));
  }
  if ((address.pkey & 0x7fff) == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("pkey 0x", absl::Hex(address.pkey),
                     " names no partition; leave it out for the default one, 0xffff"));
  }
  RDMAD_RETURN_IF_ERROR(CheckQpn(address.qpn));
  RDMAD_RETURN_IF_ERROR(CheckRange("sl", address.service_level, kMaxServiceLevel));
  return CheckRange("mtu", address.mtu, kMaxAddressMtu);
}

absl::Status ValidateClientQkey(uint32_t qkey) {
  if (qkey == kTransportQkey) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Q_Key 0x", absl::Hex(qkey),
        " is reserved for traffic between daemons; use another, such as the default 0x11111111"));
  }
  if ((qkey & 0x80000000) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("Q_Key 0x", absl::Hex(qkey),
                     " has bit 31 set, which makes it a privileged key; use one below 0x80000000"));
  }
  return absl::OkStatus();
}

uint64_t NewIncarnation() {
  thread_local absl::BitGen random;
  return absl::Uniform<uint64_t>(absl::IntervalClosed, random, 1,
                                 std::numeric_limits<uint64_t>::max());
}

}  // namespace rdmad
