// What every back end must do, and what Directory does over each.

#include <array>
#include <atomic>
#include <future>

#include "server/directory/leased_directory.h"
#include "server/directory/queued_feed.h"
#include "server/directory/remote/remote_registry.h"
#include "server/peer_rpc/peer_rpc.h"
#include "server/rpc/registry_service.h"
#include "tests/unit/directory/etcd_server.h"
#include "tests/unit/directory/helpers.h"
#include "tests/unit/directory/test_server.h"

namespace rdmad::directory {
namespace {

using peer_rpc::PeerRpc;
using std::chrono::seconds;
using testing::ElementsAre;
using testing::IsEmpty;

class Conformance : public testing::TestWithParam<std::string> {
 protected:
  Conformance() {
    if (GetParam() == "etcd") {
      etcd_ = std::make_unique<etcd::TestEtcd>();
      remote_ = etcd_->Connect();
    }
    if (GetParam() != "grpc") return;
    service_ = rpc::NewRegistryService(*store_);
    server_ = std::make_unique<TestServer>(socket_, *service_);
    remote_ = rpc::NewRemoteRegistry(socket_.path());
  }

  Backend& backend() { return remote_ != nullptr ? *remote_ : *store_; }
  uint64_t Grant(seconds period = seconds(100)) { return backend().Grant(period).value().id; }

  // etcd's clock cannot be moved, so there the lease of member "a" is taken away.
  void LoseLease() {
    if (etcd_ == nullptr) return store_.Advance(std::chrono::hours(2));
    EXPECT_TRUE(backend().Revoke(etcd_->Get(etcd::TestEtcd::Key("a")).kvs(0).lease()).ok());
  }

  absl::Status Join(uint64_t lease, const Member& member, const std::string& group = "g",
                    Takeover takeover = Takeover::kNever) {
    const auto results = backend().Join(lease, group, {&member, 1}, takeover);
    return results.ok() ? results->at(0) : results.status();
  }
  void Leave(uint64_t lease, const Member& member) {
    EXPECT_TRUE(backend().Leave(lease, "g", {&member, 1}).ok());
  }
  bool Has(const std::string& name) { return backend().Resolve("g", name).ok(); }

  std::unique_ptr<Directory> Open(const std::string& node,
                                  std::chrono::milliseconds lease = seconds(10)) {
    return OpenDirectory(backend(), node, lease).value();
  }

  ManualStore store_;
  std::unique_ptr<etcd::TestEtcd> etcd_;

