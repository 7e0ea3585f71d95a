// RC links, on real engines and the strict fake.
#include <deque>

#include "absl/strings/str_cat.h"
#include "common/os/limits.h"
#include "tests/unit/resources/rc_fabric.h"

namespace rdmad::resources {
namespace {

constexpr uint32_t kMiB = 1 << 20;
// Holding sends from this size on stops the transfers, and lets packets pass.
constexpr uint32_t kPieceBytes = 8192;

struct Ends {
  const char* name;
  Profile near;
  Profile far;
};

void PrintTo(const Ends& ends, std::ostream* out) { *out << ends.name; }

class Pairs : public RcFabric, public ::testing::WithParamInterface<Ends> {
 protected:
  uint64_t Copied() { return near_.host.Count("bytes_copied") + far_.host.Count("bytes_copied"); }
  void Link() { RcFabric::Link(near_, ann_, to_bob_, bob_); }
  // Returns once the device holds the pieces.
  void StartHeld(uint32_t bytes) {
    near_.devices[0]->HoldSends(kPieceBytes);
    bob_.ReceiveBytes(bytes);
    ann_.SendBytes(to_bob_, bytes);
    ASSERT_TRUE(Eventually([&] { return near_.devices[0]->counts().held_sends >= 4; }));
  }

  Daemon& near_ = Start(GetParam().near);
  Daemon& far_ = Start(GetParam().far);
  LargeClient ann_{near_, "ann"};
  LargeClient bob_{far_, "bob"};
  uint64_t to_bob_ = near_.Find(ann_, "bob").id;
  uint64_t to_ann_ = far_.Find(bob_, "ann").id;
};

const Ends kBoth{"BothHaveUdAndRc", Profile::kUdAndRc, Profile::kUdAndRc};
const Ends kMana{"Mana", Profile::kMana, Profile::kMana};
const Ends kMixed{"ManaToUdAndRc", Profile::kMana, Profile::kUdAndRc};

TEST_P(Pairs, CarryEverySizeInBothDirections) {
  for (const uint32_t bytes : {0U, 1U, 1000U, 5000U, 65535U, 65536U, kMiB + 1, 5 * kMiB + 3}) {
    EXPECT_TRUE(Passes(ann_, to_bob_, bob_, bytes));
    EXPECT_TRUE(Passes(bob_, to_ann_, ann_, bytes));
  }
  const bool both = near_.devices[0]->info().has_rc && far_.devices[0]->info().has_rc;
  EXPECT_EQ(near_.devices[0]->counts().reliable_pairs != 0, both);
  EXPECT_EQ(near_.host.Count("drop_malformed") + near_.host.Count("stale_completions"), 0U);
}

TEST_P(Pairs, KeepSmallMessagesInOrderWithLargeOnes) {
  EXPECT_TRUE(Passes(ann_, to_bob_, bob_, kMiB));
  const std::vector<uint32_t> sizes = {5, kMiB, 6, 7, 300'000, 200'000, 8, 0, 70'000, 9};
  uint32_t offset = 0;
  for (const uint32_t bytes : sizes) {
    bob_.ReceiveBytes(bytes, std::exchange(offset, offset + bytes));
    ann_.SendBytes(to_bob_, bytes);
  }
  offset = 0;
  const std::vector<Done> received = bob_.Await(sizes.size());
  for (size_t i = 0; i < sizes.size(); offset += sizes[i++]) {
    EXPECT_EQ(received[i].length, sizes[i]);
    EXPECT_TRUE(bob_.Holds(ann_, sizes[i], offset)) << i;
  }
  EXPECT_TRUE(std::ranges::is_sorted(testing::Numbers(ann_.Await(sizes.size()))));
}

INSTANTIATE_TEST_SUITE_P(Profiles, Pairs,
                         ::testing::Values(kBoth, kMana, kMixed,
                                           Ends{"PeerWithoutRc", Profile::kUdAndRc, Profile::kUd},
                                           Ends{"Efa", Profile::kEfa, Profile::kEfa}),
                         ::testing::PrintToStringParamName());

class Linked : public Pairs {
 protected:
  Linked() { Link(); }
};

TEST_P(Linked, TheEngineCopiesNoByteOfALargeMessage) {
  const uint64_t copied = Copied();
  const uint64_t received = far_.host.Count("rc_bytes_received");
  EXPECT_TRUE(Passes(ann_, to_bob_, bob_, 5 * kMiB));
  EXPECT_EQ(Copied(), copied);
  EXPECT_EQ(far_.host.Count("rc_bytes_received"), received + 5 * kMiB);
}

TEST_P(Linked, QueuePairsHaveFlowLabelsOfTheirOwn) {
  std::set<uint32_t> labels;
  for (const Route& route : near_.devices[0]->routes()) labels.insert(route.flow_label);
  EXPECT_GE(labels.size(), engine::kQueuePairsPerRail + near_.devices[0]->counts().address_handles);
}

TEST_P(Linked, ALinkKilledInMidTransferResumes) {
  for (Daemon* victim : {&near_, &far_}) {
    Link();
    std::memset(bob_.in.data(), 0, 5 * kMiB);
    const uint64_t recovered = far_.host.Count("flows_recovered");
    ASSERT_NO_FATAL_FAILURE(StartHeld(5 * kMiB));
    victim->devices[0]->HaltReliablePairs();
    near_.devices[0]->ReleaseSends();
    EXPECT_EQ(ann_.Await(1)[0].status, 0);
    EXPECT_EQ(bob_.Await(1)[0].length, 5 * kMiB);
    EXPECT_TRUE(bob_.Holds(ann_, 5 * kMiB));
    EXPECT_GT(far_.host.Count("flows_recovered"), recovered);
  }
}

TEST_P(Linked, ABufferWhoseSenderClosedGoesToTheNextMessage) {
  LargeClient cat(near_, "cat");
  ASSERT_NO_FATAL_FAILURE(StartHeld(kMiB));
  Must(near_.endpoints.Close(near_.caller, {ann_.info.handle}));
  near_.devices[0]->ReleaseSends();
  cat.SendBytes(near_.Find(cat, "bob").id, kMiB);
  EXPECT_EQ(cat.Await(1)[0].status, 0);
  EXPECT_EQ(bob_.Await(1)[0].length, kMiB);
  EXPECT_TRUE(bob_.Holds(cat, kMiB));
}

INSTANTIATE_TEST_SUITE_P(Profiles, Linked, ::testing::Values(kBoth, kMana, kMixed),
                         ::testing::PrintToStringParamName());

TEST_F(RcFabric, BothEndsMayConnectAtTheSameMoment) {
  Daemon& near = Start(Profile::kUdAndRc);
  Daemon& far = Start(Profile::kUdAndRc);
  LargeClient ann(near, "ann");
  LargeClient bob(far, "bob");
  // Neither can finish until both have begun.
  near.devices[0]->HoldSends();
  far.devices[0]->HoldSends();
  ann.ReceiveBytes(kMiB);
  bob.ReceiveBytes(kMiB);
  ann.SendBytes(near.Find(ann, "bob").id, kMiB);
  bob.SendBytes(far.Find(bob, "ann").id, kMiB);
  for (Daemon& each : daemons_) {
    ASSERT_TRUE(Eventually([&] { return each.devices[0]->counts().held_sends != 0; }));
  }
  for (Daemon& each : daemons_) each.devices[0]->ReleaseSends();
  for (LargeClient* client : {&ann, &bob}) {
    for (const Done& done : client->Await(2)) EXPECT_EQ(done.status, 0);
  }
  EXPECT_TRUE(ann.Holds(bob, kMiB) && bob.Holds(ann, kMiB));
  Link(near, ann, near.Find(ann, "bob").id, bob);
  EXPECT_TRUE(Eventually([&] {
    return near.host.Count("open_rc_links") == 1 && far.host.Count("open_rc_links") == 1;
  }));
}

class Pools : public RcFabric, public ::testing::WithParamInterface<Profile> {};

TEST_P(Pools, AnIdleLinkClosesAndComesBack) {
  Daemon& near = Start(GetParam(), {.rc_idle = std::chrono::milliseconds(200)});
  Daemon& far = Start(GetParam());
  LargeClient ann(near, "ann");
  LargeClient bob(far, "bob");
  for (int round = 0; round < 2; ++round) {
    Link(near, ann, near.Find(ann, "bob").id, bob);
    EXPECT_TRUE(Eventually([&] {
      return near.devices[0]->counts().reliable_pairs + far.devices[0]->counts().reliable_pairs ==
             0;
    }));
  }
}

TEST_P(Pools, ATransferStripesOverBothPorts) {
  Daemon& near = Start(GetParam(), {}, 2);
  Daemon& far = Start(GetParam(), {}, 2);
  LargeClient ann(near, "ann");
  LargeClient bob(far, "bob");
  const uint64_t peer = near.Find(ann, "bob").id;
  EXPECT_TRUE(Eventually([&] {
    const size_t first = near.devices[0]->counts().reliable_bytes;
    const size_t second = near.devices[1]->counts().reliable_bytes;
    EXPECT_TRUE(Passes(ann, peer, bob, 4 * kMiB));
    return (near.devices[0]->counts().reliable_bytes >= first + 2 * kMiB &&
            near.devices[1]->counts().reliable_bytes >= second + 2 * kMiB) ||
           HasFailure();
  }));
}

TEST_P(Pools, ASlowSetUpDelaysNoOtherPeer) {
  Daemon& near = Start(GetParam());
  LargeClient ann(near, "ann");
  LargeClient bob(Start(GetParam()), "bob");
  LargeClient cat(Start(GetParam()), "cat");
  near.devices[0]->SetNeighbour(bob.address().gid, Neighbour::kBlocked);
  LargeClient dan(near, "dan");
  bob.ReceiveBytes(kMiB);
  dan.SendBytes(near.Find(dan, "bob").id, kMiB);
  ASSERT_TRUE(Eventually([&] { return near.devices[0]->counts().blocked_creations != 0; }));
  Link(near, ann, near.Find(ann, "cat").id, cat);
  near.devices[0]->SetNeighbour(bob.address().gid, Neighbour::kReachable);
  EXPECT_EQ(dan.Await(1)[0].status, 0);
}

INSTANTIATE_TEST_SUITE_P(Profiles, Pools, ::testing::Values(Profile::kUdAndRc, Profile::kMana));

// These also run on the verbs device that RDMAD_TEST_VERBS_DEVICE names.
class AnyDevice : public RcFabric, public ::testing::WithParamInterface<std::string> {
 protected:
  AnyDevice() { device_ = GetParam().starts_with("Verbs") ? kRealDevice : "fake0"; }
  const Profile profile_ = GetParam().ends_with("RcOnly") ? Profile::kMana : Profile::kUdAndRc;
};

TEST_P(AnyDevice, SixtyFourPeersShareEightLinks) {
  constexpr uint32_t kBytes = 80'000;
  constexpr size_t kPeers = 64;
  os::RaiseSoftLimits();
  // An emulated guest that runs all 65 daemons makes few links a second, and fewer on a busy host.
  const size_t at_once = device_ == kRealDevice ? 4 : kPeers;
  const Limits limits{.rc_links = 8};
  Daemon& hub = Start(profile_, limits);
  LargeClient centre(hub, "centre");
  std::deque<LargeClient> peers;
  for (size_t i = 0; i < kPeers; ++i) {
    peers.emplace_back(Start(profile_, limits), "p" + std::to_string(i), kBytes)
        .ReceiveBytes(kBytes);
  }
  for (size_t first = 0; first < kPeers && !HasFailure(); first += at_once) {
    for (size_t i = first; i < first + at_once; ++i) {
      centre.ReceiveBytes(kBytes, i * kBytes);
      centre.SendBytes(hub.Find(centre, "p" + std::to_string(i)).id, kBytes);
      peers[i].SendBytes(daemons_[i + 1].Find(peers[i], "centre").id, kBytes);
    }
    for (size_t i = first; i < first + at_once && !HasFailure(); ++i) {
      for (const Done& done : peers[i].Await(2)) EXPECT_EQ(done.status, 0);
      EXPECT_TRUE(peers[i].Holds(centre, kBytes));
      EXPECT_LE(hub.host.Count("open_rc_links"), 8U);
    }
    for (const Done& done : centre.Await(2 * at_once)) EXPECT_EQ(done.status, 0);
  }
  EXPECT_GE(hub.host.Count("rc_links_opened"), profile_ == Profile::kMana ? kPeers : 1);
}

TEST_P(AnyDevice, ABufferThatIsCancelledInMidTransferIsNeverWrittenAfterwards) {
  constexpr uint32_t kBytes = LargeClient::kHalf;
  Daemon& near = Start(profile_);
  Daemon& far = Start(profile_);
  LargeClient ann(near, "ann");
  LargeClient bob(far, "bob");
  const uint64_t peer = near.Find(ann, "bob").id;
  Link(near, ann, peer, bob);
  const uint64_t before = near.host.Count("rc_bytes_sent");
  if (near.devices[0] != nullptr) near.devices[0]->HoldSends(kPieceBytes);
  bob.ReceiveBytes(kBytes);
  ann.SendBytes(peer, kBytes);
  ASSERT_TRUE(Eventually([&] { return near.host.Count("rc_bytes_sent") != before; }));
  Must(far.endpoints.Close(far.caller, {bob.info.handle}));
  std::memset(bob.in.data(), 0, kBytes);
  if (near.devices[0] != nullptr) near.devices[0]->ReleaseSends();
  // A fast adapter may have finished first.
  EXPECT_THAT(ann.Await(1)[0].cause,
              ::testing::AnyOf(rings::Cause::kPeerClosed, rings::Cause::kNone));
  EXPECT_TRUE(bob.in[0] == std::byte{0} && std::memcmp(bob.in.data(), &bob.in[1], kBytes - 1) == 0);
}

std::vector<std::string> DevicesForRc() {
  if (RealDevice() == nullptr) return {"Fake", "FakeRcOnly"};
  return {"Verbs", "VerbsRcOnly"};
}

INSTANTIATE_TEST_SUITE_P(Rc, AnyDevice, ::testing::ValuesIn(DevicesForRc()),
                         [](const auto& device) { return device.param; });

TEST_F(RcFabric, PortsWithNoLinkInCommonAreBothNamed) {
  Daemon& rc = Start(Profile::kMana);
  Daemon& ud = Start(Profile::kUd);
  LargeClient ann(rc, "ann");
  LargeClient bob(ud, "bob");
  bob.SendBytes(ud.Find(bob, "ann").id, 1);
  EXPECT_EQ(bob.Await(1)[0].cause, rings::Cause::kUnreachable);
  EXPECT_THAT(ud.Find(bob, "ann").problem,
              ::testing::ContainsRegex("fake0:1 .* UD alone .*192.0.2.1 with RC alone"));
  ann.SendBytes(rc.Find(ann, "bob").id, 1);
  EXPECT_EQ(ann.Await(1)[0].cause, rings::Cause::kUnreachable);
  EXPECT_THAT(rc.Find(ann, "bob").problem,
              ::testing::ContainsRegex("fake0:1 .*192.0.2.2 .*RC alone .* UD alone"));
  EXPECT_TRUE(Eventually([&] { return rc.devices[0]->counts().queue_pairs == 0; }));
}

TEST_F(RcFabric, WithoutUdDatagramsFailWithTheReason) {
  Daemon& rc = Start(Profile::kMana);
  EXPECT_TRUE(Fails(rc.endpoints.Open(rc.caller, {.group = "g", .name = "d"}), Code::kUnimplemented,
                    "use messages"));
  EXPECT_TRUE(rc.node.Announce().ok());
  EXPECT_EQ(rc.devices[0]->counts().queue_pairs, 0U);
}

TEST_F(RcFabric, BadAndStaleRequestsAreRefusedAndLeakNothing) {
  Daemon& daemon = Start(Profile::kMana, {.rc_idle = std::chrono::milliseconds(200)});
  Daemon& stranger = Start(Profile::kMana);
  const LargeClient ann(daemon, "ann");
  const Gid gid = MakeGid("192.0.2.77");
  RcSignal good{.qpn = kRcOnlyMark | 5,
                .gid = gid.bytes,
                .incarnation = 9,
                .serial = 10,
                .link = 11,
                .target_qpn = ann.address().qpn,
                .packet_qpn = 6};
  good.rails[0] = {
      .gid = gid.bytes, .qpns = {1, 2, 3, 4}, .mtu = 1024, .protocol = Protocol::kRoceV2};
  const std::string channel =
      absl::StrCat("~~rc.00000000000000000000ffffc0000201-", absl::Hex(ann.address().qpn));
  const auto post = [&](const RcSignal& signal, size_t bytes = sizeof(RcSignal)) {
    const directory::RelayMessage message{
        channel, "rc-signal", {reinterpret_cast<const char*>(&signal), bytes}};
    Must(stranger.directory->relay().Send({&message, 1}));
  };
  // The first may come before the daemon listens.
  ASSERT_TRUE(Eventually([&] { return post(good), daemon.host.Count("rc_links_opened") == 1; }));

  const std::vector<std::function<void(RcSignal&)>> faults = {
      [](RcSignal& signal) { ++signal.version; },
      [](RcSignal& signal) { signal.link = 0; },
      [](RcSignal& signal) { signal.rails[0].mtu = 1000; },
      [](RcSignal& signal) { signal.rails[0].qpns[2] = 1 << 24; },
      [](RcSignal& signal) { signal.rails[0] = {}; },
      [](RcSignal& signal) { signal.packet_qpn = 0; },
      [](RcSignal& signal) { signal.serial = 9; },
      [](RcSignal& signal) { signal.kind = RcSignal::Kind::kAccept; }};
  for (const auto& spoil : faults) {
    const uint64_t refused = daemon.host.Count("rc_signals_refused");
    RcSignal bad = good;
    bad.link = 12;
    bad.serial = 11;
    spoil(bad);
    post(bad);
    EXPECT_TRUE(Eventually([&] { return daemon.host.Count("rc_signals_refused") > refused; }));
  }
  post(good, 17);
  EXPECT_TRUE(Eventually([&] { return daemon.devices[0]->counts().queue_pairs == 0; }));
  EXPECT_EQ(daemon.host.Count("rc_links_opened"), 1U);
}

TEST_F(RcFabric, AFailedSetUpLeaksNothingAndIsTriedAgain) {
  for (const FakeCall call : {FakeCall::kCreateQueuePair, FakeCall::kConnect}) {
    Daemon& near = Start(Profile::kMana);
    Daemon& far = Start(Profile::kMana);
    const std::string name = "bob" + std::to_string(daemons_.size());
    LargeClient ann(near, "to-" + name);
    LargeClient bob(far, name);
    far.devices[0]->FailNext(call, absl::InternalError("no"));
    EXPECT_TRUE(Passes(ann, near.Find(ann, name).id, bob, kMiB));
    EXPECT_TRUE(Eventually([&] {
      return near.devices[0]->counts().queue_pairs + far.devices[0]->counts().queue_pairs ==
             2 * (engine::kQueuePairsPerRail + 1);
    }));
  }
}

TEST_F(RcFabric, EfaCarriesDatagramsWhoseSendsCompleteInReverse) {
  Daemon& near = Start(Profile::kEfa);
  Daemon& far = Start(Profile::kEfa);
  Client ann = near.Open("ann");
  Client bob = far.Open("bob");
  far.host.Listen(bob, 3);
  const uint64_t peer = near.Find(ann, "bob").id;
  near.devices[0]->HoldSends();
  for (const char* text : {"a", "b", "c"}) ann.Send(peer, text);
  ASSERT_TRUE(Eventually([&] { return near.devices[0]->counts().held_sends == 3; }));
  near.devices[0]->ReleaseSends();
  EXPECT_THAT(testing::Numbers(ann.Await(3)), ElementsAre(1, 2, 3));
  EXPECT_THAT(testing::Texts(bob.Await(3)), ElementsAre("a", "b", "c"));
  EXPECT_EQ(near.host.Count("stale_completions"), 0U);
}

}  // namespace
}  // namespace rdmad::resources
