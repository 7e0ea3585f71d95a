// groups.h and direct.h.
#include "rdmad/groups.h"

#include <gmock/gmock.h>
#include <poll.h>

#include <fstream>
#include <future>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/tls/authority.h"
#include "rdmad/direct.h"
#include "sdk/cpp/group_tracker.h"
#include "tests/unit/sdk/test_daemon.h"

namespace rdmad {
namespace {

// "+joined", "-left", "~lapsed", "synced" or "away".
std::string Brief(const GroupEvent& event) {
  if (event.kind == GroupEvent::Kind::kSynced) return "synced";
  if (event.kind == GroupEvent::Kind::kDisconnected) return "away";
  const char* sign = event.kind == GroupEvent::Kind::kJoined ? "+" : event.lapsed ? "~" : "-";
  return sign + event.member.name();
}

MATCHER_P2(FailsWith, code, words, "") {
  return arg.code() == code && arg.message().find(words) != absl::string_view::npos;
}

class Tracker : public testing::Test {
 protected:
  // Each member is a one-letter name; a capital is another incarnation of it.
  std::string Snapshot(uint64_t epoch, const std::string& members, bool begin = true,
                       bool end = true) {
    v1::WatchResponse page;
    page.set_snapshot_begin(begin);
    page.set_snapshot_end(end);
    page.mutable_cursor()->set_epoch(epoch);
    for (const char letter : members) {
      v1::WatchResponse::Change& change = *page.add_changes();
      change.set_kind(v1::WatchResponse::Change::KIND_JOINED);
      change.mutable_member()->set_name(std::string(1, std::tolower(letter)));
      change.mutable_member()->mutable_address()->set_incarnation(letter);
    }
    tracker_.Apply(page, now_);
    return Events();
  }

  std::string Pass(int seconds) {
    tracker_.Expire(now_ += std::chrono::seconds(seconds));
    return Events();
  }

  std::string Events() {
    std::string text;
    for (const GroupEvent& event : tracker_.TakeEvents()) text += Brief(event) + " ";
    return text;
  }

  sdk::GroupTracker tracker_{std::chrono::seconds(10)};
  Deadline now_;
};

TEST_F(Tracker, ALaterSnapshotGivesOnlyDifferences) {
  EXPECT_EQ(Snapshot(1, "ab", true, false), "+a +b ");
  EXPECT_EQ(Snapshot(1, "c", false, true), "+c synced ");
  EXPECT_EQ(Snapshot(1, "a", true, false), "");
  EXPECT_EQ(Snapshot(1, "Cd", false, true), "~c +c +d ~b ");
}

TEST_F(Tracker, ANewDirectoryGetsAGraceThatNoOutageUsesUp) {
  Snapshot(1, "abc");
  EXPECT_EQ(Snapshot(2, ""), "");
  EXPECT_EQ(Snapshot(2, "a", false, false), "");
  EXPECT_EQ(Pass(9), "");
  tracker_.Disconnect(absl::UnavailableError("gone"));
  tracker_.Disconnect(absl::UnavailableError("still gone"));
  EXPECT_EQ(Pass(60), "away ");
  EXPECT_EQ(Snapshot(2, "ab"), "synced ");
  EXPECT_EQ(Pass(0), "~c ");
  EXPECT_EQ(tracker_.deadline(), kNoDeadline);
}

TEST_F(Tracker, ASnapshotThatIsCutShortRemovesNobody) {
  Snapshot(1, "ab");
  EXPECT_EQ(Snapshot(2, "a", true, false), "");
  tracker_.Disconnect(absl::UnavailableError("gone"));
  EXPECT_EQ(Snapshot(2, "a"), "away synced ");
  EXPECT_EQ(Pass(10), "~b ");
}

class Groups : public testing::Test {
 protected:
  static Address Somewhere() { return *ParseAddress("192.0.2.10,qpn=17"); }

  static std::unique_ptr<Membership> Join(const Client& client, const std::string& name) {
    return Membership::Join(client, "g/" + name, Somewhere(), "blob of " + name).value();
  }

