// The verbs back end against kernel Soft-RoCE. These tests reconfigure the machine, so they exist
// only inside tests/guest/run.
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <future>
#include <iostream>

#include "dataplane/device/grh.h"
#include "dataplane/device/verbs/verbs_device.h"
#include "tests/support/fake_device.h"
#include "tests/unit/device/harness.h"

namespace rdmad::testing {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;

constexpr uid_t kNobody = 65534;

Host::Opener Verbs(const std::string& name) {
  return [name](const auto& counters) { return device::OpenVerbsDevice(name, 1, counters); };
}

std::optional<GidEntry> FindEntry(const Host& host, const std::string& ip) {
  const device::PortState port = host.device->QueryPort().value();
  const auto found = std::ranges::find(port.gids.entries, MakeGid(ip), &GidEntry::gid);
  return found != port.gids.entries.end() ? std::optional(*found) : std::nullopt;
}

class VerbsInGuest : public ::testing::TestWithParam<std::string> {
 protected:
  // A fresh process for each, because libibverbs finds its devices and providers once.
  static void SetUpTestSuite() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  // Changes the mounts of this process alone, gives up root, and prints what ListVerbsPorts says.
  [[noreturn]] static void ListAfter(const std::string& command) {
    if (unshare(CLONE_NEWNS) != 0) std::exit(1);
    Shell("mount --make-rprivate / && " + command);
    if (setuid(kNobody) != 0) std::exit(1);
    for (const device::VerbsPort& port : device::ListVerbsPorts()) {
      std::cerr << port.name << " on " << port.netdevs.at(0) << ": " << port.usable << "\n";
    }
    std::exit(0);
  }

  [[noreturn]] static void RegisterWithLimit(rlim_t bytes) {
    const rlimit limit{bytes, bytes};
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || setuid(kNobody) != 0) std::exit(1);
    const Host host(Verbs(GetParam()));
    std::vector<std::byte> memory(1 << 20);
    std::cerr << host.domain->Register(memory).status();
    std::_Exit(0);
  }
};

// Adds rxe1 at 198.51.100.1, on a link where nobody answers.
class VerbsSpareDevice : public VerbsInGuest {
 protected:
  void SetUp() override {
    Shell(
        "ip link add near type veth peer name far && ip link set near up && ip link set far up && "
        "ip address add 198.51.100.1/24 dev near && rdma link add rxe1 type rxe netdev near");
    host_.emplace(Verbs("rxe1"));
    ASSERT_TRUE(Eventually([&] { return FindEntry(*host_, "198.51.100.1").has_value(); }));
    host_->port = host_->device->QueryPort().value();
  }
  void TearDown() override {
    host_.reset();
    Shell("rdma link delete rxe1 2>/dev/null; ip link delete near");
  }

  std::optional<Host> host_;
};

TEST_P(VerbsInGuest, ListsAndDescribesSoftRoce) {
  const std::vector<device::VerbsPort> ports = device::ListVerbsPorts();
  ASSERT_EQ(ports.size(), 1u);
  EXPECT_EQ(ports[0].name, GetParam());
  EXPECT_EQ(ports[0].usable, absl::OkStatus());
  EXPECT_THAT(ports[0].netdevs, ElementsAre("net0"));

  const Host host(Verbs(GetParam()));
  EXPECT_EQ(host.device->info().driver, "rxe");
  EXPECT_FALSE(host.device->info().hardware);
  EXPECT_EQ(host.port.mtu, 4096u);
  const GidEntry entry = FindEntry(host, "192.0.2.1").value();
  EXPECT_EQ(entry.protocol, Protocol::kRoceV2);
  EXPECT_EQ(entry.netdev, "net0");
  EXPECT_EQ(entry.prefix_length, 24);
}

TEST_P(VerbsInGuest, MatchesNamesAndPortsExactly) {
  for (const char* name : {"rxe", "rxe00", "", "../infiniband/rxe0"}) {
    EXPECT_THAT(device::OpenVerbsDevice(name, 1, {}).status(),
                IsError(StatusCode::kNotFound, "no RDMA device", "has rxe0"));
  }
  EXPECT_THAT(device::OpenVerbsDevice(GetParam(), 2, {}).status(),
              IsError(StatusCode::kNotFound, "no port 2", "from: 1"));
}

TEST_P(VerbsInGuest, TellsApartTheReasonsForAnUnusableDevice) {
  const auto exits = ::testing::ExitedWithCode(0);
  EXPECT_EXIT(ListAfter("mount -t tmpfs none /dev/infiniband"), exits,
              "rxe0 on net0: .*no device node.*--device");
  EXPECT_EXIT(ListAfter("mount -t tmpfs none /dev/infiniband && "
                        "install -m 600 /dev/null /dev/infiniband/uverbs0"),
              exits, "rxe0 on net0: PERMISSION_DENIED.*udev");
  EXPECT_EXIT(ListAfter("mount -t tmpfs none /etc/libibverbs.d"), exits,
              "rxe0 on net0: .*no provider.*install ibverbs-providers");
  EXPECT_EXIT(ListAfter("mount -t tmpfs none /sys/class/infiniband_verbs"), exits,
              "rxe0 on net0: .*modprobe ib_uverbs");
}

