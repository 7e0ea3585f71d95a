#include "dataplane/device/soft/wire.h"

#include <netinet/in.h>

namespace rdmad::device::soft {

size_t WriteMaskedIpHeader(const Flow& flow, size_t packet_bytes, uint8_t* header) noexcept {
  const uint32_t udp_bytes = kUdpHeaderBytes + packet_bytes;
  if (flow.source.IsIpv4()) {
    StoreBig32(header, 0x45ff0000 | (20 + udp_bytes));
    StoreBig32(header + 4, 0x4000);  // Don't fragment.
    StoreBig32(header + 8, 0xff00ffff | (IPPROTO_UDP << 16));
    std::memcpy(header + 12, &flow.source.bytes[12], 4);
    std::memcpy(header + 16, &flow.destination.bytes[12], 4);
    return 20;
  }
  StoreBig32(header, 0x6fffffff);
  StoreBig32(header + 4, (udp_bytes << 16) | (IPPROTO_UDP << 8) | 0xff);
  std::memcpy(header + 8, flow.source.bytes.data(), 16);
  std::memcpy(header + 24, flow.destination.bytes.data(), 16);
  return 40;
}

Grh MakeGrh(const Flow& flow, size_t packet_bytes, uint8_t traffic_class) noexcept {
  Grh grh;
  // Hardware leaves junk before an IPv4 header. So do we, so that code which reads it fails early.
  grh.fill(0xa5);
  WriteMaskedIpHeader(flow, packet_bytes, grh.data() + (flow.source.IsIpv4() ? 20 : 0));
  if (flow.source.IsIpv4()) {
    grh[kGrhIpv4Offset + 1] = traffic_class;
  } else {
    StoreBig32(grh.data(), 0x600fffff | traffic_class << 20);
  }
  return grh;
}

}  // namespace rdmad::device::soft
