// Other suites rely on the fake to catch their mistakes, so check that it does.
#include <future>

#include "dataplane/device/grh.h"
#include "tests/support/fake_device.h"
#include "tests/unit/device/harness.h"

namespace rdmad::testing {
namespace {

using absl::StatusCode;
using device::SendRequest;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Fake : public ::testing::Test {
 protected:
  Host::Opener With(const FakeOptions& options) {
    return [this, options](const auto&) { return std::make_unique<FakeDevice>(fabric_, options); };
  }
  FakeDevice& fake() const { return static_cast<FakeDevice&>(*host_.device); }
  SendRequest ToB(const std::string& payload) { return a_.MakeSend(*self_, b_.qpn(), payload); }

  void ExpectHalts(const SendRequest& request, uint8_t status) {
    a_.PostReceives(1);
    a_.SendAll({request, ToB("next")});
    const auto sent = a_.AwaitSent(2);
    ASSERT_EQ(sent.size(), 2u);
    EXPECT_EQ(sent[0].status, status);
    EXPECT_TRUE(sent[0].halted);
    EXPECT_GT(sent[0].length, a_.mtu) << "junk";
    EXPECT_EQ(sent[1].status, device::kFlushed);
    EXPECT_THAT(a_.AwaitPayloads(1), ElementsAre("status 5"));
    EXPECT_EQ(a_.pair->Reset(), absl::OkStatus());
  }

  FakeFabric fabric_;
  Host host_{With({})};
  std::unique_ptr<device::AddressHandle> self_ = host_.Reach(host_.address());
  Endpoint a_{host_, 4};
  Endpoint b_{host_, 4};
};

TEST_F(Fake, FreesSendSlotsOnlyWhenALaterCompletionIsPolled) {
  std::vector<SendRequest> burst = {ToB("1"), ToB("2"), ToB("3"), ToB("4")};
  for (size_t i = 0; i < 3; ++i) burst[i].signalled = false;
  a_.SendAll(burst);
  EXPECT_EQ(a_.AwaitSent(1).size(), 1u);
  a_.SendAll(burst);
  EXPECT_THAT(fabric_.violations(), IsEmpty());
  EXPECT_EQ(fake().counts().doorbells, 2u);
  EXPECT_EQ(fake().counts().sends, 8u);
  EXPECT_EQ(fake().counts().signalled_sends, 2u);

  EXPECT_EQ(a_.pair->PostSends({&burst[3], 1}), 0u);
  EXPECT_THAT(fabric_.violations(), ElementsAre(HasSubstr("send queue overfilled")));
}

TEST_F(Fake, HaltsOnEachBadSend) {
  ExpectHalts(ToB(Pattern(a_.mtu + 1, 0)), device::kLocalLengthError);
  SendRequest request = ToB("x");
  request.key = b_.region->key();
  ExpectHalts(request, device::kLocalProtectionError);
  request = ToB("xx");
  request.data = &a_.memory.back();
  ExpectHalts(request, device::kLocalProtectionError);
  const auto one_hop = host_.Reach(host_.address(), {.hop_limit = 1});
  ExpectHalts(a_.MakeSend(*one_hop, b_.qpn(), "x"), device::kLocalOperationError);
  EXPECT_THAT(fabric_.violations(), IsEmpty());
}

TEST_F(Fake, AShortBufferHaltsTheReceiver) {
  device::ReceiveRequest request = b_.MakeReceive();
  request.length = 2;
  ASSERT_EQ(b_.pair->PostReceives({&request, 1}), 1u);
  b_.PostReceives(1);
  a_.Send(ToB("long"));
  EXPECT_THAT(b_.AwaitPayloads(2), ElementsAre("status 1", "status 5"));
}

TEST_F(Fake, SpoilsAGrhAtTheNextPost) {
  b_.PostReceives(1);
  const Gid other = MakeGid("192.0.2.99");
  fake().InjectPacket({.source = MakeGid("192.0.2.7"), .destination = other, .qpn = b_.qpn()});
  const uint8_t* grh = b_.AwaitReceived(1).at(0).grh;
  EXPECT_EQ(grh[0] >> 4, 6) << "junk that looks like IPv6";
  EXPECT_TRUE(device::ParseGrh(grh).destination == other);
  b_.PostReceives(1);
  EXPECT_FALSE(device::ParseGrh(grh).destination == other);
}

TEST_F(Fake, AnOverrunBreaksTheCompletionQueue) {
  for (uint64_t id = 0; id <= 2 * a_.depth; ++id) fake().InjectCompletion(a_.qpn(), {.id = id});
  std::array<device::Completion, 1> one;
  EXPECT_LT(a_.queue->Poll(one), 0);
  EXPECT_FALSE(a_.queue->Arm());
  EXPECT_THAT(fabric_.violations(), ElementsAre(HasSubstr("overflowed")));
}

TEST_F(Fake, RecordsObjectsDestroyedUnderPostedWork) {
  a_.Send(ToB("completed but not polled"));
  self_.reset();
  b_.PostReceives(1);
  b_.region.reset();
  EXPECT_THAT(fabric_.violations(), ElementsAre(HasSubstr("address handle was destroyed"),
                                                HasSubstr("memory region was destroyed")));
}

TEST_F(Fake, RecordsParentsDestroyedFirst) {
  a_.queue.reset();
  host_.domain.reset();
  host_.device.reset();
  EXPECT_THAT(fabric_.violations(),
              ElementsAre(HasSubstr("completion queue was destroyed"),
                          HasSubstr("protection domain was destroyed"), HasSubstr("device was")));
}

TEST_F(Fake, RecordsBadPosts) {
  SendRequest request = ToB("x");
  request.signalled = false;
  a_.Send(request);
  const auto foreign_domain = fake().CreateProtectionDomain().value();
  const auto foreign = foreign_domain->CreateAddressHandle(host_.RouteTo(host_.address())).value();
  a_.Send(a_.MakeSend(*foreign, b_.qpn(), "x"));
  b_.pair->Stop();
  const std::vector<device::ReceiveRequest> five(5, b_.MakeReceive());
  EXPECT_EQ(b_.pair->PostReceives(five), 4u);
  EXPECT_THAT(fabric_.violations(),
              ElementsAre(HasSubstr("unsignalled"), HasSubstr("its protection domain"),
                          HasSubstr("outside Start()"), HasSubstr("receive queue overfilled")));
}

TEST_F(Fake, LimitsAddressHandlesAndPinnedPages) {
  const Host small(With({.max_address_handles = 1, .memlock_bytes = 8192}));
  auto handle = small.Reach(small.address());
  const Route route = small.RouteTo(small.address());
  EXPECT_EQ(small.domain->CreateAddressHandle(route).status().code(),
            StatusCode::kResourceExhausted);
  handle.reset();
  EXPECT_TRUE(small.domain->CreateAddressHandle(route).ok());

  std::array<std::byte, 1> byte;
  const auto first = small.domain->Register(byte).value();
  const auto second = small.domain->Register(byte).value();
  EXPECT_EQ(small.domain->Register(byte).status().code(), StatusCode::kResourceExhausted);
}

TEST_F(Fake, HoldsSendsAndFlushesThemOnAHalt) {
  Host far(With({.name = "fake1", .gid = MakeGid("192.0.2.2")}));
  const auto handle = host_.Reach(far.address());
  Endpoint receiver(far);
  receiver.PostReceives(2);
  fake().HoldSends();
  a_.Send(a_.MakeSend(*handle, receiver.qpn(), "released"));
  b_.Send(b_.MakeSend(*handle, receiver.qpn(), "flushed"));
  EXPECT_EQ(fake().counts().held_sends, 2u);
  EXPECT_THAT(receiver.AwaitPayloads(0), IsEmpty());
  fake().HaltQueuePair(b_.qpn());
  fake().ReleaseSends();
  EXPECT_THAT(receiver.AwaitPayloads(1), ElementsAre("released"));
  EXPECT_EQ(b_.AwaitSent(1).at(0).status, device::kFlushed);
}

TEST_F(Fake, StopsAChainPartWay) {
  fake().RefuseSendsAfter(a_.qpn(), 1);
  const std::vector burst = {ToB("1"), ToB("2")};
  EXPECT_EQ(a_.pair->PostSends(burst), 1u);
  EXPECT_EQ(a_.pair->PostSends(burst), 0u);
  EXPECT_EQ(a_.pair->Reset(), absl::OkStatus());
  EXPECT_EQ(a_.pair->PostSends(burst), 2u);
  EXPECT_EQ(a_.AwaitSent(3).size(), 3u) << "one is from before the reset";
}

TEST_F(Fake, ABlockedNeighbourDelaysNoOther) {
  const Route route = host_.RouteTo({.gid = MakeGid("192.0.2.9")});
  fake().SetNeighbour(route.destination, Neighbour::kBlocked);
  auto blocked = std::async([&] { return host_.domain->CreateAddressHandle(route).status(); });
  EXPECT_TRUE(Eventually([&] { return fake().counts().blocked_creations == 1; }));
  EXPECT_NE(host_.Reach(host_.address()), nullptr);
  fake().SetNeighbour(route.destination, Neighbour::kUnreachable);
  EXPECT_EQ(blocked.get().code(), StatusCode::kUnavailable);
  EXPECT_EQ(fake().counts().address_handle_creations, 3u);
}

TEST_F(Fake, AMovedGidRaisesAnEventAndSpoilsOldRoutes) {
  const Route route = host_.RouteTo(host_.address());
  device::PortState moved = host_.port;
  moved.gids.entries.back().index = 9;
  fake().SetPort(moved);
  EXPECT_TRUE(IsReadable(fake().event_descriptor()));
  EXPECT_TRUE(fake().QueryPort().value() == moved);
  EXPECT_FALSE(IsReadable(fake().event_descriptor()));
  EXPECT_EQ(host_.domain->CreateAddressHandle(route).status().code(), StatusCode::kUnavailable);
  fake().Remove();
  EXPECT_EQ(fake().QueryPort().status().code(), StatusCode::kNotFound);
}

TEST_F(Fake, FailsOneCallAndCountsLiveObjects) {
  EXPECT_EQ(fake().counts().live_objects(), 8u);
  fake().FailNext(FakeCall::kCreateQueuePair, absl::InternalError("on purpose"));
  EXPECT_EQ(host_.domain->CreateQueuePair(*a_.queue, {1, 1}).status().message(), "on purpose");
  const auto pair = host_.domain->CreateQueuePair(*a_.queue, {1, 1}).value();
  EXPECT_EQ(fake().counts().live_objects(), 9u);
}

}  // namespace
}  // namespace rdmad::testing