TEST_P(VerbsInGuest, AMemlockErrorGivesTheNeedTheLimitAndTheRemedy) {
  const auto exits = ::testing::ExitedWithCode(0);
  EXPECT_EXIT(RegisterWithLimit(64 << 10), exits,
              "RESOURCE_EXHAUSTED.*needs 1024 KiB.*limit of 64 KiB.*LimitMEMLOCK");
  EXPECT_EXIT(RegisterWithLimit(0), exits, "RESOURCE_EXHAUSTED.*limit of 0 KiB");
}

TEST_P(VerbsInGuest, CarriesIpv6) {
  Host host(Verbs(GetParam()));
  const auto handle = host.Reach(host.address(MakeGid("2001:db8::1")));
  Endpoint endpoint(host);
  endpoint.PostReceives(1);
  endpoint.Send(endpoint.MakeSend(*handle, endpoint.qpn(), "six"));
  const device::Completion received = endpoint.AwaitReceived(1).at(0);
  ASSERT_EQ(endpoint.Payload(received), "six");
  EXPECT_EQ(ToString(device::ParseGrh(received.grh).source), "2001:db8::1");
}

TEST_P(VerbsInGuest, AfterAnOverrunTheDeviceWorksOnceItHasBeenReopened) {
  Host host(Verbs(GetParam()));
  const auto handle = host.Reach(host.address());
  Endpoint buffers(host);
  const auto queue = host.device->CreateCompletionQueue(0, 1, 0).value();
  const auto pair = host.domain->CreateQueuePair(*queue, {64, 1}).value();
  pair->Start();
  pair->PostSends(std::vector(64, buffers.MakeSend(*handle, buffers.qpn(), "x")));
  EXPECT_TRUE(Eventually([&] { return absl::IsNotFound(host.device->QueryPort().status()); }));
  pair->Stop();
  ASSERT_TRUE(host.device->Suspend());
  host.device->Release();
  EXPECT_FALSE(host.device->CreateProtectionDomain().ok());
  ASSERT_EQ(host.device->Reopen(), absl::OkStatus());
  ASSERT_EQ(buffers.pair->Reset(), absl::OkStatus());
  buffers.pair->Stop();
  buffers.pair->Start();

  EXPECT_EQ(buffers.pair->PostSends({{buffers.MakeSend(*handle, buffers.qpn(), "stale")}}), 0U);
  const auto fresh = host.Reach(host.address());
  buffers.PostReceives(1);
  buffers.Send(buffers.MakeSend(*fresh, buffers.qpn(), Pattern(1000, 1)));
  EXPECT_THAT(buffers.AwaitPayloads(1), ElementsAre(Pattern(1000, 1)));
}

TEST_P(VerbsSpareDevice, ASilentNeighbourIsUnavailable) {
  EXPECT_EQ(host_->port.mtu, 1024u);
  const Route route = host_->RouteTo({.gid = MakeGid("198.51.100.9")});
  EXPECT_THAT(host_->domain->CreateAddressHandle(route).status(),
              IsError(StatusCode::kUnavailable, "did not answer", "ip route get 198.51.100.9"));
}

TEST_P(VerbsSpareDevice, ReadsPastAHoleAndRefusesARouteThroughIt) {
  const Route stale = host_->RouteTo(host_->address());
  Shell("ip address add 203.0.113.1/25 dev near");
  EXPECT_TRUE(IsReadable(host_->device->event_descriptor(), 20'000));
  ASSERT_TRUE(Eventually([&] { return FindEntry(*host_, "203.0.113.1").has_value(); }));
  Shell("ip address delete 198.51.100.1/24 dev near");
  ASSERT_TRUE(Eventually([&] { return !FindEntry(*host_, "198.51.100.1"); }));

  const GidEntry later = FindEntry(*host_, "203.0.113.1").value();
  EXPECT_GT(later.index, stale.source_index);
  EXPECT_EQ(later.prefix_length, 25);
  EXPECT_THAT(host_->domain->CreateAddressHandle(stale).status(),
              IsError(StatusCode::kUnavailable, "no longer holds", "try again"));
}

TEST_P(VerbsSpareDevice, ShowsNoNetdevOfAnotherNamespace) {
  const PrivateNetwork elsewhere;
  // Whatever index `near` has, some interface here has it too.
  Shell("for i in $(seq 2 40); do echo link add d$i index $i type dummy; done | ip -batch -");
  EXPECT_EQ(FindEntry(*host_, "198.51.100.1").value_or(GidEntry{}).netdev, "");
}

TEST_P(VerbsSpareDevice, FollowsTheLinkAndNoticesRemoval) {
  Shell("ip link set near down");
  EXPECT_TRUE(Eventually([&] { return !host_->device->QueryPort().value().active; }));
  EXPECT_FALSE(Host(Verbs("rxe1")).port.active);

  // The command waits until the device has been closed.
  auto removal = std::async(std::launch::async, Shell, "rdma link delete rxe1");
  EXPECT_TRUE(Eventually([&] { return absl::IsNotFound(host_->device->QueryPort().status()); }));
  host_.reset();
  removal.get();
}

std::vector<std::string> GuestDevices() {
  if (std::getenv("RDMAD_IN_GUEST") == nullptr) return {};
  return {"rxe0"};
}

INSTANTIATE_TEST_SUITE_P(Guest, VerbsInGuest, ::testing::ValuesIn(GuestDevices()));
INSTANTIATE_TEST_SUITE_P(Guest, VerbsSpareDevice, ::testing::ValuesIn(GuestDevices()));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(VerbsInGuest);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(VerbsSpareDevice);

}  // namespace
}  // namespace rdmad::testing
