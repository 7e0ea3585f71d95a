// Ports that are slow, dead, narrow or late, and the ways of particular adapters.
#include "tests/unit/resources/rc_fabric.h"

namespace rdmad::resources {
namespace {

using ::testing::Each;
using ::testing::Field;

constexpr uint32_t kStripedBytes = 4 << 20;

class PathsTest : public RcFabric {
 protected:
  // Two hosts, each with a port of every speed, and an endpoint on each.
  void Connect(const std::vector<uint32_t>& speeds, Profile profile = Profile::kUdAndRc,
               RouteDefaults defaults = {}) {
    for (const int number : {1, 2}) {
      std::vector<TestPort> ports;
      ports.reserve(speeds.size());
      for (const uint32_t speed : speeds) {
        ports.push_back({.ip = absl::StrCat("10.", ports.size(), ".0.", number),
                         .profile = profile,
                         .speed_mbps = speed,
                         .defaults = defaults});
      }
      daemons_.emplace_back(fabric_, store_, absl::StrCat("n", number), ports, number);
    }
    clients_.emplace_back(near(), "from");
    clients_.emplace_back(far(), "to");
    peer_ = near().Find(clients_[0], "to").id;
  }

  Daemon& near() { return daemons_[0]; }
  Daemon& far() { return daemons_[1]; }
  ::testing::AssertionResult Pass(uint32_t bytes) {
    return Passes(clients_[0], peer_, clients_[1], bytes);
  }

  // What each of the sender's ports carries of one message on RC.
  std::vector<size_t> RcBytesOf(uint32_t bytes) {
    std::vector<size_t> carried;
    for (auto* port : near().devices) carried.push_back(port->counts().reliable_bytes);
    EXPECT_TRUE(Pass(bytes));
    for (size_t i = 0; i < carried.size(); ++i)
      carried[i] = near().devices[i]->counts().reliable_bytes - carried[i];
    return carried;
  }

