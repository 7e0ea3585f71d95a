#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/doctor/adapter_models.h"
#include "common/doctor/compare.h"
#include "common/doctor/judge.h"

namespace rdmad::doctor {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Gid Ip(const char* text) { return ParseGid(text).value(); }

Port Adapter(const std::string& name, const char* address, const std::string& netdev) {
  return {.name = name,
          .hardware = true,
          .driver = "mlx5_core",
          .firmware = "28.1",
          .state = {.active = true,
                    .mtu = 4096,
                    .gids = {.port_name = name,
                             .entries = {{0, Ip("fe80::1"), Protocol::kRoceV2, netdev, 64},
                                         {2, Ip(address), Protocol::kRoceV2, netdev, 24}}}},
          .numa_node = 1,
          .near_cpus = {4, 5}};
}

Facts Healthy() {
  const absl::Time now = absl::FromUnixSeconds(1'800'000'000);
  return {.node = "n",
          .daemon = Daemon{.nodes = 100, .reaches_other_hosts = true},
          .ports = {Adapter("mlx5_0:1", "10.0.0.1", "eth0")},
          .engines = {{4, 4}, {5, 5}},
          .certificates = {{.folder = "/tls", .expires = now + absl::Hours(24 * 15)}},
          .now = now,
          .kernel = "6.1",
          .adapters = {"mlx5_0"},
          .has_providers = true,
          .rmem_max = 8 << 20,
          .network = {.interfaces = {{"eth0", {.running = true, .mtu = 4200, .link_downs = 2}},
                                     {"eth1", {.running = true, .mtu = 4200}}},
                      .addresses = {{"eth0", Ip("10.0.0.1"), 24}, {"eth1", Ip("10.0.1.1"), 24}},
                      .ipv4_neighbours = NeighbourTable{100, 1024},
                      .ipv6_neighbours = NeighbourTable{0, 1024}}};
}

v1::DoctorReport Judged(const Facts& facts) {
  v1::DoctorReport report;
  Judge(facts, report);
  return report;
}

class DoctorTest : public ::testing::Test {
 protected:
  // Expects that check to say `phrase`, in its finding or its remedy.
  void Expect(const std::string& name, Level level, const std::string& phrase) const {
    const v1::DoctorReport report = Judged(facts_);
    std::string said;
    for (const v1::DoctorCheck& check : report.checks()) {
      EXPECT_EQ(check.remedy().empty(), check.level() == kPassed) << check.DebugString();
      EXPECT_EQ(check.ok(), check.level() != kFailure);
      if (check.name() == name && check.level() == level) said += check.found() + check.remedy();
    }
    EXPECT_THAT(said, HasSubstr(phrase)) << report.DebugString();
  }

  Port& port() { return facts_.ports.front(); }
  GidEntry& entry() { return port().state.gids.entries.back(); }
  Interface& link(const std::string& name = "eth0") { return facts_.network.interfaces[name]; }
  void UseSoftDevice() {
    port().soft = true;
    port().hardware = false;
  }

  Facts facts_ = Healthy();
};

TEST_F(DoctorTest, AHealthyHostPassesEveryCheckAndIsNotCalledReachable) {
  const v1::DoctorReport report = Judged(facts_);
  std::vector<std::string> names;
  for (const v1::DoctorCheck& check : report.checks()) {
    EXPECT_EQ(check.level(), kPassed) << check.DebugString();
    names.push_back(check.name());
  }
  EXPECT_THAT(names, ElementsAre("hardware", "device", "port_state", "gid", "mtu", "shared_subnet",
                                 "memlock", "neighbour_table", "numa", "engines", "certificate",
                                 "directory", "registration", "counters"));
  EXPECT_THAT(report.not_tested(0).reason(), HasSubstr("rdmactl mesh"));
}

TEST_F(DoctorTest, TellsApartWhyThereIsNoHardware) {
  UseSoftDevice();
  Expect("hardware", kWarning, "although this host has mlx5_0");
  Expect("device", kPassed, "software");
  facts_.adapters.clear();
  facts_.kernel_has_rxe = false;
  Expect("hardware", kWarning, "this kernel lacks");
  facts_.kernel_has_rxe = true;
  Expect("hardware", kWarning, "rdma link add");
  facts_.software_devices = {"rxe0"};
  Expect("hardware", kWarning, "software devices: rxe0");
  facts_.bare_adapters = {{"0000:3b:00.0", "mlx5_ib"}};
  Expect("driver", kWarning, "modprobe mlx5_ib");
}

TEST_F(DoctorTest, TellsApartWhyAPortDoesNotOpen) {
  port().problem = absl::UnknownError("cause; cure");
  for (const auto& [obstacle, name] : {std::pair(device::Obstacle::kNoDevice, "device"),
                                       std::pair(device::Obstacle::kNoDeviceNode, "device_node"),
                                       std::pair(device::Obstacle::kNoPermission, "permission"),
                                       std::pair(device::Obstacle::kNoQueuePairs, "ud_support")}) {
    port().obstacle = obstacle;
    Expect(name, kFailure, "causecure");
  }
  port().obstacle = device::Obstacle::kNoProvider;
  Expect("provider", kFailure, "do not match");
  facts_.has_providers = false;
  Expect("provider", kFailure, "no provider library");
}

TEST_F(DoctorTest, ADownPortFailsUnlessItIsASpareThatNobodyNamed) {
  port().state.active = false;
  Expect("port_state", kFailure, "down");
  facts_.ports.push_back(Adapter("mlx5_1:1", "10.0.1.1", "eth1"));
  Expect("port_state", kWarning, "down");
  facts_.ports_named = true;
  Expect("port_state", kFailure, "down");
}

TEST_F(DoctorTest, CountsFlapsErrorsAndDrops) {
  link().link_downs = 3;
  Expect("flaps", kWarning, "3 times");
  port().link_downs = 9;
  Expect("flaps", kWarning, "9 times");
  port().errors = {{"symbol_error", 7}};
  Expect("port_errors", kWarning, "symbol_error 7");
  facts_.daemon.value().counters = {{"drop_duplicate", 5}};
  Expect("counters", kPassed, "no drop");
  facts_.daemon.value().counters = {{"queue_resets", 2}};
  Expect("counters", kWarning, "halted");
}

TEST_F(DoctorTest, JudgesTheChosenGid) {
  entry().protocol = Protocol::kRoceV1;
  Expect("gid", kWarning, "RoCE v1");
  entry() = {2, Ip("2001:db8::1"), Protocol::kRoceV2, "eth0", 64};
  Expect("gid", kPassed, "IPv6 only");
  link("vx0") = {.kind = "vxlan", .mtu = 4200};
  entry().netdev = "vx0";
  Expect("gid", kWarning, "vxlan tunnel");
  entry().netdev = "";
  Expect("gid", kWarning, "link-local");
  port().state.gids.entries.front().netdev = "";
  Expect("gid", kFailure, "network namespace");
}

TEST_F(DoctorTest, ComparesMtus) {
  link().mtu = 4147;
  Expect("mtu", kFailure, "packets of 4148");
  link().mtu = 4148;
  Expect("mtu", kPassed, "4096");
  port().state.mtu = 1024;
  Expect("mtu", kWarning, "would allow more");
  facts_.ports.push_back(Adapter("mlx5_1:1", "10.0.1.1", "eth1"));
  Expect("mtu", kWarning, "1024 on mlx5_0:1, 4096 on mlx5_1:1");
}

TEST_F(DoctorTest, FindsABondsMissingLegUnderAVlan) {
  link().lower = "bond0";
  link("bond0").kind = "bond";
  link("a") = link("b") = {.master = "bond0", .running = true};
  Expect("bond", kPassed, "2 of 2");
  link("b").running = false;
  Expect("bond", kWarning, "1 of 2");
}

TEST_F(DoctorTest, ASharedSubnetNeedsArpSettingsAndRoutingOrAVrf) {
  facts_.network.addresses.back().gid = Ip("10.0.0.2");
  Expect("shared_subnet", kWarning, "arp_ignore=1");
  link().arp_announce = 2;
  link("eth1").arp_ignore = 1;
  Expect("shared_subnet", kWarning, "own, or add `ip rule add from 10.0.0.1");
  facts_.network.source_rules = {{.gid = Ip("10.0.0.1"), .prefix_length = 32}};
  Expect("shared_subnet", kPassed, "keep them apart");
  facts_.network.wrong_exits = {{"10.0.0.1", "eth1"}};
  Expect("shared_subnet", kWarning, "now leave by eth1");
  link("red").kind = "vrf";
  link("eth1").master = "red";
  Expect("shared_subnet", kPassed, "alone");
}

TEST_F(DoctorTest, NoticesThrottlingAndAnEngineThatHasBeenMoved) {
  facts_.cpu_quota = {.cpus = 3};
  Expect("cpu_quota", kPassed, "3 CPUs");
  facts_.cpu_quota = {.cpus = 3, .throttled_periods = 7};
  Expect("cpu_quota", kWarning, "throttled 7 times");
  facts_.engines[0].allowed_cpus = {0, 1};
  Expect("engines", kWarning, "pinned to CPU 4 now runs on CPU 0,1");
}

TEST(AdapterModelsTest, EachFamilyHasItsModule) {
  EXPECT_EQ(RdmaModule(0x15b3, 0x673c), "mlx4_ib");
  EXPECT_EQ(RdmaModule(0x15b3, 0x1021), "mlx5_ib");
  EXPECT_EQ(RdmaModule(0x8086, 0x188c), "irdma");
  EXPECT_EQ(RdmaModule(0x1d0f, 0xefa2), "efa");
  EXPECT_EQ(RdmaModule(0x8086, 0x1521), "");
}

TEST_F(DoctorTest, SetsMemlockAgainstWhatIsNeeded) {
  facts_.memlock = {.limit = 8 << 20, .pinned = 6 << 20};
  Expect("memlock", kWarning, "limit is 8 MiB, and 6 MiB is pinned");
  facts_.memlock.pinned = 8 << 20;
  Expect("memlock", kFailure, "need 9 MiB");
  facts_.memlock.exempt = true;
  Expect("memlock", kPassed, "CAP_IPC_LOCK");
  facts_.memlock = {.limit = 1 << 30};
  Expect("memlock", kPassed, "1024 MiB");
  facts_.memlock = {.limit = 4 << 20, .pinned = 2 << 20};
  Expect("memlock", kWarning, "need 66 MiB");
  facts_.daemon.value().registration = absl::NotFoundError("");
  Expect("memlock", kFailure, "need 6 MiB");
  facts_.daemon.reset();
  Expect("memlock", kWarning, "this shell's");
}

TEST_F(DoctorTest, SetsTheNeighbourTableAgainstNodesAndItsFill) {
  facts_.daemon.value().nodes = 2000;
  Expect("neighbour_table", kWarning, "net.ipv4.neigh.default.gc_thresh3=4000");
  facts_.daemon.value().nodes = 2;
  facts_.network.ipv4_neighbours = {10, 1024, 3};
  Expect("neighbour_table", kWarning, "full 3 times");
  facts_.network.ipv4_neighbours = {1024, 1024};
  Expect("neighbour_table", kFailure, "1024 of 1024");
}

TEST_F(DoctorTest, JudgesEngines) {
  facts_.engines = {{0, 0}, {8, 0}};
  Expect("numa", kWarning, "such as 5");
  Expect("engines", kWarning, "CPUs 0 and 8 share");
  facts_.always_spins = true;
  Expect("engines", kWarning, "spins always");
}

TEST_F(DoctorTest, JudgesTheSoftDevicesBufferAndReach) {
  UseSoftDevice();
  Expect("rmem_max", kPassed, "8 MiB");
  facts_.rmem_max = 212992;
  Expect("rmem_max", kWarning, "rmem_max=8388608");
  entry().gid = Ip("127.0.0.1");
  Expect("loopback", kWarning, "other hosts");
  facts_.daemon.value().reaches_other_hosts = false;
  Expect("loopback", kPassed, "this host only");
}

TEST_F(DoctorTest, JudgesCertificatesAndTheDirectory) {
  facts_.now += absl::Hours(48);
  Expect("certificate", kWarning, "expires soon");
  facts_.now += absl::Hours(24 * 14);
  Expect("certificate", kFailure, "expired at 2027-01-30");
  facts_.certificates.front().problem = absl::UnknownError("tls.key is empty");
  Expect("certificate", kFailure, "tls.key is empty");
  facts_.daemon.value().registration = absl::NotFoundError("");
  Expect("registration", kFailure, "not in the group");
  facts_.daemon.value().directory_health = absl::UnavailableError("refused");
  Expect("directory", kFailure, "refused");
}

v1::DoctorComparison Compared(const std::map<std::string, Facts>& hosts,
                              std::map<std::string, absl::StatusOr<std::string>> answers = {}) {
  for (const auto& [node, facts] : hosts) answers[node] = Summarize(Judged(facts), facts.now, 4096);
  return Compare(answers, {"a", Healthy().now, Healthy().now});
}

TEST_F(DoctorTest, NamesTheOddHostAndTheSilentOnes) {
  facts_.kernel = "5.15";
  facts_.now -= absl::Seconds(3);
  link().mtu = 1500;
  const v1::DoctorComparison result = Compared({{"a", Healthy()}, {"b", facts_}, {"c", Healthy()}},
                                               {{"d", absl::DeadlineExceededError("late")}});
  ASSERT_EQ(result.differences_size(), 2) << result.DebugString();
  EXPECT_THAT(result.differences(0).nodes(), ElementsAre("b"));
  EXPECT_EQ(result.differences(0).majority(), "6.1");
  EXPECT_EQ(result.differences(1).value(), "behind a");
  ASSERT_EQ(result.findings_size(), 1);
  EXPECT_EQ(result.findings(0).check().name(), "mtu");
  EXPECT_THAT(result.findings(0).nodes(), ElementsAre("b"));
  ASSERT_EQ(result.silent_size(), 1);
  EXPECT_EQ(result.silent(0).node(), "d");
}

TEST_F(DoctorTest, WithNoMajorityListsEveryValue) {
  port().firmware = "26.0";
  const v1::DoctorComparison result = Compared({{"a", Healthy()}, {"b", facts_}});
  ASSERT_EQ(result.differences_size(), 2);
  EXPECT_EQ(result.differences(0).majority_hosts(), 0);
  EXPECT_EQ(result.differences(1).value(), "28.1");
}

TEST_F(DoctorTest, AnAnswerThatIsCutShortKeepsItsFailures) {
  port().link_downs = 9;
  facts_.ports.resize(100, Port(port()));
  facts_.daemon.value().directory_health = absl::UnavailableError("refused");
  EXPECT_LE(Summarize(Judged(facts_), facts_.now, 4096).size(), 4096);
  EXPECT_EQ(Compared({{"a", facts_}}).findings(0).check().name(), "directory");
}

}  // namespace
}  // namespace rdmad::doctor