  static std::string Next(GroupWatch& watch) {
    const absl::StatusOr<GroupEvent> event = watch.Next(Patiently());
    return event.ok() ? Brief(*event) : event.status().ToString();
  }

  static bool Readable(const GroupWatch& watch, int milliseconds) {
    pollfd ready{watch.descriptor(), POLLIN};
    return poll(&ready, 1, milliseconds) == 1;
  }

  TestDaemon daemon_{"alpha"};
  const Client client_ = daemon_.Connect();
};

TEST_F(Groups, AWatchTellsOfJoinsAndLeaves) {
  auto ann = Join(client_, "ann");
  const auto watch = *GroupWatch::Open(client_, "g");
  EXPECT_EQ(Next(*watch), "+ann");
  EXPECT_EQ(Next(*watch), "synced");
  EXPECT_EQ(watch->members().at("ann").blob(), "blob of ann");
  EXPECT_FALSE(Readable(*watch, 0));
  EXPECT_TRUE(absl::IsDeadlineExceeded(watch->Next(kNoWait).status()));
  auto waiting = std::async([&] { return watch->Next().status(); });
  watch->Interrupt();
  EXPECT_TRUE(absl::IsCancelled(waiting.get()));

  ann.reset();
  EXPECT_TRUE(Readable(*watch, 30'000));
  EXPECT_EQ(watch->members().size(), 1);
  EXPECT_EQ(Next(*watch), "-ann");
  EXPECT_TRUE(watch->members().empty());
}

TEST_F(Groups, AWatchThatWasNotReadCatchesUp) {
  const auto unread = *GroupWatch::Open(client_, "g");
  const auto watch = *GroupWatch::Open(client_, "g");
  ASSERT_EQ(Next(*watch), "synced");
  v1::JoinRequest request;
  request.set_group("g");
  for (int i = 0; i < 3500; ++i) {
    v1::Member& member = *request.add_members();
    member.set_name(absl::StrCat("m", i));
    *member.mutable_address() = ToMessage(Somewhere());
  }
  ASSERT_TRUE(client_.Call(&v1::Directory::Stub::Join, request).ok());
  EXPECT_EQ(WaitForMembers(client_, "g", 3500, Patiently())->size(), 3500);
  EXPECT_EQ(ListMembers(client_, "g")->size(), 3500);
  for (int i = 0; i < 3500; ++i) ASSERT_EQ(Next(*watch)[0], '+');
  EXPECT_EQ(watch->members().size(), 3500);
}

TEST_F(Groups, SimpleCallsAndTheirErrors) {
  using Code = absl::StatusCode;
  const auto ann = Join(client_, "ann");
  EXPECT_EQ(ResolveMember(client_, "g/ann")->address().incarnation(),
            ann->member().address().incarnation());
  EXPECT_TRUE(absl::IsNotFound(ResolveMember(client_, "g/bob").status()));
  EXPECT_THAT(ResolveMember(client_, "g").status(),
              FailsWith(Code::kInvalidArgument, "GROUP/NAME"));
  EXPECT_TRUE(absl::IsInvalidArgument(GroupWatch::Open(client_, "g/ann").status()));
  EXPECT_THAT(WaitForMembers(client_, "g", 2, kNoWait).status(),
              FailsWith(Code::kDeadlineExceeded, "wait longer"));
  EXPECT_TRUE(absl::IsAlreadyExists(Membership::Join(client_, "g/ann", Somewhere()).status()));
  EXPECT_EQ(ann->CheckRegistered(), absl::OkStatus());
  const auto bare = Client::Connect({.run_directory = daemon_.run_directory(), .session = false});
  EXPECT_THAT(Membership::Join(*bare, "g/bob", Somewhere()).status(),
              FailsWith(Code::kFailedPrecondition, "session"));
  EXPECT_THAT(SelectPath(client_).status(), FailsWith(Code::kFailedPrecondition, "soft device"));

  auto waiting = std::async([&] { return WaitForMembers(client_, "g", 2).status(); });
  daemon_.Stop(SIGKILL);
  EXPECT_TRUE(absl::IsUnavailable(waiting.get()));
}

TEST_F(Groups, ARestartOfTheDirectoryLosesOnlyThoseWhoDoNotReturn) {
  const auto stays = Join(client_, "stays");
  auto goes = Join(client_, "goes");
  const auto patient = *GroupWatch::Open(client_, "g", {.grace = std::chrono::hours(1)});
  while (Next(*patient)[0] == '+') {
  }
  daemon_.Stop(SIGKILL);
  EXPECT_EQ(Next(*patient), "away");
  EXPECT_TRUE(absl::IsUnavailable(stays->CheckRegistered()));
  goes.reset();
  daemon_.Start();
  EXPECT_EQ(Next(*patient), "synced");
  ASSERT_TRUE(Eventually([&] { return stays->CheckRegistered().ok(); }));
  const auto later = Join(daemon_.Connect(), "later");
  EXPECT_EQ(Next(*patient), "+later");
  EXPECT_EQ(patient->members().size(), 3);
}

TEST_F(Groups, TheGraceEndsByItself) {
  auto goes = Join(client_, "goes");
  const auto watch = *GroupWatch::Open(client_, "g", {.grace = std::chrono::milliseconds(50)});
  ASSERT_EQ(Next(*watch), "+goes");
  ASSERT_EQ(Next(*watch), "synced");
  daemon_.Stop(SIGKILL);
  goes.reset();
  daemon_.Start();
  for (const char* expected : {"away", "synced", "~goes"}) EXPECT_EQ(Next(*watch), expected);
}

TEST_F(Groups, AMembershipWaitsForItsNameToBeFree) {
  TestDaemon beta("beta", &daemon_);
  const auto first = Join(beta.Connect(), "ann");
  beta.Stop(SIGTERM);
  auto usurper = Join(client_, "ann");
  beta.Start();
  EXPECT_TRUE(Eventually([&] { return absl::IsAlreadyExists(first->CheckRegistered()); }));
  usurper.reset();
  ASSERT_TRUE(Eventually([&] { return first->CheckRegistered().ok(); }));
  EXPECT_EQ(ResolveMember(client_, "g/ann")->node(), "beta");
}

TEST_F(Groups, AForbiddenWatchEnds) {
  const std::string config = daemon_.run_directory() + "/rules.toml";
  std::ofstream(config) << "version = 1\n[[groups]]\nname = 'g'\nnodes = ['other']\n";
  const TestDaemon strict("strict", nullptr, {"--config", config});
  const auto watch = *GroupWatch::Open(strict.Connect(), "g");
  EXPECT_TRUE(absl::IsPermissionDenied(watch->Next(Patiently()).status()));
  EXPECT_TRUE(Readable(*watch, 0));
  EXPECT_TRUE(absl::IsPermissionDenied(watch->Next(kNoWait).status()));
}

TEST_F(Groups, AChildGetsErrorsAndLeavesItsParentAlone) {
  auto ann = Join(client_, "ann");
  auto watch = *GroupWatch::Open(client_, "g");
  EXPECT_TRUE(InChild([&] {
    bool refused = true;
    for (const absl::Status& status :
         {watch->Next().status(), ann->CheckRegistered(), ListMembers(client_, "g").status(),
          GroupWatch::Open(client_, "g").status(), SelectPath(client_).status(),
          Membership::Join(client_, "g/bob", Somewhere()).status()}) {
      refused &= absl::IsFailedPrecondition(status);
    }
    watch->Interrupt();
    watch.reset();
    ann.reset();
    return refused;
  }));
  EXPECT_EQ(ann->CheckRegistered(), absl::OkStatus());
  EXPECT_EQ(Next(*watch), "+ann");
}

TEST_F(Groups, ARemoteClientOutlivesItsDaemonToo) {
  const std::string& folder = daemon_.run_directory();
  std::random_device random;
  const std::string host = absl::StrCat("127.", 2 + random() % 250, ".", 2 + random() % 250, ".9");
  const std::string server = absl::StrCat(host, ":", 10000 + random() % 20000);
  const std::string tls = folder + "/tls";
  ASSERT_TRUE(tls::InitAuthority(folder + "/ca", absl::Hours(2)).ok());
  ASSERT_TRUE(
      tls::Issue(folder + "/ca", {"far", tls::Role::kAdmin, {host}, absl::Hours(1)}, tls).ok());
  TestDaemon far("far", nullptr, {"--listen", server, "--tls-dir", tls});
  const Client remote = Client::Connect({.server = server, .tls_directory = tls}).value();
  auto ann = Join(remote, "ann");
  const auto watch = *GroupWatch::Open(remote, "g");
  ASSERT_EQ(Next(*watch), "+ann");
  ASSERT_EQ(Next(*watch), "synced");
  far.Stop(SIGKILL);
  EXPECT_EQ(Next(*watch), "away");
  far.Start();
  EXPECT_EQ(Next(*watch), "synced");
  ASSERT_TRUE(Eventually([&] { return ann->CheckRegistered().ok(); }));
  const auto bob = Join(far.Connect(), "bob");
  EXPECT_EQ(Next(*watch), "+bob");
  ann.reset();
  EXPECT_EQ(Next(*watch), "-ann");
}

TEST(Direct, ARouteFillsEveryFieldOfAnAddressHandle) {
  v1::Path path;
  EXPECT_TRUE(absl::IsInvalidArgument(ToAhAttr(path).status()));
  path.set_port(2);
  v1::Route& route = *path.mutable_route();
  route.set_lid(0x1234);
  route.set_sl(3);
  route.set_path_bits(4);
  route.set_static_rate(IBV_RATE_100_GBPS);
  route.set_gid("::ffff:192.0.2.10");
  route.set_source_gid_index(5);
  route.set_flow_label(0xabcde);
  route.set_hop_limit(64);
  route.set_traffic_class(106);
  const ibv_ah_attr local = *ToAhAttr(path);
  EXPECT_THAT(local, testing::FieldsAre(testing::_, 0x1234, 3, 4, IBV_RATE_100_GBPS, 0, 2));
  EXPECT_THAT(local.grh, testing::FieldsAre(testing::_, 0, 0, 0, 0));

  route.set_global(true);
  const ibv_ah_attr global = *ToAhAttr(path);
  EXPECT_EQ(global.is_global, 1);
  EXPECT_THAT(global.grh, testing::FieldsAre(testing::_, 0xabcde, 5, 64, 106));
  EXPECT_EQ(global.grh.dgid.global.subnet_prefix, 0);
  EXPECT_EQ(be64toh(global.grh.dgid.global.interface_id), 0xffffc000020a);
}

// The layout is that of ofi_ib_ud_ep_name in libfabric's verbs provider, on a little-endian host.
TEST(Direct, FabricAddressesHaveLibfabricsBytes) {
  const Address address =
      *ParseAddress("fe80::2:c903:1:2345,qpn=0x1a2b3,lid=0x405,pkey=0x8001,sl=6");
  const FabricAddress fabric = *ToFabricAddress(address);
  EXPECT_EQ(absl::BytesToHexString({reinterpret_cast<const char*>(&fabric), sizeof fabric}),
            "fe800000000000000002c90300012345"
            "b3a20100"
            "0504"
            "8001"
            "0000"
            "06"
            "0000000000");
  EXPECT_EQ(FromFabricAddress(fabric), address);

  Address other = address;
  other.qkey = 0x2222;
  EXPECT_THAT(ToFabricAddress(other).status(),
              FailsWith(absl::StatusCode::kInvalidArgument, "Q_Key"));
  other.qkey = kTransportQkey;
  EXPECT_THAT(ToFabricAddress(other).status(),
              FailsWith(absl::StatusCode::kInvalidArgument, "takes messages"));
}

}  // namespace
}  // namespace rdmad
