// Address vectors, the cache of address handles, and the traffic that they steer.
#include <future>

#include "tests/unit/resources/host.h"

namespace rdmad::resources {
namespace {

using rings::Cause;

const FakeOptions kInfiniBand{
    .port = 2, .link_layer = LinkLayer::kInfiniBand, .gid = MakeGid("fe80::1"), .lid = 1};

class Routes : public FabricTest {
 protected:
  testing::FakeCounts Counts() { return host_.device().counts(); }
  EntryState StateOf(const Client& client, uint64_t peer) {
    return Must(host_.Lookup(client, peer)).state;
  }
  [[nodiscard]] bool CreationsBlock(size_t count) {
    return Eventually([&] { return Counts().blocked_creations == count; });
  }
  void MoveGids() {
    host_.ChangePort([](device::PortState& port) {
      for (GidEntry& entry : port.gids.entries) entry.index += 4;
    });
  }

  Host host_{fabric_, {.max_address_handles = 8}};
};

TEST_F(Routes, BatchesGiveOneResultForEachAddress) {
  const Client client = host_.Open();
  Address reserved = Nobody(3);
  reserved.qkey = kTransportQkey;
  const std::vector<NewEntry> entries = {{"a", Nobody(1)}, {"b", {.gid = Nobody(2).gid}},
                                         {"a", Nobody(2)}, {"a", Nobody(1)},
                                         {"c", reserved},  {"", Nobody(4)}};
  const auto added = Must(host_->addresses().Insert(kAlice, client.vector(), entries));
  ASSERT_EQ(added.size(), entries.size());
  EXPECT_TRUE(Fails(added[1], Code::kInvalidArgument, "QPN"));
  EXPECT_TRUE(Fails(added[2], Code::kAlreadyExists, "remove that entry"));
  EXPECT_EQ(Must(added[3]).id, Must(added[0]).id);
  EXPECT_TRUE(Fails(added[4], Code::kInvalidArgument, "Q_Key"));
  EXPECT_EQ(
      Must(host_->addresses().ListEntries(kAlice, client.vector(), added[0]->id, 9)).at(0).address,
      Nobody(4));

  const std::vector<EntryKey> keys = {"a", added[0]->id, Nobody(4)};
  const auto removed = Must(host_->addresses().Remove(kAlice, client.vector(), keys));
  EXPECT_TRUE(removed.at(0).ok() && removed.at(2).ok());
  EXPECT_TRUE(Fails(removed[1], Code::kNotFound, "has no entry"));
  EXPECT_EQ(Must(host_->objects().Get<Vector>(kAlice, client.vector())).size, 0U);
}

TEST_F(Routes, NameThatIsTakenByAnotherLidIsRefused) {
  Host host(fabric_, kInfiniBand);
  const Client client = host.Open();
  const uint64_t id = Must(host.TryInsert(client, {"a", {.lid = 2, .qpn = 5}})).id;
  EXPECT_EQ(Must(host.TryInsert(client, {"a", {.lid = 2, .qpn = 5}})).id, id);
  EXPECT_TRUE(
      Fails(host.TryInsert(client, {"a", {.lid = 3, .qpn = 5}}), Code::kAlreadyExists, "remove"));
}

TEST_F(Routes, HandleIsMadeOnFirstUseSharedAndDroppedWithItsLastUser) {
  Client client = host_.Open();
  Address same_port = Nobody(1);
  ++same_port.qpn;
  const uint64_t first = host_.Insert(client, Nobody(1)), second = host_.Insert(client, same_port);
  EXPECT_EQ(StateOf(client, first), EntryState::kIdle);
  EXPECT_EQ(Counts().address_handle_creations, 0U);

  EXPECT_EQ(client.SendAndWait(first).status, 0);
  EXPECT_EQ(client.SendAndWait(second).status, 0);
  const AddressHandleInfo named = Must(host_->addresses().CreateAddressHandle(
      kAlice, "", {client.info.domain.handle}, Nobody(1), {}));
  EXPECT_THAT(host_.device().routes(), ElementsAre(named.route));
  EXPECT_NE(named.route.flow_label, 0U);
  EXPECT_EQ(Counts().address_handle_creations, 1U);

  Must(host_->addresses().Remove(kAlice, client.vector(), std::vector<EntryKey>{first, second}));
  EXPECT_EQ(client.SendAndWait(first).cause, Cause::kUnknownPeer);
  EXPECT_EQ(Counts().address_handles, 1U);
  Must(host_->objects().Delete(kAlice, Kind::kAddressHandle, {named.handle}));
  EXPECT_TRUE(Eventually([&] { return Counts().address_handles == 0; }));
}

TEST_F(Routes, DomainsShareNoHandle) {
  for (int i = 0; i < 2; ++i) {
    Client client = host_.Open();
    EXPECT_EQ(client.SendAndWait(host_.Insert(client, Nobody(1))).status, 0);
  }
  EXPECT_EQ(Counts().address_handles, 2U);
}

TEST_F(Routes, TrafficFlowsToMorePeersThanTheDeviceHasHandles) {
  Client client = host_.Open();
  const Route pinned = Must(host_->addresses().CreateAddressHandle(
                                kAlice, "", {client.info.domain.handle}, Nobody(0), {}))
                           .route;
  std::vector<uint64_t> peers;
  for (int i = 1; i <= 30; ++i) peers.push_back(host_.Insert(client, Nobody(i)));
  for (int round = 0; round < 3; ++round) {
    for (const uint64_t peer : peers) client.Send(peer);
    for (const Done& done : client.Await(peers.size())) EXPECT_EQ(done.status, 0);
  }
  EXPECT_GE(host_.Count("address_handles_evicted"), 3U * (30 - 6));
  EXPECT_EQ(host_.Count("address_handles_failed"), 0U);
  EXPECT_THAT(host_.device().routes(), ::testing::Contains(pinned));
}

TEST_F(Routes, HandlesMadeOnRequestAreNeverEvicted) {
  const Ref domain{Must(host_->memory().CreateDomain(kAlice, "", "")).handle};
  for (int i = 0; i < 7; ++i)
    Must(host_->addresses().CreateAddressHandle(kAlice, "", domain, Nobody(i), {}));
  EXPECT_TRUE(Fails(host_->addresses().CreateAddressHandle(kAlice, "", domain, Nobody(7), {}),
                    Code::kResourceExhausted, "delete some"));
}

TEST_F(Routes, BlockedCreationDelaysNoOtherPeerOrCall) {
  Client client = host_.Open();
  const Ref domain{client.info.domain.handle};
  host_.device().SetNeighbour(Nobody(1).gid, Neighbour::kBlocked);
  const uint64_t slow = host_.Insert(client, Nobody(1));
  client.Send(slow);
  auto request = std::async(std::launch::async, [&] {
    return host_->addresses().CreateAddressHandle(kAlice, "", domain, Nobody(1), {.flow_label = 7});
  });
  EXPECT_TRUE(CreationsBlock(2));
  EXPECT_EQ(StateOf(client, slow), EntryState::kResolving);

  Client other = host_.Open();
  host_.Listen(other);
  client.Send(host_.Insert(client, other.address()), "overtakes");
  EXPECT_EQ(other.Await(1)[0].text, "overtakes");
  EXPECT_THAT(client.Poll(), IsEmpty());

  host_.device().SetNeighbour(Nobody(1).gid, Neighbour::kReachable);
  EXPECT_THAT(Numbers(client.Await(2)), ElementsAre(1, 2));
  EXPECT_EQ(Must(request.get()).route.flow_label, 7U);
}

TEST_F(Routes, OwnerThatGoesDuringACreationLeavesNothing) {
  const Ref domain{Must(host_->memory().CreateDomain(kAlice, "", "")).handle};
  host_.device().SetNeighbour(Nobody(1).gid, Neighbour::kBlocked);
  auto request = std::async(std::launch::async, [&] {
    return host_->addresses().CreateAddressHandle(kAlice, "", domain, Nobody(1), {});
  });
  EXPECT_TRUE(CreationsBlock(1));
  host_->objects().RemoveOwner(kAlice.owner);
  host_.device().SetNeighbour(Nobody(1).gid, Neighbour::kReachable);
  EXPECT_TRUE(Fails(request.get(), Code::kNotFound, "deleted"));
  EXPECT_TRUE(host_.BecomesEmpty());
}

TEST_F(Routes, UnreachablePeerIsTriedAgainOnlyAfterABackOff) {
  Client client = host_.Open();
  const uint64_t peer = host_.Insert(client, Nobody(1));
  host_.device().SetNeighbour(Nobody(1).gid, Neighbour::kUnreachable);
  const auto start = os::Clock::now();
  EXPECT_EQ(client.SendAndWait(peer).cause, Cause::kUnreachable);
  EXPECT_THAT(Must(host_.Lookup(client, peer)).problem, ::testing::HasSubstr("did not answer"));

  host_.device().SetNeighbour(Nobody(1).gid, Neighbour::kReachable);
  EXPECT_TRUE(Eventually([&] { return client.SendAndWait(peer).status == 0; }));
  EXPECT_GE(os::Clock::now() - start, std::chrono::seconds(1));
  EXPECT_EQ(Counts().address_handle_creations, 2U);
  EXPECT_EQ(StateOf(client, peer), EntryState::kReady);
}

TEST_F(Routes, PeerOfAnotherFamilyFailsWithTheReasonInItsEntry) {
  Client client = host_.Open();
  const uint64_t peer = host_.Insert(client, {.gid = MakeGid("2001:db8::1"), .qpn = 5});
  EXPECT_EQ(client.SendAndWait(peer).cause, Cause::kUnreachable);
  EXPECT_THAT(Must(host_.Lookup(client, peer)).problem, ::testing::HasSubstr("fakenet0"));
}

TEST_F(Routes, HandleIsMadeAgainWhenItsGidMoves) {
  Client client = host_.Open();
  const uint64_t peer = host_.Insert(client, Nobody(1));
  EXPECT_EQ(client.SendAndWait(peer).status, 0);
  MoveGids();
  EXPECT_EQ(client.SendAndWait(peer).status, 0);
  EXPECT_EQ(Must(host_.Lookup(client, peer)).route.value_or(Route{}).source_index, 7U);
  EXPECT_TRUE(Eventually([&] { return Counts().address_handles == 1; }));
}

TEST_F(Routes, WaitingEngineIsAnsweredWhenAnotherEnginesRequestChangesTheRoute) {
  Client first = host_.Open(0), second = host_.Open(1, kAlice, &first);
  const uint64_t peer = host_.Insert(first, Nobody(1));
  host_.device().SetNeighbour(Nobody(1).gid, Neighbour::kBlocked);
  first.Send(peer);
  EXPECT_TRUE(CreationsBlock(1));
  host_.ChangePort([](device::PortState& port) { port.active = false; });
  EXPECT_EQ(second.SendAndWait(peer).cause, Cause::kUnreachable);
  EXPECT_EQ(first.Await(1)[0].cause, Cause::kUnreachable);
  host_.device().SetNeighbour(Nobody(1).gid, Neighbour::kReachable);
}

TEST_F(Routes, HandleWhoseGidMovedDuringItsCreationIsNotUsed) {
  Client client = host_.Open();
  const uint64_t peer = host_.Insert(client, Nobody(1));
  host_.device().SetNeighbour(Nobody(1).gid, Neighbour::kBlocked);
  client.Send(peer);
  auto request = std::async(std::launch::async, [&] {
    return host_->addresses().CreateAddressHandle(kAlice, "", {client.info.domain.handle},
                                                  Nobody(1), {.flow_label = 7});
  });
  EXPECT_TRUE(CreationsBlock(2));
  MoveGids();
  host_.device().SetNeighbour(Nobody(1).gid, Neighbour::kReachable);
  EXPECT_TRUE(Fails(request.get(), Code::kAborted, "try again"));
  EXPECT_EQ(client.Await(1)[0].status, 0);
  EXPECT_EQ(Must(host_.Lookup(client, peer)).route.value_or(Route{}).source_index, 7U);
}

TEST_F(Routes, SmallerPortMtuReachesTheEngines) {
  Client client = host_.Open(1);
  host_.ChangePort([](device::PortState& port) { port.mtu = 256; });
  const Done done = client.SendAndWait(host_.Insert(client, Nobody(1)), std::string(257, 'x'));
  EXPECT_EQ(done.cause, Cause::kTooLong);
  EXPECT_EQ(done.detail, 256U);
}

TEST_F(Routes, FollowerTracksJoinsRestartsAndSnapshots) {
  Client client = host_.Open();
  const uint64_t table = client.info.vector.table;
  Must(host_.TryInsert(client, {"by-hand", Nobody(9)}));
  host_->addresses().Follow(table, {true, {{"a", Nobody(1)}, {"b", Nobody(2)}, {"c", Nobody(3)}}});
  const uint64_t old_a = Must(host_.Lookup(client, "a")).id, b = Must(host_.Lookup(client, "b")).id;
  EXPECT_TRUE(Fails(
      Must(host_->addresses().Remove(kAlice, client.vector(), std::vector<EntryKey>{b})).at(0),
      Code::kFailedPrecondition, "leaves"));

  Address restarted = Nobody(1);
  restarted.incarnation = 2;
  host_->addresses().Follow(table, {false, {{"a", restarted}}});
  EXPECT_EQ(client.SendAndWait(Must(host_.Lookup(client, "a")).id).status, 0);
  EXPECT_EQ(client.SendAndWait(old_a).cause, Cause::kUnknownPeer);

  host_->addresses().Follow(table, {false, {{"a", std::nullopt}}});
  host_->addresses().Follow(table, {true, {{"b", Nobody(2)}}});
  using ::testing::Field;
  EXPECT_THAT(Must(host_->addresses().ListEntries(kAlice, client.vector(), 0, 9)),
              ElementsAre(Field(&EntryInfo::name, "by-hand"), Field(&EntryInfo::id, b)));
}

TEST_F(Routes, SenderWithTwoEntriesIsStillKnownWhenOneGoes) {
  Client sender = host_.Open(), receiver = host_.Open();
  const uint64_t by_hand = host_.Insert(receiver, sender.address());
  host_->addresses().Follow(receiver.info.vector.table, {false, {{"twin", sender.address()}}});
  host_->addresses().Follow(receiver.info.vector.table, {false, {{"twin", std::nullopt}}});
  host_.Listen(receiver);
  sender.Send(host_.Insert(sender, receiver.address()));
  EXPECT_EQ(receiver.Await(1)[0].peer, by_hand);
}

TEST_F(Routes, EngineThatJoinsAVectorLaterGetsAllItsEntries) {
  const Client first = host_.Open(0);
  std::vector<NewEntry> entries(2000, {"", Nobody(1)});
  for (uint32_t i = 0; i < entries.size(); ++i) entries[i].address.qpn += i;
  const uint64_t last =
      Must(Must(host_->addresses().Insert(kAlice, first.vector(), entries)).back()).id;
  EXPECT_EQ(host_.Open(1, kAlice, &first).SendAndWait(last).status, 0);
}

using Traffic = FabricTest;

TEST_F(Traffic, BetweenSleepingEnginesOfOneDaemonNeedsNoDevice) {
  Host host(fabric_, {.returns_receives = true});
  Client a = host.Open(0), b = host.Open(1, kBob);
  const uint64_t to_b = host.Insert(a, b.address());
  for (int round = 0; round < 300 && !HasFailure(); ++round) {
    b.Receive();
    a.Send(to_b, std::to_string(round));
    EXPECT_EQ(b.Await(1)[0].text, std::to_string(round));
    EXPECT_EQ(a.Await(1)[0].status, 0);
  }
  EXPECT_EQ(Must(host.Lookup(a, to_b)).state, EntryState::kLocal);
  EXPECT_EQ(host.device().counts().sends + host.device().counts().address_handle_creations, 0U);
}

TEST_F(Traffic, OnTheWayToAnotherEngineOutlivesItsSender) {
  Host host(fabric_, {.returns_receives = true});
  Client receiver = host.Open(1);
  for (OwnerId owner = 100; owner < 120; ++owner) {
    Must(host->objects().AddOwner(owner, "brief"));
    {
      Client sender = host.Open(0, {owner});
      const uint64_t peer = host.Insert(sender, receiver.address());
      receiver.Receive(receiver.free_buffers());
      ASSERT_EQ(sender.SendAndWait(peer, "whole").status, 0);
      for (int i = 0; i < 63; ++i) sender.Send(peer, "whole");
    }
    host->objects().RemoveOwner(owner);
    EXPECT_THAT(Texts(receiver.Poll()), ::testing::Each("whole"));
  }
  host->objects().RemoveOwner(kAlice.owner);
  EXPECT_TRUE(host.BecomesEmpty());
}

TEST_F(Traffic, OnInfiniBandPortTwoAStrangerIsAnsweredByItsLid) {
  FakeOptions other = kInfiniBand;
  other.gid = MakeGid("fe80::2");
  other.lid = 2;
  Host here(fabric_, kInfiniBand), there(fabric_, other);
  EXPECT_TRUE(here->memory().CreateDomain(kAlice, "", "fake0:2").ok());
  EXPECT_TRUE(
      Fails(here->memory().CreateDomain(kAlice, "", "fake0:1"), Code::kNotFound, "fake0:2"));

  Client asker = here.Open(), answerer = there.Open();
  here.Listen(asker);
  there.Listen(answerer);
  const uint64_t peer = here.Insert(asker, answerer.address());
  EXPECT_EQ(asker.SendAndWait(peer).status, 0);
  const Done question = answerer.Await(1)[0];
  EXPECT_EQ(question.peer, rings::kNoPeer);
  answerer.Send(there.Insert(
      answerer,
      {.gid = {question.source_gid}, .lid = question.source_lid, .qpn = question.source_qpn}));
  EXPECT_EQ(asker.Await(1)[0].peer, peer);
  EXPECT_FALSE(there.device().routes().at(0).global);
}

}  // namespace
}  // namespace rdmad::resources