 private:
  ScratchSocket socket_;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<TestServer> server_;
  std::unique_ptr<Backend> remote_;
};

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::Values("store", "grpc", "etcd"),
                         [](const auto& info) { return info.param; });

TEST_P(Conformance, JoinCreatesOnlyIfAbsentAndKeepsEveryField) {
  Member member = NewMember("a");
  member.address =
      ParseAddress("fe80::1,qpn=2,lid=3,qkey=0,pkey=5,sl=6,mtu=512,protocol=ib").value();
  member.address.incarnation = UINT64_MAX;
  member.blob = std::string("\0\xff", 2);
  member.ports = {{member.address, "red"}, {member.address, ""}};
  member.ports[1].address.gid = ParseGid("fe80::2").value();
  member.host = UINT64_MAX;
  const uint64_t lease = Grant();
  const std::vector<Member> batch = {member, NewMember("a", 2), NewMember("bad name")};
  const auto results = backend().Join(lease, "g", batch, Takeover::kNever).value();
  EXPECT_TRUE(results.at(0).ok());
  EXPECT_TRUE(absl::IsAlreadyExists(results.at(1)));
  EXPECT_TRUE(absl::IsInvalidArgument(results.at(2)));
  EXPECT_TRUE(absl::IsAlreadyExists(Join(Grant(), member)));
  EXPECT_EQ(backend().Resolve("g", "a").value(), member);
  EXPECT_TRUE(absl::IsNotFound(backend().Resolve("other", "a").status()));
}

TEST_P(Conformance, RequestsBringEachNodesAnswerOrItsSilence) {
  const auto a = Open("a");
  const auto b = Open("b");
  const auto c = Open("c");
  PeerRpc from_a(*a), on_b(*b), on_c(*c);
  const auto reverse = [](const std::string& task, const auto&) -> absl::StatusOr<std::string> {
    if (task.empty()) return absl::NotFoundError("nothing");
    return std::string(task.rbegin(), task.rend());
  };
  const std::array services{from_a.Serve("reverse", reverse), on_b.Serve("reverse", reverse),
                            on_c.Serve("other", reverse)};
  const auto never = [] { return false; };
  std::string task(PeerRpc::kMaxBytes, 0);
  for (size_t i = 0; i < task.size(); ++i) task[i] = static_cast<char>(i % 251);
  const PeerRpc::Answers answers =
      from_a.Ask("reverse", {{"a", ""}, {"b", task}, {"c", "x"}}, seconds(30), never).value();
  EXPECT_EQ(answers.at("a").status(), absl::NotFoundError("nothing"));
  EXPECT_EQ(answers.at("b").value(), std::string(task.rbegin(), task.rend()));
  EXPECT_TRUE(absl::IsUnimplemented(answers.at("c").status()));

  const auto silence = from_a.Ask("reverse", {{"gone", "x"}}, seconds(0), never);
  EXPECT_TRUE(absl::IsDeadlineExceeded(silence.value().at("gone").status()));
  EXPECT_FALSE(from_a.Ask("reverse", {{"b", task + "x"}}, seconds(30), never).ok());
  EXPECT_THAT(a->ListGroups("", 10).value(), IsEmpty());
}

TEST_P(Conformance, ACancelledRequestStopsItsWork) {
  const auto a = Open("a");
  const auto b = Open("b");
  PeerRpc from_a(*a), on_b(*b);
  std::atomic<bool> started = false;
  std::atomic<bool> stopped = false;
  const auto service = on_b.Serve("wait", [&](const auto&, const std::stop_token& stop) {
    started = true;
    stopped = Eventually([&] { return stop.stop_requested(); });
    return std::string();
  });
  EXPECT_TRUE(absl::IsCancelled(
      from_a.Ask("wait", {{"b", ""}}, seconds(30), [&] { return started.load(); }).status()));
  EXPECT_TRUE(Eventually([&] { return stopped.load(); }));
}

TEST_P(Conformance, LeaveComparesIncarnationAndLease) {
  const uint64_t lease = Grant();
  ASSERT_TRUE(Join(lease, NewMember("a", 1)).ok());
  Leave(lease, NewMember("a", 2));
  Leave(Grant(), NewMember("a", 1));
  EXPECT_TRUE(Has("a"));
  Leave(lease, NewMember("a", 1));
  EXPECT_THAT(backend().ListGroups("", 10).value(), IsEmpty());
}

TEST_P(Conformance, TakeoverMovesOnlyAnEqualMember) {
  const uint64_t first = Grant();
  const uint64_t second = Grant();
  ASSERT_TRUE(Join(first, NewMember("a")).ok());
  EXPECT_TRUE(absl::IsAlreadyExists(Join(second, NewMember("a", 2), "g", Takeover::kIfEqual)));
  EXPECT_TRUE(Join(second, NewMember("a"), "g", Takeover::kIfEqual).ok());
  EXPECT_TRUE(backend().Revoke(first).ok());
  EXPECT_TRUE(Has("a"));
  EXPECT_TRUE(backend().Revoke(second).ok());
  EXPECT_FALSE(Has("a"));
}

TEST_P(Conformance, OnlyItsOwnLeaseReplacesAMember) {
  const uint64_t lease = Grant();
  Member member = NewMember("a");
  ASSERT_TRUE(Join(lease, member).ok());
  const std::unique_ptr<Feed> feed = WatchGroup(backend());
  ++member.address.qpn;
  EXPECT_TRUE(absl::IsAlreadyExists(Join(Grant(), member, "g", Takeover::kIfOwn)));
  EXPECT_TRUE(Join(lease, member, "g", Takeover::kIfOwn).ok());
  EXPECT_EQ(Describe(feed->Next().value().update), "+a");
  EXPECT_EQ(backend().Resolve("g", "a").value().address, member.address);
}

TEST_P(Conformance, ALeaseEndsOnePeriodAfterItsLastRenewal) {
  const uint64_t alive = Grant(seconds(2));
  const uint64_t killed = Grant(seconds(2));
  ASSERT_TRUE(Join(killed, NewMember("killed")).ok());
  ASSERT_TRUE(Join(alive, NewMember("alive")).ok());
  const std::unique_ptr<Feed> feed = WatchGroup(backend());
  store_.Advance(std::chrono::milliseconds(1900));
  EXPECT_TRUE(Has("killed"));
  EXPECT_EQ(backend().Renew(alive).value().period, seconds(2));
  store_.Advance(std::chrono::milliseconds(1900));
  if (etcd_ != nullptr) {
    ASSERT_TRUE(Eventually([&] { return !backend().Renew(alive).ok() || !Has("killed"); }));
  }
  ASSERT_FALSE(Has("killed"));
  EXPECT_TRUE(feed->Next().value().update->changes.at(0).expired);
  EXPECT_TRUE(Has("alive"));
  EXPECT_TRUE(absl::IsNotFound(backend().Renew(killed).status()));
  EXPECT_TRUE(absl::IsNotFound(Join(killed, NewMember("late"))));
  EXPECT_TRUE(absl::IsNotFound(Join(killed, NewMember("alive"))));
  EXPECT_TRUE(absl::IsNotFound(Join(0, NewMember("late"))));
  EXPECT_TRUE(backend().Revoke(killed).ok());
}

TEST_P(Conformance, ADepartureCarriesTheMemberAndSaysWhetherItAsked) {
  const uint64_t first = Grant();
  const uint64_t second = Grant();
  const std::vector<Member> members = NewMembers(3, /*blob_bytes=*/5);
  ASSERT_TRUE(AllOk(backend().Join(first, "g", members, Takeover::kNever).value()));
  const std::unique_ptr<Feed> feed = WatchGroup(backend());
  const auto expect_departure = [&](const Member& member, bool expired) {
    const std::vector<Change> changes = feed->Next().value().update->changes;
    ASSERT_EQ(changes.size(), 1U);
    EXPECT_EQ(changes[0].kind, Change::Kind::kLeft);
    EXPECT_EQ(changes[0].member, member);
    EXPECT_EQ(changes[0].expired, expired);
  };
  ASSERT_TRUE(Join(second, members[2], "g", Takeover::kIfEqual).ok());  // Unseen.
  Leave(first, NewMember(members[0].name));
  expect_departure(members[0], /*expired=*/false);
  ASSERT_TRUE(backend().Revoke(first).ok());
  expect_departure(members[1], /*expired=*/true);

  ASSERT_TRUE(Join(second, NewMember("node", 7), kNodesGroup).ok());
  EXPECT_TRUE(backend().Evict("node", 8).ok());
  EXPECT_TRUE(backend().Evict("stranger", 7).ok());
  EXPECT_TRUE(backend().Renew(second).ok());
  EXPECT_TRUE(backend().Evict("node", 7).ok());
  expect_departure(members[2], /*expired=*/true);
  EXPECT_TRUE(absl::IsNotFound(backend().Renew(second).status()));
}

TEST_P(Conformance, ANodeThatDidNotLeaveIsRememberedUntilItReturnsOrIsForgotten) {
  const uint64_t lease = Grant();
  for (const char* node : {"forgotten", "leaves", "returns", "stays-dead"}) {
    ASSERT_TRUE(Join(lease, NewMember(node), kNodesGroup).ok());
  }
  ASSERT_TRUE(Join(lease, NewMember("not-a-node")).ok());
  const std::vector<std::string> to_forget = {"forgotten", "returns", "stranger"};
  EXPECT_TRUE(backend().ForgetVanished(to_forget).ok());  // None of them has vanished yet.
  EXPECT_THAT(backend().ListVanished().value(), IsEmpty());

  const Member leaves = NewMember("leaves");
  ASSERT_TRUE(backend().Leave(lease, kNodesGroup, {&leaves, 1}).ok());
  ASSERT_TRUE(backend().Revoke(lease).ok());
  EXPECT_THAT(backend().ListVanished().value(), ElementsAre("forgotten", "returns", "stays-dead"));

  ASSERT_TRUE(Join(Grant(), NewMember("returns", 2), kNodesGroup).ok());
  EXPECT_THAT(backend().ListVanished().value(), ElementsAre("forgotten", "stays-dead"));
  EXPECT_TRUE(backend().ForgetVanished(to_forget).ok());
  EXPECT_THAT(backend().ListVanished().value(), ElementsAre("stays-dead"));
}

TEST_P(Conformance, AChannelCarriesMessagesInOrderAndStoresNone) {
  const std::string channel = NodeChannel("node");
  const RelayMessage early{channel, "kind", "early", "sender"};
  ASSERT_TRUE(backend().Relay({&early, 1}).ok());
  const std::unique_ptr<Feed> feed = WatchGroup(backend(), channel);
  const std::vector<RelayMessage> messages = {{channel, "kind", std::string("a b\0", 4), "sender"},
                                              {NodeChannel("other"), "kind", "", "sender"},
                                              {channel, "kind", "", "sender"}};
  ASSERT_TRUE(backend().Relay(messages).ok());
  for (const size_t i : {0, 2}) {
    const RelayMessage heard = feed->Next().value().update->message.value_or(RelayMessage());
    EXPECT_EQ(std::tie(heard.node, heard.payload), std::tie(messages[i].node, messages[i].payload));
  }
  EXPECT_TRUE(absl::IsInvalidArgument(Join(Grant(), NewMember("a"), channel)));
  EXPECT_THAT(backend().ListGroups("", 10).value(), IsEmpty());
}

TEST_P(Conformance, ARequestThatWasMissedIsRepeatedAndRunsOnce) {
  const auto a = Open("a");
  const auto b = Open("b");
  PeerRpc from_a(*a);
  std::atomic<int> heard = 0;
  const auto spy = b->relay().Listen(NodeChannel("b"), [&](const auto&) { ++heard; });
  auto answers = std::async(std::launch::async, [&] {
    return from_a.Ask("count", {{"b", ""}}, seconds(30), [] { return false; }).value();
  });
  ASSERT_TRUE(Eventually([&] { return heard != 0; }));
  const int missed = heard;
  PeerRpc on_b(*b);
  std::atomic<int> runs = 0;
  const auto service = on_b.Serve("count", [&](const auto&, const auto&) {
    ++runs;
    EXPECT_TRUE(Eventually([&] { return heard >= missed + 2; }));
    return std::to_string(runs);
  });
  EXPECT_EQ(answers.get().at("b").value(), "1");
}

TEST_P(Conformance, NamesKeepTheirOrderAndReachNoOtherGroup) {
  const std::vector<std::string> names = {"a", "a-", "a-b", "a.b", "a0", "a:", "a@", "a_", "z"};
  const uint64_t lease = Grant();
  for (const std::string& name : names) {
    ASSERT_TRUE(Join(lease, NewMember(name), "a").ok());
    ASSERT_TRUE(Join(lease, NewMember("x"), name).ok());
  }
  const std::vector<Member> members = backend().ListMembers("a", "", 100).value();
  ASSERT_EQ(members.size(), names.size() + 1);
  std::string after;
  for (const std::string& name : names) {
    const GroupSummary group = backend().ListGroups(after, 1).value().at(0);
    EXPECT_EQ(group.name, name);
    EXPECT_EQ(group.members, name == "a" ? members.size() : 1);
    after = name;
  }
  EXPECT_TRUE(std::is_sorted(members.begin(), members.end(),
                             [](const Member& a, const Member& b) { return a.name < b.name; }));

  for (const std::string bad : {"", "a,", "a/x", "../a", "a\n"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Join(lease, NewMember("y"), bad))) << bad;
    EXPECT_TRUE(absl::IsInvalidArgument(Join(lease, NewMember(bad), "a"))) << bad;
    EXPECT_FALSE(backend().Resolve("a", bad).ok()) << bad;
  }
}

