// The ICRC and the GRH, against bytes that other implementations produced.
#include <fstream>
#include <iterator>

#include "absl/strings/escaping.h"
#include "dataplane/device/soft/icrc.h"
#include "tests/support/fake_device.h"
#include "tests/unit/device/harness.h"

namespace rdmad::testing {
namespace {

using Bytes = std::vector<uint8_t>;
using device::soft::Flow;
using device::soft::Icrc;

Bytes FromHex(const char* hex) {
  const std::string bytes = absl::HexStringToBytes(hex);
  return {bytes.begin(), bytes.end()};
}

// The IP packets of an Ethernet capture in little-endian pcap format.
std::vector<Bytes> ReadCapture() {
  std::ifstream file(RDMAD_TEST_DATA "/rxe-ud.pcap", std::ios::binary);
  const Bytes bytes{std::istreambuf_iterator<char>(file), {}};
  std::vector<Bytes> packets;
  for (size_t record = 24; record < bytes.size();) {
    const size_t end = record + 16 + bytes[record + 8] + (bytes[record + 9] << 8);
    packets.emplace_back(bytes.begin() + record + 16 + 14, bytes.begin() + end);
    record = end;
  }
  return packets;
}

Flow VectorFlow() { return {MakeGid("192.0.2.1"), MakeGid("192.0.2.2"), 0xc000}; }

// Agrees with scapy.
TEST(Icrc, MatchesAKnownIpv4Packet) {
  const Bytes expected = FromHex("6420ffff00000012000000011111111100000011686900004b09b558");
  Bytes packet = expected;
  std::fill(packet.end() - 4, packet.end(), 0);
  Icrc(VectorFlow(), packet.size()).Seal(packet.data(), 0);
  EXPECT_EQ(packet, expected);
}

TEST(Icrc, AcceptsSoftRoceFramesAndNoSingleFlippedBit) {
  const std::vector<Bytes> captured = ReadCapture();
  ASSERT_EQ(captured.size(), 6u);
  for (const Bytes& ip : captured) {
    const size_t ip_bytes = ip[0] >> 4 == 4 ? 20 : 40;
    Bytes grh(device::kGrhBytes - ip_bytes);
    grh.insert(grh.end(), ip.begin(), ip.begin() + ip_bytes);
    const auto [source, destination] = device::ParseGrh(grh.data());
    const Flow flow{source, destination,
                    static_cast<uint16_t>(ip[ip_bytes] << 8 | ip[ip_bytes + 1])};
    Bytes packet(ip.begin() + ip_bytes + 8, ip.end());

    const Icrc icrc(flow, packet.size());
    EXPECT_TRUE(icrc.Verify(packet.data(), 0));
    EXPECT_TRUE(icrc.Verify(packet.data(), 17));
    for (size_t bit = 0; bit < 8 * packet.size(); ++bit) {
      packet[bit / 8] ^= 1 << bit % 8;
      const bool congestion_mark = bit / 8 == 4;
      EXPECT_EQ(icrc.Verify(packet.data(), 0), congestion_mark) << "bit " << bit;
      packet[bit / 8] ^= 1 << bit % 8;
    }
    const Flow translated{source, destination, static_cast<uint16_t>(flow.source_port + 1)};
    EXPECT_FALSE(Icrc(translated, packet.size()).Verify(packet.data(), 0));
  }
}

TEST(Icrc, RecoversTheIdAtEveryLength) {
  for (size_t bytes = 16; bytes <= device::soft::kMaxPacketBytes; bytes += 4) {
    const std::string text = Pattern(bytes, bytes);
    Bytes packet(text.begin(), text.end());
    const Icrc icrc(VectorFlow(), bytes);
    icrc.Seal(packet.data(), 1 + bytes % 255);
    ASSERT_TRUE(icrc.Verify(packet.data(), 0)) << bytes;
    packet[8] ^= 1;
    ASSERT_FALSE(icrc.Verify(packet.data(), 0)) << bytes;
  }
}

std::string Addresses(const Bytes& grh) {
  const auto [source, destination] = device::ParseGrh(grh.data());
  return ToIpString(source) + " > " + ToIpString(destination);
}

TEST(Grh, FindsIpv4BehindAnyJunk) {
  const Bytes header = FromHex("45000038000040004011b6b1c0000201c0000202");
  for (int junk = 0; junk < 256; ++junk) {
    Bytes grh(20, junk);
    grh.insert(grh.end(), header.begin(), header.end());
    EXPECT_EQ(Addresses(grh), "192.0.2.1 > 192.0.2.2") << junk;
  }
}

TEST(Grh, NeedsNoChecksumUnlessTheJunkLooksLikeIpv6) {
  EXPECT_EQ(Addresses(FromHex("0000000000000000000000000000000000000000"
                              "450000380000400040110000c0000201c0000202")),
            "192.0.2.1 > 192.0.2.2");
}

TEST(Grh, IsNotFooledByAnIpv6SourceThatResemblesAnIpv4Header) {
  EXPECT_EQ(Addresses(FromHex("6000000000241140"
                              "20010db8000000000000000045000038"
                              "20010db8000000000000000000000002")),
            "2001:db8::4500:38 > 2001:db8::2");
}

}  // namespace
}  // namespace rdmad::testing
