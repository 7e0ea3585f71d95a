#include "dataplane/device/soft/icrc.h"

#include <isa-l/crc.h>

#include <array>

namespace rdmad::device::soft {
namespace {

// A CRC is linear: a change to one byte changes the register by an amount that depends only on the
// change and on the distance. Each byte of distance multiplies it by x^8, modulo the polynomial.
// Bit 31 is the coefficient of x^0.
constexpr uint32_t kPolynomial = 0xedb88320;
constexpr uint32_t kOne = 0x80000000;

constexpr uint32_t TimesX(uint32_t value) { return (value >> 1) ^ (-(value & 1) & kPolynomial); }

constexpr uint32_t Advance(uint32_t change, size_t bytes) {
  for (size_t bit = 0; bit < 8 * bytes; ++bit) change = TimesX(change);
  return change;
}

constexpr uint32_t Rewind(uint32_t change, size_t bytes) {
  for (size_t bit = 0; bit < 8 * bytes; ++bit) {
    change = (change & kOne) != 0 ? ((change ^ kPolynomial) << 1) | 1 : change << 1;
  }
  return change;
}

uint32_t Multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1, b = TimesX(b)) product ^= -(a >> 31) & b;
  return product;
}

// From the start of the IPv4 ID to the end of the UDP header.
constexpr size_t kIdToPacketBytes = 16 + kUdpHeaderBytes;

// What the low byte of the ID adds to the CRC of the headers.
constexpr auto kIdChange = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t id = 0; id < table.size(); ++id) table[id] = Advance(id, kIdToPacketBytes - 1);
  return table;
}();

// What to add to the CRC of the headers so that the BTH's congestion byte counts as all ones.
constexpr auto kCongestionMask = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    table[byte] = Rewind(byte ^ 0xff, kQpnWordOffset);
  }
  return table;
}();

// By words covered: the factor that carries a change in the ICRC back to the ID field.
const auto kRewindToId = []() noexcept {
  std::array<uint32_t, kMaxPacketBytes / 4> table{Rewind(kOne, kIdToPacketBytes)};
  for (size_t words = 1; words < table.size(); ++words) table[words] = Rewind(table[words - 1], 4);
  return table;
}();

}  // namespace

Icrc::Icrc(const Flow& flow, size_t packet_bytes) noexcept
    : ipv4_(flow.source.IsIpv4()), covered_bytes_(packet_bytes - kIcrcBytes) {
  // Eight bytes of ones stand for InfiniBand's local route header.
  std::array<uint8_t, 8 + 40 + kUdpHeaderBytes> headers;
  std::memset(headers.data(), 0xff, 8);
  const size_t udp = 8 + WriteMaskedIpHeader(flow, packet_bytes, &headers[8]);
  StoreBig32(&headers[udp], (uint32_t{flow.source_port} << 16) | kRocePort);
  StoreBig32(&headers[udp + 4], ((kUdpHeaderBytes + packet_bytes) << 16) | 0xffff);
  header_crc_ = crc32_gzip_refl(0, headers.data(), udp + kUdpHeaderBytes);
}

uint32_t Icrc::Compute(const uint8_t* packet, uint8_t id) const noexcept {
  const uint32_t seed =
      header_crc_ ^ kIdChange[ipv4_ ? id : 0] ^ kCongestionMask[packet[kQpnWordOffset]];
  return crc32_gzip_refl(seed, packet, covered_bytes_);
}

void Icrc::Seal(uint8_t* packet, uint8_t id) const noexcept {
  const uint32_t icrc = htole32(Compute(packet, id));
  std::memcpy(packet + covered_bytes_, &icrc, sizeof icrc);
}

bool Icrc::Verify(const uint8_t* packet, uint8_t likely_id) const noexcept {
  uint32_t icrc;
  std::memcpy(&icrc, packet + covered_bytes_, sizeof icrc);
  const uint32_t change = le32toh(icrc) ^ Compute(packet, likely_id);
  if (change == 0) return true;
  return ipv4_ && Multiply(change, kRewindToId[covered_bytes_ / 4]) <= 0xffff;
}

}  // namespace rdmad::device::soft