TEST_P(Conformance, ListsGoOnAfterAName) {
  const uint64_t lease = Grant();
  for (const char* name : {"c", "a", "b"}) {
    ASSERT_TRUE(Join(lease, NewMember(name)).ok());
    ASSERT_TRUE(Join(lease, NewMember("x"), name).ok());
  }
  EXPECT_THAT(backend().ListMembers("g", "a", 1).value(), ElementsAre(NewMember("b")));
  EXPECT_THAT(backend().ListMembers("g", "b", 5).value(), ElementsAre(NewMember("c")));
  const std::vector<GroupSummary> groups = backend().ListGroups("b", 5).value();
  ASSERT_EQ(groups.size(), 2U);
  EXPECT_EQ(groups[1].name, "g");
  EXPECT_EQ(groups[1].members, 3U);
}

TEST_P(Conformance, AFeedGivesEachWatchASnapshotThenDeltas) {
  const uint64_t lease = Grant();
  ASSERT_TRUE(Join(lease, NewMember("a")).ok());
  const std::unique_ptr<Feed> feed = backend().OpenFeed();
  feed->Add(1, "g");
  const Feed::Event snapshot = feed->Next().value();
  EXPECT_EQ(Describe(snapshot.update), "[a]");

  ASSERT_TRUE(Join(lease, NewMember("b")).ok());
  const Feed::Event delta = feed->Next().value();
  EXPECT_EQ(Describe(delta.update), "+b");
  EXPECT_EQ(delta.update->cursor.epoch, snapshot.update->cursor.epoch);
  EXPECT_GT(delta.update->cursor.revision, snapshot.update->cursor.revision);

  feed->Remove(1);
  feed->Add(2, "other");
  EXPECT_EQ(Describe(feed->Next().value().update), "[]");
  ASSERT_TRUE(Join(lease, NewMember("unwatched")).ok());
  ASSERT_TRUE(Join(lease, NewMember("c"), "other").ok());
  EXPECT_EQ(feed->Next().value().watch, 2U);

  const std::jthread canceller([&] { feed->Cancel(); });
  EXPECT_FALSE(feed->Next().ok());
}

