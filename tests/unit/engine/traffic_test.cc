// Sends and receives while nothing is broken.
#include "tests/unit/engine/rig.h"

namespace rdmad::engine {
namespace {

using std::chrono::hours;

using Sends = EngineTest;
using Receives = EngineTest;
using LocalDelivery = EngineTest;

TEST_F(Sends, CarryPayloadImmediateAndSender) {
  Queue &a = Open(), &b = Open();
  const uint64_t to_b = Connect(a, b), from_a = AddPeer(b, a.spec.address);
  b.Receive(3);
  Settle();
  a.Send(to_b, "hello", rings::kSignalled | rings::kHasImmediate, 42);
  a.Send(to_b, "");
  a.Send(to_b, std::string(kMtu, 'm'));
  EXPECT_THAT(Drain(a), ElementsAre(Succeeded(1), Succeeded(2), Succeeded(3)));

  const std::vector<Done> got = b.Poll();
  ASSERT_THAT(Texts(got), ElementsAre("hello", "", std::string(kMtu, 'm')));
  EXPECT_EQ(got[0].peer, from_a);
  EXPECT_EQ(got[0].queue, b.spec.shape.id);
  EXPECT_EQ(got[0].flags, rings::kHasImmediate);
  EXPECT_EQ(got[0].immediate, 42U);
  EXPECT_EQ(got[1].flags, 0);
  EXPECT_EQ(got[1].immediate, 0U);
  EXPECT_EQ(Count(Counter::kBytesSent), 5 + kMtu);
  EXPECT_EQ(Count(Counter::kBytesReceived), 5 + kMtu);
}

TEST_F(Sends, EachBatchIsOneDoorbellWithOneSignalledRequest) {
  Queue& a = Open({.send_depth = 256});
  const uint64_t peer = Connect(a, Open());
  for (uint32_t i = 0; i < 2 * kBudget + 1; ++i) a.Send(peer);
  EXPECT_EQ(Drain(a).size(), 2 * kBudget + 1);
  EXPECT_EQ(device_.counts().doorbells, 3U);
  EXPECT_EQ(device_.counts().signalled_sends, 3U);
}

TEST_F(Sends, SignalledOneRetiresTheUnsignalledBeforeIt) {
  Queue& a = Open({.send_depth = 4, .receive_depth = 1, .completion_depth = 4});
  const uint64_t peer = Connect(a, Open());
  for (int lap = 1; lap <= 20; ++lap) {
    for (int i = 0; i < 3; ++i) a.Send(peer, "x", kUnsignalled);
    EXPECT_THAT(Drain(a), IsEmpty());
    EXPECT_EQ(a.rings().send_room(), 1U);
    a.Send(peer);
    ASSERT_THAT(Drain(a), ElementsAre(Succeeded(4 * lap)));
    ASSERT_EQ(a.rings().send_room(), 4U);
  }
}

TEST_F(Sends, UseTheEntryAsItWasWhenAccepted) {
  Queue &a = Open(), &b = Open();
  const uint64_t peer = AddPeer(a, b.spec.address);
  b.Receive();
  a.Send(peer, "kept");
  Settle();
  *a.spec.shape.sends(a.spec.rings.get()) = {.user_data = 9, .offset = 1 << 30, .length = 99};
  PeersOf(a).SetRoute(peer, DeviceRoute(b));
  EXPECT_THAT(Drain(a), ElementsAre(Succeeded(1)));
  EXPECT_THAT(Texts(b.Poll()), ElementsAre("kept"));
}

TEST_F(Sends, BadOnesFailAloneAndNeverReachTheDevice) {
  Queue &a = Open(), &b = Open();
  const uint64_t peer = Connect(a, b), removed = Connect(a, b), region = a.parts().region;
  const uint64_t narrow = AddPeer(a, {.gid = far_gid_, .qpn = 9, .mtu = 100});
  const uint64_t foreign = AddRegion(loops_[0], {a.parts().buffers, kMtu}, kDomain + 1);
  PeersOf(a).Remove(removed);
  const std::vector<std::pair<rings::SendEntry, Cause>> cases = {
      {{.region = region, .peer = peer, .length = kMtu + 1}, Cause::kTooLong},
      {{.region = region, .peer = narrow, .length = 101}, Cause::kTooLong},
      {{.region = region, .peer = rings::kNoPeer}, Cause::kUnknownPeer},
      {{.region = region, .peer = removed}, Cause::kUnknownPeer},
      {{.region = region, .peer = peer + kSlots}, Cause::kUnknownPeer},
      {{.region = region, .peer = UINT64_MAX}, Cause::kUnknownPeer},
      {{.region = 0, .peer = peer}, Cause::kUnknownRegion},
      {{.region = region + kSlots, .peer = peer}, Cause::kUnknownRegion},
      {{.region = foreign, .peer = peer}, Cause::kUnknownRegion},
      {{.region = region, .offset = 32 * kMtu - 1, .peer = peer, .length = 2}, Cause::kOutOfBounds},
      {{.region = region, .offset = UINT64_MAX, .peer = peer, .length = 2}, Cause::kOutOfBounds}};
  for (auto [entry, cause] : cases) {
    entry.flags = kUnsignalled;  // A failure completes all the same.
    a.Post(entry);
  }
  const uint64_t good = a.Send(peer);

  const std::vector<Done> got = Drain(a);
  ASSERT_EQ(got.size(), good);
  for (size_t i = 0; i < cases.size(); ++i) EXPECT_THAT(got[i], Failed(i + 1, cases[i].second));
  EXPECT_EQ(got[0].detail, kMtu);
  EXPECT_EQ(got[1].detail, 100U);
  EXPECT_THAT(got.back(), Succeeded(good));
  EXPECT_EQ(device_.counts().sends, 1U);
  EXPECT_EQ(Count(Counter::kRequestsRefused), cases.size());
}

TEST_F(Sends, CapOnOnePeerHoldsUpNoOtherAndKeepsItsOrder) {
  SetPeerLimit(2);
  Queue &a = Open(), &b = Open(), &c = Open();
  const uint64_t to_b = Connect(a, b), to_c = Connect(a, c);
  b.Receive(5);
  device_.HoldSends();
  for (const char* text : {"1", "2", "3", "4"}) a.Send(to_b, text);
  a.Send(to_c);
  Settle();
  EXPECT_EQ(device_.counts().held_sends, 3U);
  EXPECT_EQ(Count(Counter::kStallPeerLimit), 2U);

  device_.ReleaseSends();
  a.Send(to_b, "5");
  EXPECT_THAT(Numbers(Drain(a)), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(Texts(b.Poll()), ElementsAre("1", "2", "3", "4", "5"));
}

TEST_F(Sends, WaitForARouteDelaysLaterCompletionsButNotTransmissions) {
  Queue &a = Open(), &slow = Open(), &fast = Open();
  const uint64_t to_slow = AddPeer(a, slow.spec.address), to_fast = Connect(a, fast);
  slow.Receive(3);
  fast.Receive();
  Settle();
  a.Send(to_slow, "1");
  a.Send(to_fast, "fast");
  a.Send(to_slow, "2");
  EXPECT_THAT(Drain(a), IsEmpty());
  EXPECT_THAT(Texts(fast.Poll()), ElementsAre("fast"));
  EXPECT_THAT(wanted_, ElementsAre(to_slow));

  Doze();
  EXPECT_EQ(loops_[0].active_queue_pairs(), 0U);
  PeersOf(a).SetRoute(to_slow, DeviceRoute(slow));
  a.Send(to_slow, "3");
  EXPECT_THAT(Drain(a), ElementsAre(Succeeded(1), Succeeded(2), Succeeded(3), Succeeded(4)));
  EXPECT_THAT(Texts(slow.Poll()), ElementsAre("1", "2", "3"));
}

TEST_F(Sends, NewOnesDoNotOvertakeABacklogLongerThanTheBudget) {
  Queue &a = Open({.send_depth = 256}), &b = Open({.receive_depth = 256});
  const uint64_t peer = AddPeer(a, b.spec.address);
  b.Receive(256);
  std::vector<std::string> texts;
  for (uint32_t i = 0; i < 256; ++i) {
    if (i == 3 * kBudget) {
      Settle();
      PeersOf(a).SetRoute(peer, DeviceRoute(b));
    }
    a.Send(peer, texts.emplace_back(std::to_string(i)));
  }
  EXPECT_EQ(Texts(Drain(b)), texts);
}

TEST_F(Sends, ToAnUnreachablePeerFailAtOnceUntilItIsTimeToRetry) {
  Queue &a = Open(), &b = Open();
  const uint64_t peer = AddPeer(a, b.spec.address);
  a.Send(peer);
  Settle();
  PeersOf(a).SetRoute(peer, UnreachableFor(hours(1)));
  a.Send(peer);
  EXPECT_THAT(Drain(a),
              ElementsAre(Failed(1, Cause::kUnreachable), Failed(2, Cause::kUnreachable)));
  EXPECT_EQ(wanted_.size(), 1U);

  PeersOf(a).SetRoute(peer, UnreachableFor(hours(0)));
  a.Send(peer);
  EXPECT_THAT(Drain(a), IsEmpty());
  EXPECT_EQ(wanted_.size(), 2U);
  PeersOf(a).Remove(peer);
  EXPECT_THAT(Drain(a), ElementsAre(Failed(3, Cause::kUnknownPeer)));
}

TEST_F(Sends, KeepTheirAddressHandleUntilTheyComplete) {
  Queue &a = Open(), &b = Open();
  const uint64_t removed = Connect(a, b), evicted = Connect(a, b);
  device_.HoldSends();
  a.Send(removed);
  a.Send(evicted);
  Settle();
  PeersOf(a).Remove(removed);
  PeersOf(a).SetRoute(evicted, {});
  EXPECT_EQ(device_.counts().address_handles, 2U);
  device_.ReleaseSends();
  EXPECT_THAT(Drain(a), ElementsAre(Succeeded(1), Succeeded(2)));
  EXPECT_EQ(device_.counts().address_handles, 0U);
}

TEST_F(Sends, EachQueueGetsOneBudgetPerTurn) {
  Queue &greedy = Open({.send_depth = 1024}), &modest = Open();
  const uint64_t from_greedy = Connect(greedy, modest), from_modest = Connect(modest, greedy);
  for (int i = 0; i < 1024; ++i) greedy.Send(from_greedy);
  modest.Send(from_modest);
  loops_[0].Turn();
  EXPECT_EQ(device_.counts().sends, kBudget + 1);
  loops_[0].Turn();
  EXPECT_EQ(greedy.Poll().size(), kBudget);
  EXPECT_THAT(modest.Poll(), ElementsAre(Succeeded(1)));
}

TEST_F(Receives, BadBuffersAreRefusedAndFreeTheirSlots) {
  Queue& a = Open({.receive_depth = 4});
  const uint64_t region = a.parts().region;
  a.Post(rings::ReceiveEntry{.region = region, .length = kMtu - 1});
  a.Post(rings::ReceiveEntry{.region = region + 1, .length = kMtu});
  a.Post(rings::ReceiveEntry{.region = region, .offset = 19 * kMtu + 1, .length = kMtu});
  const std::vector<Done> got = Drain(a);
  ASSERT_THAT(got, ElementsAre(Failed(1, Cause::kBufferTooSmall), Failed(2, Cause::kUnknownRegion),
                               Failed(3, Cause::kOutOfBounds)));
  EXPECT_EQ(got[0].detail, kMtu);
  a.Receive(4);
  Settle();
  EXPECT_EQ(device_.counts().waiting_receives, 4U);
}

TEST_F(Receives, UnknownSenderComesWithItsRawAddress) {
  Queue& a = Open();
  a.Receive(3);
  const auto hear = [&] {
    Settle();
    device_.InjectPacket({far_gid_, gid_, 99, a.spec.address.qpn});
    return Drain(a).at(0);
  };
  const Done stranger = hear();
  EXPECT_EQ(stranger.peer, rings::kNoPeer);
  EXPECT_EQ(stranger.source_gid, far_gid_.bytes);
  EXPECT_EQ(stranger.source_qpn, 99U);

  const uint64_t peer = AddPeer(a, {.gid = far_gid_, .qpn = 99});
  EXPECT_EQ(hear().peer, peer);
  PeersOf(a).Remove(peer);
  EXPECT_EQ(hear().peer, rings::kNoPeer);
}

TEST_F(Receives, AnotherHostsDatagramIsDroppedAndItsBufferUsedAgain) {
  Queue& a = Open({.receive_depth = 4});
  a.Receive(3);
  const auto inject = [&](const Gid& destination, const char* text) {
    device_.InjectPacket({far_gid_, destination, 9, a.spec.address.qpn, kDefaultQkey, text});
  };
  Settle();
  inject(far_gid_, "flooded");
  inject(gid_, "first");
  inject(second_gid_, "second");
  EXPECT_THAT(Texts(Drain(a)), ElementsAre("first", "second"));
  EXPECT_EQ(Count(Counter::kDropWrongDestination), 1U);
  inject(gid_, "third");
  EXPECT_THAT(Drain(a), ElementsAre(Succeeded(1)));
}

class InfiniBand : public EngineTest {
 protected:
  InfiniBand() : EngineTest(LinkLayer::kInfiniBand) {}
};

TEST_F(InfiniBand, SenderWithoutAGrhIsKnownByItsLid) {
  Queue &a = Open(), &b = Open();
  const uint64_t from_a = AddPeer(b, a.spec.address);
  b.Receive(2);
  Settle();
  a.Send(Connect(a, b));
  ASSERT_FALSE(device_.routes().at(0).global);
  EXPECT_EQ(Drain(b).at(0).peer, from_a);

  device_.InjectPacket({.source_qpn = a.spec.address.qpn,
                        .qpn = b.spec.address.qpn,
                        .source_lid = 7,
                        .service_level = 3,
                        .global = false});
  const Done stranger = Drain(b).at(0);
  EXPECT_EQ(stranger.peer, rings::kNoPeer);
  EXPECT_EQ(stranger.source_lid, 7);
  EXPECT_EQ(stranger.service_level, 3);
  EXPECT_EQ(stranger.source_gid, Gid{}.bytes);
}

TEST_F(LocalDelivery, NeverTouchesTheDevice) {
  for (const size_t engine : {0, 1}) {
    Queue &a = Open(), &b = Open({.engine = engine});
    const uint64_t from_a = AddPeer(b, a.spec.address);
    Doze(engine);
    b.Receive();  // Its engine has not seen this buffer yet.
    a.Send(ConnectLocally(a, b), "near", rings::kSignalled | rings::kHasImmediate, 5);
    EXPECT_THAT(Drain(a), ElementsAre(Succeeded(1)));
    const Done got = b.Poll().at(0);
    EXPECT_EQ(got.text, "near");
    EXPECT_EQ(got.peer, from_a);
    EXPECT_EQ(got.immediate, 5U);
  }
  EXPECT_EQ(device_.counts().sends, 0U);
  EXPECT_EQ(device_.counts().waiting_receives, 0U);
  EXPECT_EQ(Count(Counter::kDatagramsLocal), 2U);
}

TEST_F(LocalDelivery, SkipsABufferThatAPacketHasTaken) {
  Queue& a = Open();
  a.Receive(2);
  Settle();
  device_.InjectPacket({far_gid_, gid_, 9, a.spec.address.qpn, kDefaultQkey, "far"});
  a.Send(ConnectLocally(a, a), "self");
  EXPECT_THAT(Texts(Drain(a)), ElementsAre("far", "self"));
}

TEST_F(LocalDelivery, LooksForABufferWithinTheBudget) {
  Queue &a = Open(), &b = Open({.receive_depth = 1024});
  for (int i = 0; i < 1024; ++i) b.Post(rings::ReceiveEntry{});
  a.Send(ConnectLocally(a, b));
  loops_[0].Turn();
  EXPECT_EQ(b.Poll().size(), 2 * kBudget);  // One for the datagram, and one for its own turn.
  EXPECT_EQ(Count(Counter::kDropNoReceiveBuffer), 1U);
}

TEST_F(LocalDelivery, CountsEachDropByItsReason) {
  Queue &a = Open(), &b = Open(), &gone = Open();
  Address wrong_key = b.spec.address;
  ++wrong_key.qkey;
  const uint64_t peer = AddPeer(a, wrong_key);
  PeersOf(a).SetRoute(peer, LocalRoute(b));
  a.Send(peer);
  a.Send(ConnectLocally(a, b));
  a.Send(ConnectLocally(a, gone));
  Remove(gone);
  EXPECT_THAT(Drain(a), ElementsAre(Succeeded(1), Succeeded(2), Succeeded(3)));
  EXPECT_EQ(Count(Counter::kDropBadQkey), 1U);
  EXPECT_EQ(Count(Counter::kDropNoReceiveBuffer), 1U);
  EXPECT_EQ(Count(Counter::kDropBadQpn), 1U);
}

TEST_F(LocalDelivery, AcrossEnginesCompletesAfterTheCopyAndWaitsForAFullLink) {
  Queue &a = Open({.send_depth = 512}), &b = Open({.receive_depth = 512, .engine = 1});
  const uint64_t peer = ConnectLocally(a, b);
  b.Receive(512);
  std::vector<std::string> texts(512);
  for (size_t i = 0; i < texts.size(); ++i) a.Send(peer, texts[i] = std::to_string(i));
  while (loops_[0].Turn() != 0) {
  }
  EXPECT_THAT(a.Poll(), IsEmpty());
  EXPECT_EQ(Count(Counter::kStallHandoffFull), 512 - HandoffLink::kDepth);
  EXPECT_EQ(Texts(Drain(b)), texts);
  EXPECT_EQ(a.Poll().size(), 512U);
}

class Fairness : public EngineTest {};

TEST_F(Fairness, AFloodGetsOneBudgetATurnAndItsNeighbourIsServedInEach) {
  Queue &flood = Open({.send_depth = 512}), &light = Open(), &sink = Open();
  const uint64_t flood_peer = ConnectLocally(flood, sink), light_peer = ConnectLocally(light, sink);
  for (int i = 0; i < 512; ++i) flood.Send(flood_peer);
  for (int turn = 0; turn < 4; ++turn) {
    light.Send(light_peer);
    loops_[0].Turn();
    EXPECT_EQ(light.Poll().size(), 1U);
    EXPECT_EQ(flood.Poll().size(), kBudget);
  }
}

}  // namespace
}  // namespace rdmad::engine
