#include "common/address/route.h"

#include <array>

#include "tests/unit/address/helpers.h"

namespace rdmad {
namespace {

using testing::HasSubstr;

absl::StatusOr<Route> OnRoce(const char* destination, const RouteOptions& options = {}) {
  return PlanRoute(
      Ethernet({V2(1, "fe80::1"), V1(2, "192.0.2.1"), V2(3, "192.0.2.1"), V2(4, "::")}),
      ParseAddress(destination).value(), options);
}

absl::StatusOr<Route> OnInfiniBand(const char* destination, const RouteOptions& options = {}) {
  const GidTable table{"mlx5_1:1",
                       LinkLayer::kInfiniBand,
                       {{0, GidOf("fe80::1"), Protocol::kInfiniBand},
                        {1, GidOf("fe80::11"), Protocol::kInfiniBand}}};
  return PlanRoute(table, ParseAddress(destination).value(), options);
}

TEST(PlanRoute, HasSafeDefaultsOnRoce) {
  const Route expected{.destination = GidOf("192.0.2.10"),
                       .source = GidOf("192.0.2.1"),
                       .source_index = 3,
                       .netdev = "eth0",
                       .protocol = Protocol::kRoceV2,
                       .global = true,
                       .traffic_class = 2,
                       .hop_limit = 64,
                       .service_level = 3};
  EXPECT_EQ(OnRoce("192.0.2.10,lid=9,sl=3").value(), expected);
  EXPECT_EQ(ToString(expected), "192.0.2.10 from 192.0.2.1 on eth0");
}

TEST(PlanRoute, ReplacesTheEcnBitsOnV2Only) {
  for (uint32_t ecn = 0; ecn < 4; ++ecn) {
    EXPECT_EQ(OnRoce("192.0.2.10", {.traffic_class = 104 + ecn})->traffic_class, 106);
    EXPECT_EQ(OnRoce("192.0.2.10,protocol=v1", {.traffic_class = 104 + ecn})->traffic_class,
              104 + ecn);
  }
}

TEST(PlanRoute, PassesOptionsOn) {
  const Route route = OnRoce("192.0.2.10,sl=3", {.flow_label = 0xfffff,
                                                 .hop_limit = 1,
                                                 .service_level = 0,
                                                 .static_rate = 16,
                                                 .gid_index = 2})
                          .value();
  EXPECT_EQ(WithFlowLabel(route).flow_label, 0xfffffU);
  EXPECT_EQ(route.hop_limit, 1);
  EXPECT_EQ(route.service_level, 0);
  EXPECT_EQ(route.static_rate, 16);
  EXPECT_EQ(route.protocol, Protocol::kRoceV1);
}

TEST(PlanRoute, RefusesWhatRoceCannotCarry) {
  const std::pair<RouteOptions, std::string> cases[] = {
      {{.flow_label = 0x100000}, "flow label"}, {{.traffic_class = 256}, "traffic class"},
      {{.hop_limit = 256}, "hop limit"},        {{.service_level = 8}, "0 to 7"},
      {{.path_bits = 1}, "only to InfiniBand"}, {{.static_rate = 100}, "ibv_rate"},
      {{.gid_index = 0}, "no such entry"},      {{.gid_index = 1}, "the peer is IPv4"},
      {{.gid_index = 4}, "empty slot"},         {{.global = false}, "GRH"},
  };
  for (const auto& [options, cause] : cases) {
    EXPECT_THAT(ErrorOf(OnRoce("192.0.2.10", options)), HasSubstr(cause));
  }
  EXPECT_THAT(ErrorOf(OnRoce("192.0.2.10,sl=8")), HasSubstr("0 to 7"));
  EXPECT_THAT(ErrorOf(OnRoce("lid=5")), HasSubstr("LID alone"));
  EXPECT_THAT(ErrorOf(OnRoce("fe80::2,protocol=ib")), HasSubstr("no InfiniBand GID"));
  EXPECT_THAT(ErrorOf(OnRoce("224.0.0.1")), HasSubstr("unicast"));
}

TEST(PlanRoute, UsesLidsOnInfiniBandAndAGrhOnlyWhereNeeded) {
  const Route route = OnInfiniBand("fe80::2,lid=5,sl=15", {.path_bits = 127}).value();
  EXPECT_FALSE(route.global);
  EXPECT_EQ(route.destination_lid, 5);
  EXPECT_EQ(route.service_level, 15);
  EXPECT_EQ(route.path_bits, 127);
  EXPECT_EQ(route.traffic_class, 0);
  EXPECT_FALSE(OnInfiniBand("lid=5")->global);
  EXPECT_TRUE(OnInfiniBand("fec0::2,lid=5")->global);
  EXPECT_TRUE(OnInfiniBand("fe80::2,lid=5", {.flow_label = 1})->global);
  EXPECT_EQ(OnInfiniBand("fe80::2,lid=5", {.gid_index = 1})->source, GidOf("fe80::11"));

  EXPECT_THAT(ErrorOf(OnInfiniBand("fe80::2")), HasSubstr("lid=N"));
  EXPECT_THAT(ErrorOf(OnInfiniBand("192.0.2.1,lid=5")), HasSubstr("Ethernet port"));
  EXPECT_THAT(ErrorOf(OnInfiniBand("fe80::2,lid=5", {.path_bits = 128})), HasSubstr("path bits"));
  EXPECT_THAT(ErrorOf(OnInfiniBand("fec0::2,lid=5", {.global = false})), HasSubstr("GRH"));
  EXPECT_THAT(ErrorOf(OnInfiniBand("lid=5", {.global = true})), HasSubstr("peer's GID"));
}

TEST(WithFlowLabel, DrawsFromAllTwentyBits) {
  // 1,000 are expected in each bin, with a deviation of 31: the bounds are never met by chance.
  std::array<int, 64> bins{};
  for (int i = 0; i < 64'000; ++i) {
    const uint32_t label = WithFlowLabel({}).flow_label;
    ASSERT_NE(label, 0U);
    ++bins.at(label >> 14);
  }
  EXPECT_THAT(bins, testing::Each(testing::AllOf(testing::Gt(700), testing::Lt(1300))));
}

TEST(UdpSourcePort, FollowsTheKernelsFormula) {
  EXPECT_EQ(UdpSourcePort(0x1), 0xc001);
  EXPECT_EQ(UdpSourcePort(0x12345), 0xe341);
  EXPECT_EQ(UdpSourcePort(0xfffff), 0xffc0);
}

}  // namespace
}  // namespace rdmad