TEST_P(Conformance, ASlowFeedIsResetToASnapshot) {
  const std::unique_ptr<Feed> feed = backend().OpenFeed();
  feed->Add(1, "g");
  ASSERT_EQ(Describe(feed->Next().value().update), "[]");
  // Enough to fill the queue after gRPC's own buffers.
  const std::vector<Member> churn = NewMembers(1000, kMaxBlobBytes);
  const uint64_t lease = Grant();
  // etcd's backlog is its history, so there a watch falls behind only by compaction.
  Backend& writer = etcd_ != nullptr ? backend() : *store_;
  const size_t changes = etcd_ != nullptr ? 1 : 4 * QueuedFeed::kBacklogChanges;
  for (size_t sent = 0; sent < changes; sent += 2 * churn.size()) {
    ASSERT_TRUE(AllOk(writer.Join(lease, "g", churn, Takeover::kNever).value()));
    ASSERT_TRUE(writer.Leave(lease, "g", churn).ok());
  }
  ASSERT_TRUE(Join(lease, NewMember("last")).ok());
  if (etcd_ != nullptr) etcd_->Compact();

  Replica replica;
  while (replica.snapshots == 0 || !replica.names.contains("last")) {
    replica.Apply(*feed->Next().value().update);
  }
  EXPECT_THAT(replica.names, ElementsAre("last"));
  Leave(lease, NewMember("last"));
  EXPECT_EQ(Describe(feed->Next().value().update), "-last");
}

