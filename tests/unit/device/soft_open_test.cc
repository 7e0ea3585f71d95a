// Opening a soft device, and following its interface.
#include <set>

#include "tests/support/fake_device.h"
#include "tests/unit/device/soft_harness.h"

namespace rdmad::testing {
namespace {

using absl::StatusCode;

absl::Status TryOpen(const std::string& where, size_t engines = 1) {
  Counters counters;
  return device::OpenSoftDevice(where, device::EngineCounters(engines, &counters)).status();
}

void AddLink() {
  Shell(
      "ip link add near mtu 1500 type veth peer name far mtu 1500 && ip link set near up && "
      "ip link set far up");
}

TEST_F(SoftTest, LoopbackHasTheLargestMtu) {
  const std::string ip = RandomLoopback();
  const Host host(Soft(ip));
  EXPECT_EQ(host.device->info().name, "soft:" + ip);
  EXPECT_FALSE(host.device->info().hardware);
  EXPECT_EQ(host.port.mtu, 4096u);
  EXPECT_TRUE(host.port.gids.entries ==
              std::vector<GidEntry>({{0, MakeGid(ip), Protocol::kRoceV2, "lo", 8}}));
}

TEST_F(SoftTest, AnAddressHasOneOwnerWhateverTheNumberOfEngines) {
  const std::string ip = RandomLoopback();
  for (const size_t engines : {1, 3}) {
    const Host owner(Soft(ip), engines);
    const auto taken =
        IsError(StatusCode::kAlreadyExists, "4791 of " + ip, "another local address");
    EXPECT_THAT(TryOpen(ip, 1), taken);
    EXPECT_THAT(TryOpen(ip, 2), taken);
  }
  EXPECT_EQ(TryOpen(ip), absl::OkStatus());
}

TEST_F(SoftTest, NamesWhatIsWrongWithAnAddress) {
  EXPECT_THAT(TryOpen("203.0.113.9"),
              IsError(StatusCode::kNotFound, "not an address of this host", "ip address"));
  for (const char* name : {"nosuch0", "", "127.0.0.256", "lo\n"}) {
    EXPECT_THAT(TryOpen(name), IsError(StatusCode::kNotFound, "neither an IP address", "one of"));
  }
  for (const char* ip : {"0.0.0.0", "::", "224.0.0.1", "ff02::1", "127.255.255.255"}) {
    EXPECT_THAT(TryOpen(ip), IsError(StatusCode::kInvalidArgument, "not one host's", "give"));
  }
}

TEST_F(SoftTest, RefusesRoutesThatItCannotCarry) {
  const Host host(Soft(RandomLoopback()));
  Route route = host.RouteTo(host.address());
  route.destination = MakeGid("::1");
  EXPECT_THAT(host.domain->CreateAddressHandle(route).status(),
              IsError(StatusCode::kInvalidArgument, "IP versions differ", "open a soft device"));
  route = host.RouteTo(host.address());
  route.protocol = Protocol::kRoceV1;
  EXPECT_THAT(host.domain->CreateAddressHandle(route).status(),
              IsError(StatusCode::kInvalidArgument, "only RoCE v2", "use"));
}

TEST_F(SoftTest, NumbersAreNotReusedByADeviceOrItsSuccessors) {
  const std::string ip = RandomLoopback();
  std::set<uint32_t> firsts;
  for (int start = 0; start < 3; ++start) {
    Host host(Soft(ip));
    firsts.insert(Endpoint(host, 1).qpn());
    std::set<uint32_t> numbers;
    for (int i = 0; i < 100; ++i) numbers.insert(Endpoint(host, 1).qpn());
    EXPECT_EQ(numbers.size(), 100u);
  }
  EXPECT_GT(firsts.size(), 1u);
}

TEST_F(SoftNetworkTest, AnInterfaceGivesAllItsAddressesWithTheBestFirst) {
  Shell("ip link add near type veth peer name far");
  const Host host(Soft("near"));
  EXPECT_EQ(host.device->info().name, "soft:near");
  EXPECT_TRUE(host.port.gids.entries.empty());
  Shell(
      "ip address add 169.254.1.1/16 dev near && ip address add 2001:db8::5/64 dev near nodad && "
      "ip address add 198.51.100.5/24 dev near label near:1");
  const device::PortState port = host.device->QueryPort().value();
  EXPECT_TRUE(port.gids.entries ==
              std::vector<GidEntry>({{0, MakeGid("198.51.100.5"), Protocol::kRoceV2, "near", 24},
                                     {1, MakeGid("2001:db8::5"), Protocol::kRoceV2, "near", 64}}));
  EXPECT_FALSE(port.active);
}

TEST_F(SoftNetworkTest, ALastingAddressBeatsAShortLivedOne) {
  AddLink();
  const Host host(Soft("near"));
  const auto best = [&](const std::string& commands) {
    Shell("ip address flush dev near scope global && " + commands);
    return ToIpString(ChooseGid(host.device->QueryPort().value().gids, {}).chosen.value().gid);
  };
  EXPECT_EQ(best("ip address add 192.0.2.100/32 dev near && ip address add 192.0.2.1/24 dev near"),
            "192.0.2.1");
  EXPECT_EQ(best("ip address add 192.0.2.7/24 dev near valid_lft 60 preferred_lft 60 && ip address "
                 "add 203.0.113.1/24 dev near"),
            "203.0.113.1");
  EXPECT_EQ(best("ip address add 2001:db8::1/64 dev near nodad && ip address add "
                 "2001:db8:dead::1/64 dev near nodad preferred_lft 0"),
            "2001:db8::1");
  EXPECT_EQ(best("echo 2 >/proc/sys/net/ipv6/conf/near/use_tempaddr && echo 0 "
                 ">/proc/sys/net/ipv6/conf/near/accept_dad && "
                 "ip address add 2001:db8::2/64 dev near mngtmpaddr nodad"),
            "2001:db8::2");
}

TEST_F(SoftNetworkTest, TheRoutingTableChoosesTheSource) {
  AddLink();
  Shell(
      "ip address add 192.0.2.1/24 dev near && ip address add 203.0.113.1/24 dev near && "
      "ip route add 10.1.0.0/16 via 192.0.2.9 && ip route add 10.2.0.0/16 via 203.0.113.9 && "
      "ip rule add from 203.0.113.1 table 7 && ip route add 10.3.0.0/16 via 203.0.113.9 table 7");
  const Host host(Soft("near"));
  EXPECT_EQ(ToIpString(host.RouteTo({.gid = MakeGid("10.1.0.2")}).source), "192.0.2.1");
  EXPECT_EQ(ToIpString(host.RouteTo({.gid = MakeGid("10.2.0.2")}).source), "203.0.113.1");
  EXPECT_EQ(ToIpString(host.RouteTo({.gid = MakeGid("10.3.0.2")}).source), "203.0.113.1");
  EXPECT_THAT(host.domain->CreateAddressHandle(host.RouteTo({.gid = MakeGid("10.4.0.2")})).status(),
              IsError(StatusCode::kFailedPrecondition, "no route to 10.4.0.2", "ip route add"));
}

TEST_F(SoftNetworkTest, ThePortFollowsItsInterface) {
  AddLink();
  Shell("ip address add 198.51.100.5/24 dev near");
  const Host host(Soft("198.51.100.5"));
  const auto port = [&] { return host.device->QueryPort().value(); };
  EXPECT_TRUE(Eventually([&] { return port().active; }));
  EXPECT_EQ(port().mtu, 1024u);
  Shell("ip link set near mtu 9000");
  EXPECT_EQ(port().mtu, 4096u);
  Shell("ip address flush dev near");
  EXPECT_TRUE(port().gids.entries.empty());
  Shell("ip link delete near");
  EXPECT_EQ(host.device->QueryPort().status().code(), StatusCode::kNotFound);
}

TEST_F(SoftNetworkTest, LinkLocalIpv6CrossesALink) {
  AddLink();
  AddIpv6Address("fe80::a", "near");
  AddIpv6Address("fe80::b", "far");
  Host near(Soft("fe80::a"));
  Host far(Soft("[FE80::B]"));
  ASSERT_TRUE(Eventually([&] { return near.device->QueryPort()->active; }));
  const auto handle = near.Reach(far.address());
  Endpoint sender(near);
  Endpoint receiver(far);
  receiver.PostReceives(1);
  sender.Send(sender.MakeSend(*handle, receiver.qpn(), "over"));
  EXPECT_THAT(receiver.AwaitPayloads(1), ::testing::ElementsAre("over"));
}

}  // namespace
}  // namespace rdmad::testing