  std::deque<LargeClient> clients_;
  uint64_t peer_ = 0;
};

TEST_F(PathsTest, TheFastestPairWinsAndASlowOneCarriesOnlyItsShare) {
  Connect({25'000, 400'000});
  EXPECT_EQ(near().Find(clients_[0], "to").address.gid, MakeGid("10.1.0.2"));
  ASSERT_TRUE(Eventually([&] { return RcBytesOf(kStripedBytes)[0] != 0; }));
  for (const uint32_t bytes : {kStripedBytes, 1'000'003U, 800'000U}) {
    const std::vector<size_t> carried = RcBytesOf(bytes);
    EXPECT_EQ(carried[0] + carried[1], bytes);
    EXPECT_NEAR(carried[0], bytes / 17.0, 16);
  }
  EXPECT_THAT(RcBytesOf(100'000), ElementsAre(0, 100'000));
}

TEST_F(PathsTest, MessagesLeaveADeadPairAndComeBackWhenItHeals) {
  Connect({400'000, 100'000});
  ASSERT_TRUE(Eventually([&] { return RcBytesOf(kStripedBytes)[0] != 0; }));
  far().devices[0]->SetWireMtu(0);
  for (const uint32_t bytes : {kStripedBytes, 10U, 50'000U}) EXPECT_TRUE(Pass(bytes));
  EXPECT_NE(near().host.Count("failovers"), 0U);
  // The dead rail must not break the new link.
  ASSERT_TRUE(Eventually([&] { return RcBytesOf(kStripedBytes)[1] == kStripedBytes; }));
  far().devices[0]->SetWireMtu(UINT32_MAX);
  EXPECT_TRUE(Eventually([&] { return RcBytesOf(100'000)[0] != 0; }));
}

TEST_F(PathsTest, AFurtherRailThatNeverWorkedFailsNoTransfer) {
  Connect({400'000, 100'000});
  far().devices[1]->SetWireMtu(0);
  ASSERT_TRUE(Eventually([&] { return RcBytesOf(kStripedBytes)[0] == kStripedBytes; }));
  for (int i = 0; i < 3; ++i) EXPECT_THAT(RcBytesOf(kStripedBytes), ElementsAre(kStripedBytes, 0));
  EXPECT_EQ(near().host.Count("rc_links_failed"), 0U);
}

TEST_F(PathsTest, AFurtherRailThatStallsIsLeftBeforeItsWindowTimesOut) {
  Connect({400'000, 100'000});
  ASSERT_TRUE(Eventually([&] { return RcBytesOf(kStripedBytes)[1] != 0; }));
  near().devices[1]->HoldSends();
  EXPECT_TRUE(Pass(kStripedBytes));
  EXPECT_EQ(near().host.Count("rc_links_failed"), 1U);  // A time-out would count as no failure.
}

TEST_F(PathsTest, OpenEndpointsTakeUpAFasterPortThatComesLater) {
  Connect({25'000}, Profile::kUd);
  EXPECT_TRUE(Pass(10));
  near().AddPort(fabric_, {.ip = "10.9.0.1", .speed_mbps = 400'000});
  far().AddPort(fabric_, {.ip = "10.9.0.2", .speed_mbps = 400'000});
  EXPECT_TRUE(Eventually([&] {
    const size_t before = near().devices[1]->counts().sends;
    return Pass(50'000) && near().devices[1]->counts().sends - before >= 50;
  }));
}

TEST_F(PathsTest, APeerUsesTheAddressOfAPortThatIsInItsOwnSubnet) {
  Daemon& both =
      daemons_.emplace_back(fabric_, store_, "both", std::vector<TestPort>{{"10.1.0.1"}});
  Daemon& other =
      daemons_.emplace_back(fabric_, store_, "other", std::vector<TestPort>{{"2001:db8::2"}});
  LargeClient to(both, "to"), from(other, "from");
  both.host.ChangePort([](device::PortState& state) {
    state.gids.entries.push_back({5, MakeGid("2001:db8::1"), Protocol::kRoceV2, "fakenet0", 64});
  });
  ASSERT_TRUE(
      Eventually([&] { return other.Find(from, "to").address.gid == MakeGid("2001:db8::1"); }));
  EXPECT_TRUE(Passes(from, other.Find(from, "to").id, to, 5000));
}

TEST_F(PathsTest, ANarrowPathIsFoundAndRcLinksFitIt) {
  Connect({0});
  far().devices[0]->SetWireMtu(600);
  EXPECT_TRUE(Pass(kStripedBytes));
  EXPECT_EQ(near().host.Count("paths_narrowed"), 1U);
  EXPECT_TRUE(Eventually([&] { return RcBytesOf(100'000)[0] == 100'000; }));
}

TEST_F(PathsTest, AllTrafficHasThePortsClassAndLevel) {
  Connect({0}, Profile::kUdAndRc, {.traffic_class = 104, .service_level = 3});
  Link(near(), clients_[0], peer_, clients_[1]);
  for (Daemon& daemon : daemons_) {
    const std::vector<Route> routes = daemon.devices[0]->routes();
    EXPECT_GT(routes.size(), engine::kQueuePairsPerRail);
    EXPECT_THAT(routes, Each(Field(&Route::traffic_class, 106)));
    EXPECT_THAT(routes, Each(Field(&Route::service_level, 3)));
  }
}

TEST_F(PathsTest, CongestionMarksReachTheSender) {
  Connect({0}, Profile::kUd);
  EXPECT_TRUE(Pass(50'000));
  EXPECT_EQ(near().host.Count("congestion_marks"), 0U);
  near().devices[0]->MarkPackets();
  EXPECT_TRUE(Pass(50'000));
  EXPECT_NE(near().host.Count("congestion_marks"), 0U);
}

TEST_F(PathsTest, APortThatRequiresAGrhGetsOne) {
  Host host(fabric_, {.link_layer = LinkLayer::kInfiniBand,
                      .gid = MakeGid("fe80::1"),
                      .defaults = {.grh_required = true}});
  Client from = host.Open(), to = host.Open();
  EXPECT_EQ(from.SendAndWait(host.Insert(from, to.address())).status, 0);
}

TEST_F(PathsTest, BnxtAnswersAPeerWithALargeQpn) {
  fabric_.SkipToQpn(0x230000);
  Connect({0}, Profile::kBnxt);
  EXPECT_TRUE(Pass(10));
}

TEST_F(PathsTest, ADeadPeerHoldsUpOneAddressHandleAndNotFour) {
  Connect({0}, Profile::kBnxt);
  testing::FakeDevice& port = *near().devices[0];
  port.SetNeighbour(MakeGid("10.0.0.2"), Neighbour::kBlocked);
  clients_[1].ReceiveBytes(10);
  clients_[0].SendBytes(peer_, 10);
  ASSERT_TRUE(Eventually([&] { return port.counts().blocked_creations != 0; }));
  near().host.Count("failovers");  // By then the control thread has started all that it means to.
  EXPECT_EQ(port.counts().address_handle_creations, 1U);
  port.SetNeighbour(MakeGid("10.0.0.2"), Neighbour::kReachable);
  EXPECT_TRUE(Eventually([&] { return port.counts().address_handles == transport::kPaths; }));
}

TEST_F(PathsTest, EfasSmallTablesHoldAnyNumberOfMessageEndpoints) {
  Connect({0}, Profile::kEfa);
  EXPECT_TRUE(Pass(10));
  const Client on_the_other_engine = near().Open("", true);
  const testing::FakeCounts before = near().devices[0]->counts();
  EXPECT_EQ(before.address_handles, 1U);
  std::vector<Client> more;
  more.reserve(5);
  for (int i = 0; i < 5; ++i) more.push_back(near().Open("", true));
  EXPECT_EQ(near().devices[0]->counts().protection_domains, before.protection_domains);
  EXPECT_EQ(near().devices[0]->counts().completion_queues, before.completion_queues);
}

TEST_F(PathsTest, AFailedResetOfTheMessageQueuePairIsTriedAgain) {
  Connect({0}, Profile::kUd);
  near().devices[0]->FailNext(FakeCall::kReset, absl::ResourceExhaustedError("no memory"));
  near().devices[0]->HaltQueuePair(clients_[0].address().qpn);
  EXPECT_TRUE(Pass(10));
  EXPECT_EQ(near().host.Count("device_reopenings"), 0U);
}

}  // namespace
}  // namespace rdmad::resources
