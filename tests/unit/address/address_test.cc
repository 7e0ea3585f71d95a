#include "common/address/address.h"

#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "tests/unit/address/helpers.h"

namespace rdmad {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

TEST(ParseAddress, ReadsEveryPastedFormHoweverItWasCopied) {
  const std::pair<std::string, uint32_t> forms[] = {
      {"192.0.2.10", 0},
      {"[::ffff:192.0.2.10]", 0},
      {"0000:0000:0000:0000:0000:ffff:c000:020a", 0},
      {"GID[  3]:\t\t::ffff:192.0.2.10, RoCE v2", 0},
      {"GID: 00:00:00:00:00:00:00:00:00:00:255:255:192:00:02:10", 0},
      {"00:00:00:00:00:00:00:00:00:00:ff:ff:c0:00:02:0a", 0},
      {"mlx5_0\t1\t3\t0000:0000:0000:0000:0000:ffff:c000:020a\t192.0.2.10  \tv2\teth0", 0},
      {"local address:  LID 0x0000, QPN 0x0001a3, PSN 0x5c21f0: GID ::ffff:192.0.2.10", 0x1a3},
      {"remote address: LID 0x0000, QPN 0x0001a3, PSN 0x5c21f0, GID ::ffff:192.0.2.10", 0x1a3},
      {"local address: LID 0000 QPN 0x01a3 PSN 0x5c21f0 RKey 0x1234 VAddr 0x007f5c2a000000\r\n"
       " GID: 00:00:00:00:00:00:00:00:00:00:255:255:192:00:02:10",
       0x1a3},
      {"0000:0001a3:5c21f0:00000000000000000000ffffc000020a", 0x1a3},
      {"fi_addr_ib_ud://::ffff:192.0.2.10:1a3/0/ffff/0", 0x1a3},
      {"192.0.2.10,qpn=0x1a3", 0x1a3},
      {"192.0.2.10 qpn=419 lid=0", 0x1a3},
      {"192.0.2.10 qpn 419 lid 0 protocol v2", 0x1a3},
  };
  for (const auto& [form, qpn] : forms) {
    for (const std::string& text :
         {form, absl::AsciiStrToUpper(form), absl::AsciiStrToLower(form), "\ufeff" + form + "\r\n",
          " \t\"" + form + "\" ", "\u201c" + form + "\u201d\u00a0",
          absl::StrReplaceAll(form, {{"\t", "    "}}), absl::StrReplaceAll(form, {{" ", "\t"}})}) {
      const absl::StatusOr<Address> address = ParseAddress(text);
      ASSERT_TRUE(address.ok()) << text << ": " << address.status();
      EXPECT_EQ(ToString(address->gid), "::ffff:192.0.2.10") << text;
      EXPECT_EQ(address->qpn, qpn) << text;
      EXPECT_EQ(address->qkey, 0x11111111U) << text;
    }
  }
}

TEST(ParseAddress, KeepsTheProtocolWhereTheFormStatesIt) {
  EXPECT_EQ(ParseAddress("GID[0]: fe80::1, RoCE v1")->protocol, Protocol::kRoceV1);
  EXPECT_EQ(ParseAddress("192.0.2.10, RoCE\tv2")->protocol, Protocol::kRoceV2);
  EXPECT_EQ(ParseAddress("mlx5_0 1 1 fe80::1 v2 eth0")->protocol, Protocol::kRoceV2);
  EXPECT_EQ(ParseAddress("mlx5_0 1 0 fe80::1 v1")->protocol, Protocol::kUnspecified);
}

TEST(ParseAddress, ReadsLibfabricNumbersAsHexAndSwapsThePkey) {
  const Address expected{
      .gid = GidOf("fe80::1:2"), .lid = 0x11, .qpn = 0x10, .pkey = 0x8001, .service_level = 10};
  EXPECT_EQ(ParseAddress("fi_addr_ib_ud://fe80::1:2:10/11/180/a").value(), expected);
}

TEST(ParseAddress, TakesALidWithNoGidAsInfiniBandToolsPrintIt) {
  const Address expected{.lid = 5, .qpn = 0x48};
  EXPECT_EQ(ParseAddress("local address: LID 0x0005, QPN 0x000048, PSN 0x1: GID ::").value(),
            expected);
  EXPECT_EQ(ParseAddress("remote address: LID 0x05 QPN 0x0048 PSN 0x1").value(), expected);
  EXPECT_TRUE(ValidateDestination(expected).ok());
}

TEST(ParseAddress, ReadsSixteenFieldsThatAgreeInBothBases) {
  EXPECT_EQ(ParseAddress("00:00:00:00:00:00:00:00:00:00:00:00:00:00:00:01")->gid, GidOf("::1"));
}

TEST(ParseAddress, NamesTheCauseOfEachRefusal) {
  const std::pair<std::string, std::string> cases[] = {
      {"0200:5eef:1000:0001", "GUID"},
      {"0x02005eef10000001", "GUID"},
      {"0000:0000:0000:0000:0000:0000:0000:0000", "empty slot"},
      {"local address: LID 0x0000, QPN 0x000011, PSN 0x1: GID ::", "empty slot"},
      {"20:01:00:00:00:00:00:00:00:00:00:00:00:00:00:10", "ambiguous"},
      {"00:00:00:00:00:00:00:00:00:00:255:ff:192:00:02:10", "all decimal"},
      {"", "no GID"},
      {"local address: LID 0000 QPN 0x01a3 PSN 0x5c21f0", "both of the lines"},
      {"192.0.2.256", "not a GID"},
      {std::string("192.0.2.1\0x", 11), "not a GID"},
      {"192.0.2.10:4791", "no port"},
      {"fe80::1%eth0", "zone"},
      {"192.0.2.10,qpn=0x1000000", "out of range"},
      {"192.0.2.10,qpn=-1", "not a number"},
      {"192.0.2.10,qpn=1a3", "after 0x"},
      {"192.0.2.10,qpn=", "not a number"},
      {"192.0.2.10,sl=16", "out of range"},
      {"192.0.2.10,qpn=1,qpn=2", "twice"},
      {"192.0.2.10,qp=1", "not a field"},
      {"192.0.2.10 192.0.2.11", "one address"},
      {"192.0.2.10,protocol=v3", "v1, v2 or ib"},
      {"fi_addr_ib_ud://::1:1a3/0", "libfabric"},
      {std::string(2000, '1'), "too long"},
  };
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(ErrorOf(ParseAddress(text)), HasSubstr(cause)) << text;
  }
  EXPECT_THAT(ErrorOf(ParseAddress("\x1b[2J")), AllOf(HasSubstr("x1b"), Not(HasSubstr("\x1b"))));
}

