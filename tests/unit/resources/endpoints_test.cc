// server/endpoints, in daemons that share one in-process directory.
#include "absl/synchronization/notification.h"
#include "tests/unit/resources/daemon.h"

namespace rdmad::resources {
namespace {

class Endpoints : public FabricTest {
 protected:
  bool IsMember(const std::string& name) { return store_.Resolve("g", name).ok(); }

  directory::Store store_;
  Daemon one_{fabric_, store_, "one", {{"192.0.2.1"}}};
  Daemon two_{fabric_, store_, "two", {{"192.0.2.2"}}};
};

TEST_F(Endpoints, FindEachOtherByNameAndNoticeADeath) {
  Client early = one_.Open("early"), late = two_.Open("late");
  ASSERT_TRUE(Eventually([&] {
    return one_.host.Lookup(early, "late").ok() && two_.host.Lookup(late, "early").ok();
  }));
  const uint64_t peer = Must(one_.host.Lookup(early, "late")).id;
  two_.host.Listen(late);
  EXPECT_EQ(early.SendAndWait(peer, "hello").status, 0);
  const Done got = late.Await(1)[0];
  EXPECT_EQ(got.text, "hello");
  EXPECT_EQ(Must(two_.host.Lookup(late, got.peer)).name, "early");

  two_.owners.Close(two_.session);
  EXPECT_TRUE(two_.host.BecomesEmpty());
  EXPECT_TRUE(Fails(two_.owners.sessions().Find(two_.session.token), Code::kUnauthenticated, ""));
  EXPECT_TRUE(Eventually([&] { return !one_.host.Lookup(early, "late").ok(); }));
  EXPECT_EQ(early.SendAndWait(peer).cause, rings::Cause::kUnknownPeer);
}

TEST_F(Endpoints, MemberIsOutOfTheVectorOnceALookupSaysThatItHasLeft) {
  // The oldest watcher is called first, so this one makes the vectors lag behind the directory.
  absl::Notification checked;
  const auto slow = one_.directory->Subscribe("g", [&](const auto& update) {
    for (const directory::Change& change : update->changes) {
      if (change.kind == directory::Change::Kind::kLeft)
        checked.WaitForNotificationWithTimeout(absl::Milliseconds(100));
    }
  });
  const EndpointInfo leaver = Must(one_.endpoints.Open(one_.caller, {"g", "leaver"}));
  const EndpointInfo stayer = Must(one_.endpoints.Open(one_.caller, {"g", "stayer"}));
  const Ref vector{stayer.vector.handle};
  const uint64_t incarnation =
      Must(one_.endpoints.AwaitEntry(one_.caller, vector, "leaver", 0)).address.incarnation;

  Must(one_.endpoints.Close(one_.caller, {leaver.handle}));
  EXPECT_TRUE(Fails(one_.endpoints.AwaitEntry(one_.caller, vector, "leaver", incarnation),
                    Code::kNotFound, "leaver"));
  const EntryKey key = std::string("leaver");
  EXPECT_FALSE(Must(one_.host->addresses().Lookup(one_.caller, vector, {&key, 1})).front().ok());
  checked.Notify();
}

TEST_F(Endpoints, VectorHoldsTheGroupAsSoonAsItIsMade) {
  two_.Open("there");
  const Ref domain{Must(one_.host->memory().CreateDomain(one_.caller, "", "")).handle};
  EXPECT_EQ(Must(one_.endpoints.CreateVector(one_.caller, "", domain, "g", {})).size, 1U);
}

TEST_F(Endpoints, FailedOpenLeavesNothing) {
  for (const FakeCall call : {FakeCall::kCreateProtectionDomain, FakeCall::kCreateCompletionQueue,
                              FakeCall::kCreateQueuePair, FakeCall::kRegister}) {
    one_.host.device().FailNext(call, absl::InternalError("firmware"));
    EXPECT_TRUE(Fails(one_.endpoints.Open(one_.caller, {"g", "a"}), Code::kInternal, "firmware"));
    EXPECT_TRUE(one_.host.BecomesEmpty());
    EXPECT_FALSE(IsMember("a"));
  }
  two_.Open("taken");
  EXPECT_TRUE(Fails(one_.endpoints.Open(one_.caller, {"g", "taken"}), Code::kAlreadyExists, ""));
  EXPECT_FALSE(one_.endpoints.Open(one_.caller, {directory::kNodesGroup, "a"}).ok());
  EXPECT_TRUE(one_.host.BecomesEmpty());
  EXPECT_TRUE(IsMember("taken"));
}

TEST_F(Endpoints, CanJoinLaterAndAreClosedOnlyAsAWhole) {
  const EndpointInfo info =
      Must(one_.endpoints.Open(one_.caller, {.group = "g", .name = "a", .join_later = true}));
  EXPECT_FALSE(IsMember("a"));
  EXPECT_TRUE(Fails(one_.endpoints.Join(kAdmin, {info.handle}), Code::kNotFound, ""));
  Must(one_.endpoints.Join(one_.caller, {info.handle}));
  EXPECT_TRUE(IsMember("a"));

  EXPECT_TRUE(Fails(one_.host->objects().Delete(kAdmin, Kind::kQueuePair, {info.queue_pair.handle}),
                    Code::kFailedPrecondition, "closes the endpoint"));
  EXPECT_TRUE(Fails(one_.endpoints.Close(kBob, {info.handle}), Code::kNotFound, ""));
  Must(one_.endpoints.Close(one_.caller, {info.handle}));
  EXPECT_FALSE(IsMember("a"));
  EXPECT_TRUE(one_.host.BecomesEmpty());
}

TEST_F(Endpoints, OneThatFailsLeavesItsGroupAndCannotEvictItsSuccessor) {
  Client broken = one_.Open("a");
  broken.Post(rings::SendEntry{.flags = 0xff});
  ASSERT_TRUE(Eventually([&] { return !IsMember("a"); }));
  const Ref ref{broken.info.handle};
  EXPECT_TRUE(Fails(one_.endpoints.Join(one_.caller, ref), Code::kAborted, "unknown opcode"));
  one_.Open("a");
  Must(one_.endpoints.Close(one_.caller, ref));
  EXPECT_TRUE(IsMember("a"));
}

TEST_F(Endpoints, NodeAnswersBenchmarksFromAStranger) {
  Must(two_.node.Announce());
  const auto objects = one_.host->statistics().Status().objects;
  for (const auto kind : {probe::Plan::Kind::kEcho, probe::Plan::Kind::kStream}) {
    const probe::Result result =
        Must(one_.benchmarks.Run({"two"}, false, {.kind = kind, .count = 20}, [] {
          return false;
        })).result;
    EXPECT_EQ(result.sent, 20U);
    EXPECT_EQ(result.received, 20U);
  }
  EXPECT_EQ(one_.host->statistics().Status().objects, objects);

  const Ref own{two_.host->objects().List<Endpoint>(kAdmin, 0, 1).at(0).handle};
  EXPECT_TRUE(Fails(two_.endpoints.Close(kAdmin, own), Code::kPermissionDenied, "daemon's own"));
}

TEST_F(Endpoints, BenchmarkThatCannotRunSaysWhyAndLeavesNothing) {
  Must(two_.node.Announce());
  const auto run = [&](const std::string& node, const probe::Plan& plan, bool cancelled = false) {
    return one_.benchmarks.Run({node}, false, plan, [&] { return cancelled; });
  };
  EXPECT_TRUE(Fails(run("three", {}), Code::kNotFound, "three"));
  EXPECT_TRUE(Fails(run("two", {.size = 1025}), Code::kInvalidArgument, "from 8 to 1024"));
  EXPECT_TRUE(Fails(run("two", {}, true), Code::kCancelled, ""));
  one_.host.device().SetNeighbour(MakeGid("192.0.2.2"), Neighbour::kUnreachable);
  EXPECT_TRUE(Fails(run("two", {}), Code::kUnavailable, "next hop"));
  EXPECT_TRUE(one_.host.BecomesEmpty());
}

TEST_F(Endpoints, SecondDaemonWithANodesNameIsToldWhatToDo) {
  Must(one_.node.Announce());
  Daemon twin(fabric_, store_, "one", {{"192.0.2.3"}});
  EXPECT_TRUE(Fails(twin.node.Announce(), Code::kAlreadyExists, "--node"));
}

}  // namespace
}  // namespace rdmad::resources
