// Creating, finding and deleting objects, and choosing devices.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "dataplane/device/selection/selection.h"
#include "tests/unit/resources/host.h"

namespace rdmad::resources {
namespace {

class Objects : public FabricTest {
 protected:
  Host host_{fabric_, {.max_queue_depth = 1024, .memlock_bytes = 1 << 20}};
};

TEST_F(Objects, BelongToTheirOwnerAndAnAdminCanOnlySeeAndDeleteThem) {
  const Ref domain{Must(host_->memory().CreateDomain(kAlice, "pd", "")).handle};
  EXPECT_TRUE(
      Fails(host_->objects().Get<Domain>(kBob, domain), Code::kNotFound, "another session's"));
  EXPECT_TRUE(
      Fails(host_->objects().Get<Domain>(kBob, {.name = "pd"}), Code::kNotFound, "pd list"));
  EXPECT_TRUE(Fails(host_->memory().CreateRegion(kBob, "", domain, 1), Code::kNotFound, "handle"));
  EXPECT_TRUE(
      Fails(host_->objects().Delete(kBob, Kind::kProtectionDomain, domain), Code::kNotFound, ""));
  EXPECT_THAT(host_->objects().List<Domain>(kBob, 0, 10), IsEmpty());

  EXPECT_EQ(Must(host_->objects().Get<Domain>(kAdmin, {.name = "pd"})).owner_name, "alice");
  EXPECT_TRUE(
      Fails(host_->memory().CreateRegion(kAdmin, "", domain, 1), Code::kPermissionDenied, "alice"));
  EXPECT_TRUE(host_->objects().Delete(kAdmin, Kind::kProtectionDomain, domain).ok());
  EXPECT_EQ(host_.device().counts().live_objects(), 0U);
}

TEST_F(Objects, NamesAreUniqueForEachOwner) {
  Must(host_->memory().CreateDomain(kAlice, "pd", ""));
  EXPECT_TRUE(
      Fails(host_->memory().CreateDomain(kAlice, "pd", ""), Code::kAlreadyExists, "another name"));
  Must(host_->memory().CreateDomain(kBob, "pd", ""));
  EXPECT_TRUE(Fails(host_->objects().Get<Domain>(kAdmin, {.name = "pd"}), Code::kInvalidArgument,
                    "handle"));
}

TEST_F(Objects, StaleHandleNeverReachesTheSlotsNextOwner) {
  const uint64_t stale = Must(host_->memory().CreateDomain(kAlice, "", "")).handle;
  Must(host_->objects().Delete(kAlice, Kind::kProtectionDomain, {stale}));
  const uint64_t fresh = Must(host_->memory().CreateDomain(kAlice, "", "")).handle;
  ASSERT_EQ(engine::SlotOf(fresh), engine::SlotOf(stale));
  EXPECT_TRUE(Fails(host_->objects().Get<Domain>(kAlice, {stale}), Code::kNotFound, "deleted"));
  EXPECT_TRUE(
      Fails(host_->objects().Get<Region>(kAlice, {fresh}), Code::kNotFound, "memory region"));
}

TEST_F(Objects, RingsHaveOneClientWhichIsTheirOwner) {
  const Client client = host_.Open();
  const uint64_t queue = client.info.queue_pair.handle;
  EXPECT_TRUE(Fails(host_->objects().Attach(kAlice, Kind::kQueuePair, queue),
                    Code::kFailedPrecondition, "attached by alice"));
  for (const Caller& other : {kBob, kAdmin}) {
    EXPECT_TRUE(
        Fails(host_->objects().Attach(other, Kind::kMemoryRegion, client.info.region.handle),
              Code::kNotFound, ""));
  }
}

TEST_F(Objects, AnothersRegionCannotBeSentFrom) {
  Client alice = host_.Open();
  const Client bob = host_.Open(0, kBob);
  alice.Post(rings::SendEntry{
      .region = bob.info.region.handle, .peer = host_.Insert(alice, Nobody(1)), .length = 8});
  EXPECT_EQ(alice.Await(1)[0].cause, rings::Cause::kUnknownRegion);
}

TEST_F(Objects, DeleteOfOneInUseNamesItsUsers) {
  Client client = host_.Open();
  host_.Listen(client);
  const EndpointInfo& info = client.info;
  const std::vector<std::pair<Kind, uint64_t>> used = {
      {Kind::kMemoryRegion, info.region.handle},
      {Kind::kAddressVector, info.vector.handle},
      {Kind::kCompletionQueue, info.completion_queue.handle},
      {Kind::kProtectionDomain, info.domain.handle}};
  for (const auto& [kind, handle] : used) {
    EXPECT_TRUE(Fails(host_->objects().Delete(kAlice, kind, {handle}), Code::kFailedPrecondition,
                      info.queue_pair.name));
  }
  Must(host_->objects().Delete(kAlice, Kind::kQueuePair, {info.queue_pair.handle}));
  EXPECT_EQ(client.rings().failure(), rings::Failure::kDeleted);
  for (const auto& [kind, handle] : used)
    EXPECT_TRUE(host_->objects().Delete(kAlice, kind, {handle}).ok());
  EXPECT_TRUE(host_.BecomesEmpty());
}

TEST_F(Objects, FailedCreatesLeaveNothing) {
  const Ref domain{Must(host_->memory().CreateDomain(kAlice, "", "")).handle};
  const Ref completions{Must(host_->queues().CreateCompletionQueue(kAlice, {.depth = 512})).handle};
  const std::vector<std::pair<FakeCall, std::function<absl::Status()>>> creates = {
      {FakeCall::kCreateProtectionDomain,
       [&] { return host_->memory().CreateDomain(kAlice, "x", "").status(); }},
      {FakeCall::kRegister,
       [&] { return host_->memory().CreateRegion(kAlice, "x", domain, 1).status(); }},
      {FakeCall::kCreateCompletionQueue,
       [&] { return host_->queues().CreateCompletionQueue(kAlice, {"x"}).status(); }},
      {FakeCall::kCreateQueuePair,
       [&] {
         return host_->queues().CreateQueuePair(kAlice, {"x", domain, completions}).status();
       }},
      {FakeCall::kCreateAddressHandle, [&] {
         return host_->addresses().CreateAddressHandle(kAlice, "x", domain, Nobody(1), {}).status();
       }}};
  for (const auto& [call, create] : creates) {
    const auto objects = host_->statistics().Status().objects;
    const size_t on_device = host_.device().counts().live_objects();
    host_.device().FailNext(call, absl::InternalError("firmware"));
    EXPECT_TRUE(Fails(create(), Code::kInternal, "firmware"));
    EXPECT_EQ(host_->statistics().Status().objects, objects);
    EXPECT_EQ(host_.device().counts().live_objects(), on_device);
    EXPECT_TRUE(create().ok()) << "the name and the room are still free";
  }
}

TEST_F(Objects, MemlockIsFreeAgainOnceARegionHasGone) {
  const Ref alices{Must(host_->memory().CreateDomain(kAlice, "", "")).handle};
  const Ref bobs{Must(host_->memory().CreateDomain(kBob, "", "")).handle};
  Must(host_->memory().CreateRegion(kAlice, "", alices, 1 << 20));
  EXPECT_TRUE(
      Fails(host_->memory().CreateRegion(kBob, "", bobs, 1), Code::kResourceExhausted, "memlock"));
  host_->objects().RemoveOwner(kAlice.owner);
  EXPECT_TRUE(host_->memory().CreateRegion(kBob, "", bobs, 1 << 20).ok());
}

TEST_F(Objects, BadRequestsNameTheCause) {
  const Client client = host_.Open();
  const Ref domain{Must(host_->memory().CreateDomain(kAlice, "", "")).handle};
  const Ref completions{client.info.completion_queue.handle};
  const auto queue_pair = [&](QueuePairRequest request) {
    request.domain = domain;
    request.completion_queue = completions;
    return host_->queues().CreateQueuePair(kAlice, request);
  };
  constexpr Code kInvalid = Code::kInvalidArgument;
  EXPECT_TRUE(
      Fails(host_->memory().CreateDomain(kAlice, "", "mlx9"), Code::kNotFound, "from fake0:1"));
  EXPECT_TRUE(Fails(host_->memory().CreateRegion(kAlice, "", domain, 0), kInvalid, "64 GiB"));
  EXPECT_TRUE(
      Fails(host_->memory().CreateRegion(kAlice, "", domain, UINT64_MAX), kInvalid, "64 GiB"));
  EXPECT_TRUE(
      Fails(host_->queues().CreateCompletionQueue(kAlice, {.depth = ~0U}), kInvalid, "65536"));
  EXPECT_TRUE(Fails(queue_pair({.send_depth = 1025}), kInvalid, "limit of 1024"));
  EXPECT_TRUE(Fails(queue_pair({.qkey = kTransportQkey}), kInvalid, "Q_Key"));
  EXPECT_TRUE(Fails(queue_pair({.vector = client.vector()}), kInvalid, "use a vector of"));
  EXPECT_TRUE(Fails(host_->addresses().CreateVector(kAlice, "", domain, "", {.gid_index = 9}),
                    kInvalid, "index 9"));

  Must(host_->ports().AddPort(
      std::make_unique<testing::FakeDevice>(fabric_, FakeOptions{.name = "fake1"}, 2)));
  const Ref elsewhere{Must(host_->memory().CreateDomain(kAlice, "", "fake1")).handle};
  EXPECT_TRUE(Fails(host_->queues().CreateQueuePair(kAlice, {"", elsewhere, completions}), kInvalid,
                    "one device"));
}

TEST_F(Objects, QueuePairIsAdmittedOnlyIfItsCompletionQueueHoldsAllItsWork) {
  const Ref domain{Must(host_->memory().CreateDomain(kAlice, "", "")).handle};
  const Ref completions{Must(host_->queues().CreateCompletionQueue(kAlice, {.depth = 15})).handle};
  const auto create = [&](uint32_t sends, uint32_t receives) {
    return host_->queues().CreateQueuePair(kAlice, {"", domain, completions, {}, sends, receives});
  };
  const QueuePairInfo first = Must(create(5, 4));
  EXPECT_EQ(first.shape.send_depth, 8U);
  EXPECT_TRUE(Fails(create(4, 1), Code::kResourceExhausted, "room for 4 of its depth of 16"));
  EXPECT_TRUE(create(2, 2).ok());
  Must(host_->objects().Delete(kAlice, Kind::kQueuePair, {first.handle}));
  EXPECT_TRUE(create(8, 4).ok());
}

TEST_F(Objects, CompletionVectorChoosesTheEngineAndOtherwiseTheLeastUsed) {
  const auto engine = [&](std::optional<uint32_t> vector) {
    return Must(host_->queues().CreateCompletionQueue(kAlice, {.completion_vector = vector}))
        .engine;
  };
  EXPECT_EQ(engine(0), 0U);
  EXPECT_EQ(engine(4), 0U);
  EXPECT_EQ(engine(UINT32_MAX), 1U);
  EXPECT_EQ(engine(std::nullopt), 1U);
}

TEST_F(Objects, PagesGoOnAfterADeletedObjectAndIntoAReusedSlot) {
  for (const char* name : {"a", "b", "c"}) Must(host_->memory().CreateDomain(kAlice, name, ""));
  const std::vector<DomainInfo> first = host_->objects().List<Domain>(kAlice, 0, 2);
  ASSERT_EQ(first.size(), 2U);
  Must(host_->objects().Delete(kAlice, Kind::kProtectionDomain, {.name = "b"}));
  Must(host_->memory().CreateDomain(kAlice, "d", ""));
  using ::testing::Field;
  EXPECT_THAT(host_->objects().List<Domain>(kAlice, first.back().handle, 5),
              ElementsAre(Field(&DomainInfo::name, "c"), Field(&DomainInfo::name, "d")));
}

TEST_F(Objects, OwnerGoesWithItsTrafficInFlightAndTakesNothingElse) {
  Client alice = host_.Open(), bob = host_.Open(1, kBob);
  host_.Listen(alice, 8);
  host_.device().SetNeighbour(Nobody(2).gid, Neighbour::kBlocked);
  host_.device().HoldSends();
  alice.Send(host_.Insert(alice, Nobody(1)));
  alice.Send(host_.Insert(alice, Nobody(2)));
  bob.Send(host_.Insert(bob, alice.address()));
  EXPECT_TRUE(Eventually([&] {
    const testing::FakeCounts counts = host_.device().counts();
    return counts.held_sends == 2 && counts.blocked_creations == 1;
  }));

  host_->objects().RemoveOwner(kAlice.owner);
  EXPECT_EQ(alice.rings().failure(), rings::Failure::kDeleted);
  EXPECT_TRUE(
      Fails(host_->memory().CreateDomain(kAlice, "", ""), Code::kUnauthenticated, "has ended"));
  host_.device().ReleaseSends();
  host_.device().SetNeighbour(Nobody(2).gid, Neighbour::kReachable);
  EXPECT_EQ(bob.Await(1)[0].status, 0);
  host_->objects().RemoveOwner(kBob.owner);
  EXPECT_TRUE(Eventually([&] { return host_.device().counts().live_objects() == 0; }));
}

TEST_F(Objects, HaltedQueuePairIsResetUnderItsNumber) {
  Client a = host_.Open(), b = host_.Open();
  host_.Listen(a);
  host_.device().HaltQueuePair(a.address().qpn);
  EXPECT_EQ(a.Await(1)[0].cause, rings::Cause::kFlushed);
  host_.Listen(a);
  b.Send(host_.Insert(b, a.address()), "again");
  EXPECT_EQ(a.Await(1)[0].text, "again");
  EXPECT_EQ(host_.device().counts().resets, 1U);
}

TEST_F(Objects, FailedQueuePairLeavesTheDeviceAndStaysListed) {
  Client client = host_.Open();
  host_.Listen(client);
  client.Post(rings::SendEntry{.flags = 0xff});
  EXPECT_TRUE(Eventually([&] { return host_.device().counts().queue_pairs == 0; }));
  const Ref queue{client.info.queue_pair.handle};
  EXPECT_EQ(Must(host_->objects().Get<QueuePair>(kAlice, queue)).failure,
            rings::Failure::kBadEntry);
  EXPECT_TRUE(host_->objects().Delete(kAlice, Kind::kQueuePair, queue).ok());
}

TEST_F(Objects, PortThatIsDownOrRemovedRefusesCreatesWithTheReason) {
  host_.ChangePort([](device::PortState& port) { port.active = false; });
  EXPECT_TRUE(
      Fails(host_->memory().CreateDomain(kAlice, "", ""), Code::kFailedPrecondition, "is down"));
  host_.ChangePort([](device::PortState& port) { port.active = true; });
  EXPECT_TRUE(host_->memory().CreateDomain(kAlice, "", "").ok());
  host_.device().Remove();
  host_->ports().RefreshPorts();
  EXPECT_TRUE(
      Fails(host_->ports().ListPorts().at(0).problem, Code::kFailedPrecondition, "removed"));
}

TEST(Resources, RefusesACpuThatDoesNotExist) {
  EXPECT_TRUE(Fails(Resources::Start({os::AllowedCpus().front(), CPU_SETSIZE - 1}, {}),
                    Code::kInvalidArgument, "choose from"));
}

class DeviceSelection : public ::testing::Test {
 protected:
  // A "!" marks a device that must open.
  std::vector<std::string> Select(const std::vector<std::string>& specs) {
    std::vector<std::string> names;
    for (const auto& each : Must(device::SelectDevices(specs, ports_))) {
      const std::string port = each.verbs.name + ":" + std::to_string(each.verbs.port);
      names.push_back((each.soft.empty() ? port : each.soft) +
                      (each.netdev.empty() ? "" : "@" + each.netdev) + (each.named ? "!" : ""));
    }
    return names;
  }