TEST(ParseAddress, ReadsBackWhatToStringPrints) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    Address address;
    for (uint8_t& byte : address.gid.bytes) byte = random() % 3 == 0 ? 0 : random();
    if (i % 2 == 0) address.gid = Gid::FromIpv4(address.gid.bytes.data());
    address.protocol = static_cast<Protocol>(random() % 4);
    address.lid = random() % (kMaxLid + 1);
    address.qpn = random() % (kMaxQpn + 1);
    address.qkey = random();
    address.pkey = random() | 1;
    address.service_level = random() % 16;
    address.mtu = 256 << random() % 5;
    ASSERT_EQ(ParseAddress(ToString(address)).value(), address) << ToString(address);
  }
}

TEST(ValidateDestination, NeedsOneQueuePairOfOnePort) {
  const auto check = [](const char* text) {
    return ValidateDestination(ParseAddress(text).value());
  };
  EXPECT_TRUE(check("192.0.2.10,qpn=2,qkey=0x52444d41").ok());
  EXPECT_THAT(ErrorOf(check("192.0.2.10")), HasSubstr("no QPN"));
  EXPECT_THAT(ErrorOf(check("192.0.2.10,qpn=2,pkey=0x8000")), HasSubstr("no partition"));
  for (const char* text :
       {"224.0.0.1,qpn=2", "255.255.255.255,qpn=2", "0.0.0.0,qpn=2", "ff02::1,qpn=2"}) {
    EXPECT_THAT(ErrorOf(check(text)), HasSubstr("unicast")) << text;
  }
}

TEST(ValidateClientQkey, RefusesTheTransportsAndPrivilegedKeys) {
  EXPECT_TRUE(ValidateClientQkey(0x7fffffff).ok());
  EXPECT_THAT(ErrorOf(ValidateClientQkey(kTransportQkey)), HasSubstr("reserved"));
  EXPECT_THAT(ErrorOf(ValidateClientQkey(0x80000000)), HasSubstr("bit 31"));
}

}  // namespace
}  // namespace rdmad
