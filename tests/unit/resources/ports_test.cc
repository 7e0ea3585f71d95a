// Hosts with several ports, and members that expire.
#include "tests/unit/resources/daemon.h"

namespace rdmad::resources {
namespace {

using ::testing::HasSubstr;

class SeveralPorts : public FabricTest {
 protected:
  static std::vector<bool> Used(const Daemon& daemon) {
    std::vector<bool> used;
    used.reserve(daemon.devices.size());
    for (auto* device : daemon.devices) used.push_back(device->counts().sends != 0);
    return used;
  }

  static void Pass(Client& from, uint64_t peer, Client& to, const std::string& text) {
    to.Receive(1);
    EXPECT_EQ(from.SendAndWait(peer, text).status, 0);
    EXPECT_EQ(to.Await(1)[0].text, text);
  }

  // As when the member's daemon misses its lease.
  static void Expire(Daemon& daemon, const Client& client, const std::string& name) {
    daemon.host->addresses().Follow(client.info.vector.table,
                                    {false, {{.name = name, .expired = true}}});
    EXPECT_TRUE(Eventually([&] {
      return std::ranges::none_of(
          Must(daemon.host->addresses().ListEntries(kAdmin, client.vector(), 0, 100)),
          [&](const EntryInfo& entry) { return entry.name == name; });
    }));
  }

  static size_t Listed(Daemon& daemon, const Client& client) {
    return Must(daemon.host->addresses().ListEntries(kAdmin, client.vector(), 0, 100)).size();
  }

