#include "common/address/pairing.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <deque>

namespace rdmad {
namespace {

using PortList = std::vector<std::pair<std::string, std::string>>;  // Addresses in /24s, and rails.

// "LOCAL>REMOTE", or the error.
std::string PairOnce(const PortList& ours, const PortList& theirs, const std::string& down) {
  std::deque<GidTable> tables;
  std::vector<LocalPort> local;
  for (const auto& [ip, rail] : ours) {
    tables.push_back({.entries = {{0, *ParseGid(ip), Protocol::kRoceV2, "eth", 24}}});
    local.push_back({&tables.back(), "", rail, ip != down});
  }
  std::vector<PortAddress> remote;
  for (const auto& [ip, rail] : theirs) remote.push_back({{.gid = *ParseGid(ip)}, rail});
  const absl::StatusOr<Pairing> pairing = PairPorts(local, remote);
  if (!pairing.ok()) return std::string(pairing.status().message());
  return ours[pairing->local].first + ">" + theirs[pairing->remote].first;
}

// Checks also that no order of the two lists gives another answer.
std::string PairInEveryOrder(PortList ours, PortList theirs, const std::string& down = "") {
  std::sort(ours.begin(), ours.end());
  std::sort(theirs.begin(), theirs.end());
  std::string first = PairOnce(ours, theirs, down);
  do {
    do {
      EXPECT_EQ(PairOnce(ours, theirs, down), first);
    } while (std::next_permutation(theirs.begin(), theirs.end()));
  } while (std::next_permutation(ours.begin(), ours.end()));
  return first;
}

TEST(PairPorts, TakesTheSharedSubnet) {
  EXPECT_EQ(PairInEveryOrder({{"10.1.0.1", ""}, {"10.2.0.1", ""}, {"fd01::1", ""}},
                             {{"10.0.0.2", ""}, {"10.2.0.2", ""}, {"10.3.0.2", ""}}),
            "10.2.0.1>10.2.0.2");
}

TEST(PairPorts, TakesTheSharedRailOnARoutedFabric) {
  EXPECT_EQ(PairInEveryOrder({{"10.1.0.1", "a"}, {"10.2.0.1", "b"}},
                             {{"10.9.0.2", "b"}, {"10.1.0.2", "c"}, {"10.2.0.2", ""}}),
            "10.2.0.1>10.9.0.2");
}

TEST(PairPorts, BothEndsChooseTheSamePairAmongEquals) {
  const PortList one{{"10.1.0.1", ""}, {"10.2.0.1", ""}};
  const PortList two{{"10.1.0.2", ""}, {"10.2.0.2", ""}};
  EXPECT_EQ(PairInEveryOrder(one, two), "10.1.0.1>10.1.0.2");
  EXPECT_EQ(PairInEveryOrder(two, one), "10.1.0.2>10.1.0.1");
  EXPECT_EQ(PairInEveryOrder(one, two, "10.1.0.1"), "10.2.0.1>10.2.0.2");
}

TEST(PairPorts, NamesTheRailsIfNoneIsShared) {
  EXPECT_THAT(PairInEveryOrder({{"10.1.0.1", "a"}, {"10.2.0.1", "b"}}, {{"10.1.0.2", "c"}}),
              ::testing::HasSubstr("the peer is on rail c and this end on rail a, b"));
}

TEST(ValidatePorts, RefusesPortsThatAreNotOneMembers) {
  const Address first{.gid = *ParseGid("10.1.0.1"), .qpn = 5, .incarnation = 7};
  Address stale = first;
  stale.incarnation = 8;
  EXPECT_TRUE(ValidatePorts(first, std::vector<PortAddress>(kMaxPorts, {first, "a"})).ok());
  EXPECT_FALSE(ValidatePorts(first, std::vector<PortAddress>(kMaxPorts + 1, {first})).ok());
  EXPECT_FALSE(ValidatePorts(first, std::vector<PortAddress>{{stale}}).ok());
  EXPECT_FALSE(ValidatePorts(first, std::vector<PortAddress>{{first}, {stale}}).ok());
  EXPECT_FALSE(ValidatePorts(first, std::vector<PortAddress>{{first, "a\nb"}}).ok());
}

// Sends 10.1/16 out of eth1, and all else out of eth0.
class TwoExits final : public RouteTable {
  std::optional<Answer> Find(const Gid& peer, const Gid& source,
                             const std::string& /*netdev*/) const override {
    return Answer{peer.bytes[13] == 1 ? "eth1" : "eth0", source};
  }
};

TEST(RankPairsTest, AFastRoutedPairBeatsASlowSubnetWhichIsTheFirstFallback) {
  const auto table = [](const char* ip, const char* netdev) {
    return GidTable{.entries = {{0, *ParseGid(ip), Protocol::kRoceV2, netdev, 24}},
                    .routes = std::make_shared<TwoExits>()};
  };
  const GidTable slow = table("192.0.2.1", "eth0"), fast = table("10.1.1.1", "eth1");
  const std::vector<LocalPort> local{{.gids = &slow, .speed_mbps = 25'000},
                                     {.gids = &fast, .speed_mbps = 400'000}};
  const std::vector<PortAddress> remote{{{.gid = *ParseGid("192.0.2.2")}, "", 25'000},
                                        {{.gid = *ParseGid("10.1.2.1")}, "", 400'000}};
  const std::vector<Pairing> pairs = RankPairs(local, remote).value();
  ASSERT_EQ(pairs.size(), 4U);
  EXPECT_THAT((std::vector{pairs[0].local, pairs[0].remote, pairs[1].local, pairs[1].remote}),
              testing::ElementsAre(1, 1, 0, 0));
}

TEST(RankPairsTest, AnAddressThatBothHostsHaveIsNotAWayToThePeer) {
  const Gid anycast = *ParseGid("203.0.113.53");
  const GidTable table{.entries = {{0, *ParseGid("10.1.1.1"), Protocol::kRoceV2, "eth0", 24},
                                   {1, anycast, Protocol::kRoceV2, "eth0", 32}}};
  const LocalPort local{&table};
  const PortAddress remote{.address = {.gid = *ParseGid("10.1.2.1")}, .other_gids = {anycast}};
  EXPECT_EQ(PairPorts({&local, 1}, {&remote, 1}).value().address.gid, remote.address.gid);
}

TEST(RankPairsTest, OfEightFabricsThatLookAlikeOneOfOurPortsTriesAll) {
  std::vector<GidTable> tables(8, {.link_layer = LinkLayer::kInfiniBand});
  std::vector<LocalPort> local;
  std::vector<PortAddress> remote;
  for (GidTable& table : tables) {
    const std::string number = std::to_string(local.size() + 1);
    table.entries = {{0, *ParseGid("fe80::a:" + number), Protocol::kInfiniBand}};
    local.push_back({&table});
    remote.push_back({{.gid = *ParseGid("fe80::b:" + number)}});
  }
  const std::vector<Pairing> pairs = RankPairs(local, remote).value();
  EXPECT_EQ(std::ranges::count(pairs, pairs.front().local, &Pairing::local), 8);
}

}  // namespace
}  // namespace rdmad