  std::vector<device::VerbsPort> ports_ = {
      {"mlx4_0", 1, {"eth1", "eth1.7"}}, {"mlx4_0", 2, {"eth2"}}, {"rxe0", 1, {"eth2"}}};
};

TEST_F(DeviceSelection, SoftIsTheDefaultOnlyOnAHostWithNoDevice) {
  EXPECT_THAT(Select({}), ElementsAre("mlx4_0:1", "mlx4_0:2", "rxe0:1"));
  ports_ = {{.name = "broken0", .usable = absl::PermissionDeniedError("no")}};
  EXPECT_THAT(Select({}), ElementsAre("broken0:1"));
  ports_.clear();
  EXPECT_THAT(Select({}), ElementsAre("127.0.0.1!"));
}

TEST_F(DeviceSelection, TakesDevicesPortsInterfacesAndSoftAddresses) {
  EXPECT_THAT(Select({"mlx4_0"}), ElementsAre("mlx4_0:1", "mlx4_0:2"));
  EXPECT_THAT(Select({"rxe0", " mlx4_0:2\r"}), ElementsAre("rxe0:1!", "mlx4_0:2!"));
  EXPECT_THAT(Select({"netdev=eth1.7"}), ElementsAre("mlx4_0:1@eth1.7!"));
  EXPECT_THAT(Select({"NETDEV=eth2"}), ElementsAre("mlx4_0:2@eth2", "rxe0:1@eth2"));
  EXPECT_THAT(Select({"Soft:::1"}), ElementsAre("::1!"));
}

TEST_F(DeviceSelection, APatternTakesThePortsThatAreLeft) {
  EXPECT_THAT(Select({"mlx4_*"}), ElementsAre("mlx4_0:1", "mlx4_0:2"));
  EXPECT_THAT(Select({"rxe0", "*:1", "r*"}), ElementsAre("rxe0:1!", "mlx4_0:1"));
  EXPECT_THAT(Select({"netdev=eth1.*"}), ElementsAre("mlx4_0:1@eth1.7"));
  EXPECT_TRUE(Fails(device::SelectDevices({"r*", "r*"}, ports_), Code::kInvalidArgument, "twice"));
  EXPECT_TRUE(
      Fails(device::SelectDevices({"r*", "rxe0"}, ports_), Code::kInvalidArgument, "twice"));
}

TEST_F(DeviceSelection, ASubnetTakesThePortsThatHaveAnAddressThere) {
  ports_.push_back({"rxe1", 1, {"lo"}});
  EXPECT_THAT(Select({"subnet=127.0.0.0/8"}), ElementsAre("rxe1:1"));
  EXPECT_THAT(Select({"soft:subnet=127.0.0.0/8,rail=a"}), ElementsAre("127.0.0.1!"));
  EXPECT_TRUE(Fails(device::SelectDevices({"subnet=127.9.0.0/16"}, ports_), Code::kNotFound,
                    "no interface"));
  for (const char* spec : {"subnet=127.0.0.0", "subnet=127.0.0.0/33", "subnet=lo/8"}) {
    EXPECT_TRUE(
        Fails(device::SelectDevices({spec}, ports_), Code::kInvalidArgument, "10.1.0.0/16"));
  }
}

TEST_F(DeviceSelection, TakesAPciAddressOrGuidAsToolsPrintIt) {
  const std::filesystem::path sysfs = ::testing::TempDir() + "sysfs-" + std::to_string(getpid());
  std::filesystem::create_directories(sysfs / "rxe0");
  std::filesystem::create_symlink("../../../0000:3b:00.1", sysfs / "rxe0/device");
  std::ofstream(sysfs / "rxe0/node_guid") << "0c42:a103:0012:3456\n";
  for (const char* spec :
       {"pci=0000:3b:00.1", "PCI=3B:00.1", "guid=0c42:a103:0012:3456", "guid=0x0C42A10300123456"}) {
    const auto selected = Must(device::SelectDevices({spec}, ports_, sysfs));
    ASSERT_EQ(selected.size(), 1);
    EXPECT_EQ(selected[0].verbs.name, "rxe0");
  }
  EXPECT_FALSE(device::SelectDevices({"pci=3b:00.0"}, ports_, sysfs).ok());
  std::filesystem::remove_all(sysfs);
}

TEST_F(DeviceSelection, RefusesWhatMatchesNothingOrTwice) {
  for (const char* spec : {"mlx4_0:3", "soft:", "netdev=eth9", ""}) {
    EXPECT_TRUE(Fails(device::SelectDevices({spec}, ports_), Code::kNotFound, "rxe0:1 (eth2)"));
  }
  EXPECT_TRUE(Fails(device::SelectDevices({"rxe0"}, {}), Code::kNotFound, "has none"));
  EXPECT_TRUE(Fails(device::SelectDevices({"mlx4_0", "netdev=eth1"}, ports_),
                    Code::kInvalidArgument, "twice"));
}

}  // namespace
}  // namespace rdmad::resources