  directory::Store store_;
};

TEST_F(SeveralPorts, OneEndpointReachesEachPeerOnItsOwnSubnetAndMtu) {
  Daemon hub(fabric_, store_, "hub", {{"10.1.0.1", "", 1024}, {"10.2.0.1", "", 256}});
  Daemon left(fabric_, store_, "left", {{"10.1.0.2"}});
  Daemon right(fabric_, store_, "right", {{"10.2.0.3"}});
  Client centre = hub.Open("centre", true), l = left.Open("l", true), r = right.Open("r", true);
  const std::string large(900, 'x');

  Pass(centre, hub.Find(centre, "r").id, r, large);
  Pass(r, right.Find(r, "centre").id, centre, large);
  EXPECT_EQ(right.Find(r, "centre").address.gid, MakeGid("10.2.0.1"));
  EXPECT_THAT(Used(hub), ElementsAre(false, true));
  Pass(centre, hub.Find(centre, "l").id, l, large);
  EXPECT_THAT(Used(hub), ElementsAre(true, true));
}

TEST_F(SeveralPorts, ARailBeatsASubnetAndAStrangerIsAnsweredOnIt) {
  Daemon one(fabric_, store_, "one", {{"10.1.0.1", "a"}, {"10.2.0.1", "b"}});
  Daemon two(fabric_, store_, "two", {{"10.1.0.2", "b"}});
  Client server = one.Open("server", true), stranger = two.Open("", true);
  server.Receive(1);
  EXPECT_EQ(stranger.SendAndWait(two.Find(stranger, "server").id).status, 0);
  EXPECT_EQ(server.Await(1)[0].flags, rings::kStranger);
  Pass(server, one.host.Insert(server, stranger.address()), stranger, "answer");
  EXPECT_THAT(Used(one), ElementsAre(false, true));
}

TEST_F(SeveralPorts, EveryAddressOfAMemberIsThatMember) {
  Daemon one(fabric_, store_, "one", {{"10.1.0.1", "a"}, {"10.2.0.1", "b"}});
  Daemon two(fabric_, store_, "two", {{"10.2.0.2", "b"}});
  const Client server = one.Open("server", true), client = two.Open("", true);
  const EntryInfo entry = two.Find(client, "server");
  ASSERT_NE(entry.address, server.address());
  EXPECT_EQ(two.host.Insert(client, server.address()), entry.id);
}

TEST_F(SeveralPorts, AnAddressThatWasInsertedBeforeItsMemberCameFollowsThatMember) {
  Daemon one(fabric_, store_, "one", {{"10.1.0.1"}});
  Client near = one.Open("", true), far = one.Open("", true);
  Address outdated = far.address();
  ++outdated.qpn;
  const uint64_t early = one.host.Insert(near, outdated);
  one.host->addresses().Follow(near.info.vector.table, {false, {{"far", far.address()}}});
  EXPECT_TRUE(Eventually(
      [&] { return Must(one.host.Lookup(near, early)).address.qpn == far.address().qpn; }));
  Pass(near, early, far, "found");
}

TEST_F(SeveralPorts, AMemberThatReturnsAndExpiresInOneUpdateGoesWhenItFails) {
  Daemon one(fabric_, store_, "one", {{"10.1.0.1"}});
  Client near = one.Open("", true), far = one.Open("far", true);
  const EntryInfo entry = one.Find(near, "far");
  Pass(near, entry.id, far, "before");
  const MemberChange expire{.name = "far", .expired = true};
  one.host->addresses().Follow(near.info.vector.table,
                               {false, {expire, {"far", entry.address}, expire}});
  one.host->objects().Destroy(Kind::kProtectionDomain, far.info.domain.handle);
  EXPECT_EQ(near.SendAndWait(entry.id).cause, rings::Cause::kPeerClosed);
  EXPECT_FALSE(one.host.Lookup(near, "far").ok());
}

TEST_F(SeveralPorts, ASenderKeepsItsNameThoughASendToItFailedBeforeItLeft) {
  Daemon one(fabric_, store_, "one", {{"10.1.0.1"}});
  Client far = one.Open("far", true), near = one.Open("near", true);
  const uint64_t sender = one.Find(near, "far").id;
  Pass(far, one.Find(far, "near").id, near, "last");
  one.host->objects().Destroy(Kind::kProtectionDomain, far.info.domain.handle);
  EXPECT_EQ(near.SendAndWait(sender).cause, rings::Cause::kPeerClosed);
  one.host->addresses().Follow(near.info.vector.table, {false, {{.name = "far"}}});
  EXPECT_EQ(Must(one.host.Lookup(near, SenderId{sender})).name, "far");
}

TEST_F(SeveralPorts, ADaemonThatStopsLeavesAndDoesNotExpire) {
  const auto watcher = Must(directory::OpenDirectory(store_, "watcher", std::chrono::minutes(5)));
  std::atomic<int> joined = 0, left = 0, expired = 0;
  const auto count = [&](const auto& update) {
    for (const directory::Change& change : update->changes) {
      ++(change.expired ? expired : change.kind == directory::Change::Kind::kLeft ? left : joined);
    }
  };
  const auto nodes = watcher->Subscribe("nodes", count), group = watcher->Subscribe("g", count);
  {
    Daemon one(fabric_, store_, "one", {{"10.1.0.1"}});
    Must(one.node.Announce());
    const directory::Member member{"m", {.gid = MakeGid("10.1.0.9"), .qpn = 5, .incarnation = 1}};
    Must(one.memberships.Join(kOperator, endpoints::kAnAdmin, "g", {&member, 1}).front());
    ASSERT_TRUE(Eventually([&] { return joined == 2; }));
  }
  ASSERT_TRUE(Eventually([&] { return left + expired == 2; }));
  EXPECT_EQ(expired, 0);
}

TEST_F(SeveralPorts, DifferentRailsAreRefusedBeforeAnythingIsSent) {
  Daemon one(fabric_, store_, "one", {{"10.1.0.1", "a"}});
  Daemon two(fabric_, store_, "two", {{"10.1.0.2", "b"}});
  for (const bool messages : {false, true}) {
    const std::string name = messages ? "messages" : "datagrams";
    const Client far = two.Open(name, messages);
    Client near = one.Open("", messages);
    const EntryInfo entry = one.Find(near, name);
    EXPECT_THAT(entry.problem, HasSubstr("the peer is on rail b and this end on rail a"));
    EXPECT_EQ(near.SendAndWait(entry.id).cause, rings::Cause::kUnreachable);
  }
  EXPECT_THAT(Used(one), ElementsAre(false));
}

TEST_F(SeveralPorts, DatagramEndpointsMeetWhateverTheOrderOfTheirPorts) {
  Daemon one(fabric_, store_, "one", {{"10.1.0.1"}, {"10.3.0.1"}, {"10.2.0.1"}});
  Daemon two(fabric_, store_, "two", {{"10.4.0.2"}, {"10.2.0.2"}});
  Must(one.node.Announce());
  Must(two.node.Announce());
  EXPECT_EQ(one.Open("first").address().gid, MakeGid("10.2.0.1"));
  EXPECT_EQ(two.Open("second").address().gid, MakeGid("10.2.0.2"));
}

TEST_F(SeveralPorts, APortThatComesLaterIsPublishedAndAnswers) {
  Daemon one(fabric_, store_, "one", {{"10.2.0.1"}});
  Daemon two(fabric_, store_, "two", {{"10.1.0.2"}});
  Must(two.node.Announce());
  two.AddPort(fabric_, {"10.2.0.2"});
  Must(two.node.Announce());
  EXPECT_EQ(Must(store_.Resolve("nodes", "two")).ports.size(), 2U);
  for (const bool messages : {false, true}) {
    const auto run = one.benchmarks.Run({"two"}, messages, {.count = 3}, [] { return false; });
    EXPECT_EQ(Must(run).result.received, 3U);
  }
  EXPECT_THAT(Used(two), ElementsAre(false, true));
}

TEST_F(SeveralPorts, AnotherHostsLoopbackIsNeverSentTo) {
  Daemon one(fabric_, store_, "one", {{"127.0.0.2"}}, 1);
  Daemon two(fabric_, store_, "two", {{"127.0.0.3"}}, 2);
  const Client far = two.Open("far", true);
  Client near = one.Open("near", true);
  const EntryInfo entry = one.Find(near, "far");
  EXPECT_THAT(entry.problem, HasSubstr("--device soft:INTERFACE"));
  EXPECT_EQ(near.SendAndWait(entry.id).cause, rings::Cause::kUnreachable);
  EXPECT_THAT(Used(one), ElementsAre(false));
}

TEST_F(SeveralPorts, AnExpiredMemberStaysUsableOnlyWhileMessagesPass) {
  Daemon one(fabric_, store_, "one", {{"10.1.0.1"}});
  Daemon two(fabric_, store_, "two", {{"10.1.0.2"}});
  Client near = one.Open("", true), busy = two.Open("busy", true);
  const Client quiet = two.Open("quiet", true);
  const EntryInfo entry = one.Find(near, "busy");
  one.Find(near, "quiet");
  Pass(near, entry.id, busy, "before");

  Expire(one, near, "busy");
  Expire(one, near, "quiet");
  EXPECT_EQ(Listed(one, near), 0U);
  EXPECT_FALSE(one.host.Lookup(near, "quiet").ok());
  Pass(near, entry.id, busy, "during");

  one.host->addresses().Follow(near.info.vector.table, {false, {{"busy", entry.address}}});
  EXPECT_EQ(Listed(one, near), 1U);
  Pass(near, entry.id, busy, "after");

  Expire(one, near, "busy");
  two.host->objects().Destroy(Kind::kProtectionDomain, busy.info.domain.handle);
  EXPECT_EQ(near.SendAndWait(entry.id).cause, rings::Cause::kPeerClosed);
  EXPECT_FALSE(one.host.Lookup(near, "busy").ok());
}

}  // namespace
}  // namespace rdmad::resources
