// Message endpoints on real engines and the strict fake.
#include "tests/unit/resources/host.h"

namespace rdmad::resources {
namespace {

class MessagesTest : public FabricTest, public ::testing::WithParamInterface<LinkLayer> {
 protected:
  static Client OpenMessages(Host& host, uint32_t engine = 0) {
    return host.Open(engine, kAlice, nullptr, true);
  }

  static FakeOptions Port(uint16_t number, uint32_t mtu) {
    const std::string subnet = GetParam() == LinkLayer::kInfiniBand ? "fe80::" : "192.0.2.";
    return {.link_layer = GetParam(),
            .gid = MakeGid(subnet + std::to_string(number)),
            .lid = number,
            .mtu = mtu};
  }

  Host near_{fabric_, Port(1, 1024), "", {.unreachable_after = std::chrono::milliseconds(500)}};
  Host far_{fabric_, Port(2, 512)};
  Client ann_ = OpenMessages(near_);
  Client bob_ = OpenMessages(far_);
  uint64_t to_bob_ = near_.Insert(ann_, bob_.address());
};

INSTANTIATE_TEST_SUITE_P(Links, MessagesTest,
                         ::testing::Values(LinkLayer::kEthernet, LinkLayer::kInfiniBand));

TEST_P(MessagesTest, WaitForABufferAndNameTheirSender) {
  ann_.Send(to_bob_, "early");
  ASSERT_TRUE(Eventually([&] { return far_.Count("stall_receiver_full") == 1; }));
  bob_.Receive(2);
  const Done first = bob_.Await(1)[0];
  EXPECT_EQ(first.text, "early");
  EXPECT_EQ(first.flags, rings::kStranger);
  EXPECT_EQ(first.peer, ann_.address().incarnation);
  EXPECT_EQ(ann_.Await(1)[0].status, 0);

  const uint64_t to_ann = far_.Insert(bob_, ann_.address());
  const std::string flowed(500, 'f');  // Too large for one packet at the smaller MTU.
  EXPECT_EQ(ann_.SendAndWait(to_bob_, flowed).status, 0);
  const Done second = bob_.Await(1)[0];
  EXPECT_EQ(second.text, flowed);
  EXPECT_EQ(second.peer, to_ann);
}

TEST_P(MessagesTest, OutliveAResetOfEitherQueuePair) {
  bob_.Receive(3);
  EXPECT_EQ(ann_.SendAndWait(to_bob_, "one").status, 0);
  near_.device().HaltQueuePair(ann_.address().qpn);
  EXPECT_EQ(ann_.SendAndWait(to_bob_, "two").status, 0);
  far_.device().HaltQueuePair(bob_.address().qpn);
  EXPECT_EQ(ann_.SendAndWait(to_bob_, "three").status, 0);
  EXPECT_THAT(testing::Texts(bob_.Await(3)), ElementsAre("one", "two", "three"));
  EXPECT_EQ(near_.Count("queue_resets") + far_.Count("queue_resets"), 2U);
}

TEST_P(MessagesTest, WithinOneEngineNeverTouchTheDevice) {
  Client cat = OpenMessages(near_);
  cat.Receive(1);
  EXPECT_EQ(ann_.SendAndWait(near_.Insert(ann_, cat.address()), "near").status, 0);
  EXPECT_EQ(cat.Await(1)[0].text, "near");
  EXPECT_EQ(near_.device().counts().sends, 0U);
}

TEST_P(MessagesTest, TrySeveralTimesBeforeAHostIsUnreachable) {
  near_.device().SetNeighbour(bob_.address().gid, Neighbour::kUnreachable);
  const Done failure = ann_.SendAndWait(to_bob_);
  EXPECT_EQ(failure.cause, rings::Cause::kUnreachable);
  EXPECT_EQ(failure.flags & rings::kMaybeDelivered, 0);
  EXPECT_GT(near_.device().counts().address_handle_creations, transport::kPaths);
}

TEST_P(MessagesTest, KeepTheirRegionInUse) {
  ann_.Send(to_bob_);
  ASSERT_TRUE(Eventually([&] { return far_.Count("stall_receiver_full") == 1; }));
  const Ref region{ann_.info.region.handle};
  EXPECT_EQ(near_->objects().Delete(kAlice, Kind::kMemoryRegion, region).code(),
            Code::kFailedPrecondition);
  far_->objects().RemoveOwner(kAlice.owner);
  EXPECT_EQ(ann_.Await(1)[0].cause, rings::Cause::kPeerClosed);
  EXPECT_TRUE(near_->objects().Delete(kAlice, Kind::kMemoryRegion, region).ok());
}

TEST_P(MessagesTest, AndDatagramsDoNotMix) {
  Client plain = near_.Open();
  EXPECT_EQ(plain.SendAndWait(near_.Insert(plain, bob_.address())).cause,
            rings::Cause::kWrongService);
  EXPECT_EQ(ann_.SendAndWait(near_.Insert(ann_, plain.address())).cause,
            rings::Cause::kWrongService);
}

TEST_P(MessagesTest, AClaimOfNothingFailsThatEndpointAlone) {
  Client rogue = OpenMessages(far_);
  rogue.Post(rings::ReceiveEntry{.flags = rings::kClaim});
  ASSERT_TRUE(Eventually([&] { return rogue.rings().failure() == rings::Failure::kBadEntry; }));
  bob_.Receive(1);
  EXPECT_EQ(ann_.SendAndWait(to_bob_).status, 0);
}

}  // namespace
}  // namespace rdmad::resources