TEST_P(Conformance, CarriesAHundredThousandMembers) {
  std::vector<Member> members = NewMembers(100'000);
  for (size_t i = 0; i < 5000; ++i) members[i].blob.assign(kMaxBlobBytes, 'b');  // Over 4 MiB.
  auto joiner = Open("node");
  ASSERT_TRUE(AllOk(joiner->Join("g", members)));

  const auto watcher = Open("watcher");
  EXPECT_TRUE(watcher->ListMembers("g", "", SIZE_MAX).value() == members);
  Recorder recorder(*watcher);
  EXPECT_EQ(recorder.NextUpdate()->changes.size(), members.size());
  joiner.reset();
  size_t left = 0;
  while (left < members.size()) {
    const std::shared_ptr<const Update> update = recorder.NextUpdate();
    ASSERT_NE(update, nullptr);
    left += update->changes.size();
  }
  EXPECT_EQ(left, members.size());
}

TEST_P(Conformance, DaemonsSeeEachOthersJoinsLeavesAndCleanStops) {
  auto first = Open("first");
  const auto second = Open("second");
  Recorder early(*second);
  EXPECT_EQ(early.Next(), "[]");
  ASSERT_TRUE(JoinOne(*first, NewMember("a")).ok());
  EXPECT_EQ(second->Resolve("g", "a").value().node, "first");
  EXPECT_EQ(early.Next(), "+a");
  Recorder late(*second);
  EXPECT_EQ(late.Next(), "[a]");

  EXPECT_TRUE(absl::IsAlreadyExists(JoinOne(*second, NewMember("a"))));
  LeaveOne(*second, NewMember("a"));
  LeaveOne(*first, NewMember("a", 2));
  ASSERT_TRUE(JoinOne(*first, NewMember("b")).ok());
  LeaveOne(*first, NewMember("a"));
  first.reset();
  for (Recorder* recorder : {&early, &late}) {
    EXPECT_EQ(recorder->Next(), "+b");
    EXPECT_EQ(recorder->Next(), "-a");
    EXPECT_EQ(recorder->Next(), "-b");
  }
}

TEST_P(Conformance, ADaemonRegistersAgainAfterLosingItsLease) {
  const auto directory = Open("node", std::chrono::milliseconds(100));
  ASSERT_TRUE(JoinOne(*directory, NewMember("a")).ok());
  Recorder recorder(*directory);
  EXPECT_EQ(recorder.Next(), "[a]");
  LoseLease();
  EXPECT_EQ(recorder.Next(), "-a");
  EXPECT_EQ(recorder.Next(), "+a");
}

TEST_P(Conformance, AJoinThatFindsItsLeaseGoneStillSucceeds) {
  const auto directory = Open("node", std::chrono::hours(1));
  ASSERT_TRUE(JoinOne(*directory, NewMember("a")).ok());
  LoseLease();
  EXPECT_TRUE(JoinOne(*directory, NewMember("b")).ok());
  EXPECT_TRUE(Has("a"));
}

}  // namespace
}  // namespace rdmad::directory
