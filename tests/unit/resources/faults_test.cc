// What happens to a device while messages are on their way.
#include "tests/unit/resources/large.h"

namespace rdmad::resources {
namespace {

struct Fault {
  const char* name;
  void (*strike)(Daemon&);
  void (*mend)(Daemon&) = [](Daemon&) {};
};

void PrintTo(const Fault& fault, std::ostream* out) { *out << fault.name; }

void SetGid(Daemon& daemon, int number) {
  daemon.host.ChangePort([&](device::PortState& port) {
    for (GidEntry& entry : port.gids.entries) entry.gid.bytes[15] = number;
  });
}

const Fault kFaults[] = {
    {"LinkFlap",
     [](Daemon& daemon) { daemon.host.ChangePort([](auto& port) { port.active = false; }); },
     [](Daemon& daemon) { daemon.host.ChangePort([](auto& port) { port.active = true; }); }},
    {"GidVanishesAndReturnsElsewhere",
     [](Daemon& daemon) { daemon.host.ChangePort([](auto& port) { port.gids.entries.clear(); }); },
     [](Daemon& daemon) {
       const Gid gid = MakeGid(daemon.ip);
       daemon.host.ChangePort([&](auto& port) {
         port.gids.entries = {{9, gid, Protocol::kRoceV2, "fakenet0", 24}};
       });
     }},
    {"NewAddress", [](Daemon& daemon) { SetGid(daemon, 100 + MakeGid(daemon.ip).bytes[15]); }},
    {"SmallerMtu",
     [](Daemon& daemon) { daemon.host.ChangePort([](auto& port) { port.mtu = 256; }); }},
    {"NewMac", [](Daemon& daemon) { daemon.devices[0]->ChangeMac(true); }},
    {"BrokenCompletionQueue", [](Daemon& daemon) { daemon.devices[0]->Break(); }},
    {"RemovedAndAdded", [](Daemon& daemon) { daemon.devices[0]->Remove(); },
     [](Daemon& daemon) { daemon.devices[0]->Restore(); }}};

enum class Struck : uint8_t { kSender, kReceiver, kBoth };

class DeviceFaults
    : public FabricTest,
      public ::testing::WithParamInterface<std::tuple<Fault, Struck, testing::Profile>> {
 protected:
  void Apply(void (*change)(Daemon&)) {
    if (struck_ != Struck::kReceiver) change(near_);
    if (struck_ != Struck::kSender) change(far_);
    for (Daemon* daemon : {&near_, &far_}) daemon->host->ports().RefreshPorts();
  }

  const Fault fault_ = std::get<0>(GetParam());
  const Struck struck_ = std::get<1>(GetParam());
  const testing::Profile profile_ = std::get<2>(GetParam());
  directory::Store store_;
  Daemon near_{fabric_, store_, "near", {{"192.0.2.1", "", 1024, profile_}}};
  Daemon far_{fabric_, store_, "far", {{"192.0.2.2", "", 1024, profile_}}};
};

TEST_P(DeviceFaults, LoseNoMessage) {
  constexpr uint32_t kHalf = 1 << 20;
  LargeClient ann(near_, "ann", kHalf);
  LargeClient bob(far_, "bob", kHalf);
  LargeClient late(near_, "", kHalf);
  const uint64_t peer = near_.Find(ann, "bob").id;
  const uint64_t late_peer = near_.Find(late, "bob").id;
  ASSERT_TRUE(Passes(ann, peer, bob, 100'000));
  std::memset(bob.in.data(), 0, kHalf);

  const std::vector<uint32_t> sizes = {900, 200'000, 1, 600, 3000};
  near_.devices[0]->HoldSends();
  for (const uint32_t bytes : sizes) ann.SendBytes(peer, bytes);
  for (size_t i = 0; i <= sizes.size(); ++i) bob.ReceiveBytes(kHalf);
  ASSERT_TRUE(Eventually([&] { return near_.devices[0]->counts().held_sends != 0; }));
  Apply(fault_.strike);
  near_.devices[0]->ReleaseSends();
  late.SendBytes(late_peer, 0);  // Its stream opens during the fault.
  ASSERT_TRUE(Eventually([&] { return near_.host.Count("open_streams") == 2; }));
  Apply(fault_.mend);

  for (const Done& done : ann.Await(sizes.size())) EXPECT_EQ(done.status, 0) << int(done.cause);
  EXPECT_EQ(late.Await(1)[0].status, 0);
  std::vector<uint32_t> lengths;
  for (const Done& done : bob.Await(sizes.size() + 1)) {
    if (done.length != 0) lengths.push_back(done.length);
  }
  EXPECT_EQ(lengths, sizes);
  EXPECT_TRUE(bob.Holds(ann, 200'000));
  EXPECT_TRUE(Passes(ann, peer, bob, 300'000));
  EXPECT_TRUE(Passes(bob, far_.Find(bob, "ann").id, ann, 700));
}

class DatagramFaults : public DeviceFaults {};

TEST_P(DatagramFaults, EndpointsKeepTheirNamesAndPeerIds) {
  Client ann = near_.Open("ann");
  Client bob = far_.Open("bob");
  const uint64_t peer = near_.Find(ann, "bob").id;
  const auto passes = [&] {
    bob.Receive(bob.free_buffers());
    ann.SendAndWait(peer, "hello");
    return !testing::Texts(bob.Poll()).empty();
  };
  ASSERT_TRUE(Eventually(passes));
  Apply(fault_.strike);
  Apply(fault_.mend);
  const auto in_use = [&] {
    return Must(far_.host->objects().Get<QueuePair>(kAdmin, {bob.info.queue_pair.handle})).address;
  };
  EXPECT_TRUE(Eventually([&] { return near_.Find(ann, "bob").address == in_use(); }));
  bob.Poll();
  EXPECT_TRUE(Eventually(passes));
}

INSTANTIATE_TEST_SUITE_P(
    Fake, DeviceFaults,
    ::testing::Combine(::testing::ValuesIn(kFaults),
                       ::testing::Values(Struck::kSender, Struck::kReceiver, Struck::kBoth),
                       ::testing::Values(testing::Profile::kUdAndRc, testing::Profile::kMana)));

INSTANTIATE_TEST_SUITE_P(Fake, DatagramFaults,
                         ::testing::Combine(::testing::ValuesIn(kFaults),
                                            ::testing::Values(Struck::kBoth),
                                            ::testing::Values(testing::Profile::kUd)));

TEST_F(FabricTest, ALinkThatFallsSilentGetsNewAddressHandles) {
  directory::Store store;
  Daemon near(fabric_, store, "near", {{"192.0.2.1"}});
  Daemon far(fabric_, store, "far", {{"192.0.2.2"}});
  LargeClient ann(near, "ann", 4096);
  LargeClient bob(far, "bob", 4096);
  ASSERT_TRUE(Passes(ann, near.Find(ann, "bob").id, bob, 10));
  far.devices[0]->ChangeMac(/*announced=*/false);
  EXPECT_TRUE(Passes(ann, near.Find(ann, "bob").id, bob, 10));
  EXPECT_TRUE(
      Eventually([&] { return near.devices[0]->counts().address_handles == transport::kPaths; }));
}

class RealFaults : public FabricTest, public ::testing::WithParamInterface<std::string> {};

TEST_P(RealFaults, AnOverrunCompletionQueueHasItsDeviceOpenedAgain) {
  directory::Store store;
  const TestPort real{
      .ip = "192.0.2.1", .profile = testing::Profile::kUdAndRc, .name = kRealDevice};
  Daemon near(fabric_, store, "near", {real});
  Daemon far(fabric_, store, "far", {real});
  LargeClient ann(near, "ann", 1 << 20);
  LargeClient bob(far, "bob", 1 << 20);
  const uint64_t peer = near.Find(ann, "bob").id;
  ASSERT_TRUE(Passes(ann, peer, bob, 100'000));
  ann.SendBytes(peer, 1 << 20);

  // The daemon sizes its own queues so that none can overrun.
  const Path path = Must(far.host->ports().SelectPath("", {{{bob.address()}}}, {}));
  const auto domain = Must(far.host.port().CreateProtectionDomain());
  const auto handle = Must(domain->CreateAddressHandle(path.route.value_or(Route())));
  const auto queue = Must(far.host.port().CreateCompletionQueue(0, 1, 0));
  const auto pair = Must(domain->CreateQueuePair(*queue, {64, 1}));
  pair->PostSends(std::vector(
      64,
      device::SendRequest{.destination = handle.get(), .qpn = pair->number(), .signalled = true}));
  ASSERT_TRUE(Eventually([&] {
    far.host->ports().RefreshPorts();
    return far.host.Count("device_reopenings") == 1;
  }));

  bob.ReceiveBytes(1 << 20);
  EXPECT_EQ(ann.Await(1)[0].status, 0);
  EXPECT_EQ(bob.Await(1)[0].length, 1U << 20);
  EXPECT_TRUE(bob.Holds(ann, 1 << 20));
}

// An adapter's queues may be deeper than was asked, so this is for Soft-RoCE alone.
std::vector<std::string> SoftRoce() {
  return std::vector<std::string>(std::getenv("RDMAD_IN_GUEST") != nullptr ? 1 : 0, "Verbs");
}

INSTANTIATE_TEST_SUITE_P(Guest, RealFaults, ::testing::ValuesIn(SoftRoce()),
                         [](const auto& device) { return device.param; });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(RealFaults);

}  // namespace
}  // namespace rdmad::resources
