// What is particular to etcd. The conformance suite covers the rest.

#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/spdlog.h>

#include "common/base/text.h"
#include "server/directory/leased_directory.h"
#include "tests/unit/directory/etcd_server.h"

namespace rdmad::etcd {
namespace {

using directory::AllOk;
using directory::Backend;
using directory::Describe;
using directory::Eventually;
using directory::Feed;
using directory::Member;
using directory::NewMember;
using directory::NewMembers;
using directory::Takeover;
using directory::WatchGroup;
using std::chrono::seconds;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

TEST(EtcdOptions, UrlsAreReadAsPeopleTypeThem) {
  const Urls urls =
      ParseUrls(
          " HTTPS://Etcd-1:2380/ , https://[FD00::1],\r\nhttps://etcd-2, https://etcd-2:2379,")
          .value();
  EXPECT_TRUE(urls.https);
  std::vector<std::string> members(urls.members.size());
  for (size_t i = 0; i < members.size(); ++i) members[i] = ToString(urls.members[i]);
  EXPECT_THAT(members, ElementsAre("etcd-1:2380", "[fd00::1]:2379", "etcd-2:2379"));
}

TEST(EtcdOptions, AMistakeIsNamed) {
  std::string many;
  for (size_t i = 0; i <= kMaxUrls; ++i) absl::StrAppend(&many, "http://h", i, ",");
  const std::pair<std::string, const char*> mistakes[] = {{" ", "no member"},
                                                          {"a:2379", "neither https"},
                                                          {"http://", "no host"},
                                                          {"http://a/v3", "--etcd-prefix"},
                                                          {"http://a:0", "no port"},
                                                          {"http://fd00::1", "brackets"},
                                                          {"http://a,https://b", "mixes"},
                                                          {"http://me:secret@a", "user name"},
                                                          {many, "more than 16"}};
  for (const auto& [urls, words] : mistakes) {
    EXPECT_THAT(MessageOf(Validate({urls})), AllOf(HasSubstr(words), Not(HasSubstr("secret"))));
  }
  for (const char* prefix : {"", "/a/+members/", "/a\n/b"}) {
    EXPECT_THAT(MessageOf(Validate({"http://a", prefix})), HasSubstr("--etcd-prefix"));
  }
  EXPECT_TRUE(Validate({"https://localhost"}).ok());
  EXPECT_THAT(MessageOf(NewBackend({"https://localhost"}).status()), HasSubstr("--etcd-tls-dir"));
}

class Etcd : public testing::Test {
 protected:
  absl::Status Join(const Member& member, const std::string& group = "g",
                    Takeover takeover = Takeover::kNever) {
    const auto results = backend_->Join(lease_, group, {&member, 1}, takeover);
    return results.ok() ? results->at(0) : results.status();
  }
  bool JoinAll(const std::vector<Member>& members, const std::string& group = "g") {
    return AllOk(backend_->Join(lease_, group, members, Takeover::kNever).value());
  }

  // The first feeds after a restart may still find the old connection.
  uint64_t Epoch() {
    absl::StatusOr<Feed::Event> event;
    EXPECT_TRUE(Eventually([&] {
      const std::unique_ptr<Feed> feed = backend_->OpenFeed();
      feed->Add(1, "g");
      event = feed->Next();
      return event.ok();
    }));
    return event.value().update->cursor.epoch;
  }

  void PassRevision(int64_t revision) {
    while (etcd_.revision() <= revision) etcd_.Apply(PutKey("/other", "", 0));
  }

  TestEtcd etcd_;
  std::unique_ptr<Backend> backend_ = etcd_.Connect();
  uint64_t lease_ = backend_->Grant(seconds(100)).value().id;
};

TEST_F(Etcd, ALeaseIsRoundedUpToWholeSeconds) {
  EXPECT_EQ(backend_->Grant(std::chrono::milliseconds(2100)).value().period, seconds(3));
}

TEST_F(Etcd, PrefixesNeverOverlapEvenIfNested) {
  std::vector<std::unique_ptr<Backend>> backends;
  for (const char* prefix : {"/a", "/ab", "/a/members", "/a/members/g", "/"}) {
    backends.push_back(etcd_.Connect(prefix));
    const Member member = NewMember("m");
    ASSERT_TRUE(AllOk(backends.back()->Join(lease_, "g", {&member, 1}, Takeover::kNever).value()));
  }
  backends.push_back(etcd_.Connect(" /a/ "));
  for (const auto& backend : backends) {
    const auto groups = backend->ListGroups("", 10).value();
    ASSERT_EQ(groups.size(), 1U);
    EXPECT_EQ(groups[0].members, 1U);
  }
}

TEST_F(Etcd, ForeignAndNewerRecordsAreLeftAloneAndLoggedOnce) {
  const auto log = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(1000);
  spdlog::default_logger()->sinks().push_back(log);
  const std::unique_ptr<Feed> feed = WatchGroup(*backend_);
  struct Stranger {
    std::string name;
    std::string record;
    uint64_t lease;
    const char* words;
  };
  const Stranger strangers[] = {
      {"garbage", "\xff\x1b[2J", lease_, "etcdctl del"},
      {"misplaced", EncodeRecord("other", NewMember("misplaced")), lease_, "group \"other\""},
      {"newer", "rdmad-member version=3", lease_, "upgrade rdmad"},
      {"unleased", EncodeRecord("g", NewMember("unleased")), 0, "no lease"}};
  for (const Stranger& stranger : strangers) {
    const std::string key = TestEtcd::Key(stranger.name);
    etcd_.Apply(PutKey(key, stranger.record, stranger.lease));
    const Member member = NewMember(stranger.name);
    for (const absl::Status& status : {backend_->Resolve("g", member.name).status(), Join(member),
                                       Join(member, "g", Takeover::kIfEqual)}) {
      EXPECT_TRUE(absl::IsFailedPrecondition(status));
      EXPECT_THAT(MessageOf(status), AllOf(HasSubstr(key), HasSubstr(stranger.words)));
    }
    EXPECT_TRUE(backend_->Leave(lease_, "g", {&member, 1}).ok());
    EXPECT_EQ(etcd_.Get(key).kvs(0).value(), stranger.record);
    EXPECT_EQ(etcd_.Get(key).kvs(0).lease(), static_cast<int64_t>(stranger.lease));
  }
  ASSERT_TRUE(Join(NewMember("real")).ok());
  EXPECT_EQ(Describe(feed->Next().value().update), "+real");
  feed->Add(2, "g");
  EXPECT_EQ(Describe(feed->Next().value().update), "[real]");
  EXPECT_EQ(log->last_formatted().size(), std::size(strangers));

  // More than a page of them, and more than are logged.
  Batch junk;
  junk.Add(PutKey("/rdmad/+members/no-comma", "", 0));
  junk.Add(PutKey(TestEtcd::Key("x", "bad\x1b"), EncodeRecord("bad\x1b", NewMember("x")), lease_));
  for (int i = 0; i < 300; ++i) junk.Add(PutKey(TestEtcd::Key(absl::StrCat("junk", i)), "", 0));
  wire::Operation all;
  *all.mutable_txn() = junk.Pack();
  etcd_.Apply(all);
  EXPECT_THAT(backend_->ListMembers("g", "", 1).value(), ElementsAre(NewMember("real")));
  const auto groups = backend_->ListGroups("", 10).value();
  ASSERT_EQ(groups.size(), 1U);
  EXPECT_EQ(groups[0].members, 1U);
  EXPECT_EQ(log->last_formatted().size(), 100U);

  etcd_.Apply(PutKey(TestEtcd::Key("real"), "overwritten", 0));
  EXPECT_EQ(Describe(feed->Next().value().update), "-real");
  spdlog::default_logger()->sinks().pop_back();
}

TEST_F(Etcd, TheLargestMembersFitItsRequestsAndOurResponses) {
  std::vector<Member> members = NewMembers(1100, directory::kMaxBlobBytes);
  for (Member& member : members) {
    member.ports.assign(kMaxPorts, {member.address, std::string(kMaxNameBytes, 'r')});
  }
  const std::unique_ptr<Feed> feed = WatchGroup(*backend_);
  ASSERT_TRUE(JoinAll(members));
  const uint64_t second = backend_->Grant(seconds(100)).value().id;
  ASSERT_TRUE(AllOk(backend_->Join(second, "g", members, Takeover::kIfEqual).value()));
  for (size_t joined = 0; joined < members.size();) {
    joined += feed->Next().value().update->changes.size();
  }
  ASSERT_TRUE(backend_->Leave(second, "g", members).ok());
  for (size_t left = 0; left < members.size();) {
    const Feed::Event event = feed->Next().value();
    for (const directory::Change& change : event.update->changes) {
      ASSERT_TRUE(change.member == members.at(left++));
      ASSERT_EQ(change.kind, directory::Change::Kind::kLeft);
      ASSERT_FALSE(change.expired);
    }
  }
}

TEST_F(Etcd, GroupsAreCountedAcrossPagesAndMarkersDoNotPileUp) {
  const std::vector<size_t> sizes = {600, 600, 2500, 1000, 1};
  for (size_t i = 0; i < sizes.size(); ++i) {
    const std::vector<Member> members = NewMembers(sizes[i] + 1);
    ASSERT_TRUE(JoinAll(members, absl::StrCat("g", i)));
    ASSERT_TRUE(backend_->Leave(lease_, absl::StrCat("g", i), {&members.back(), 1}).ok());
  }
  std::vector<size_t> counted;
  const auto groups = backend_->ListGroups("", 10).value();
  counted.reserve(groups.size());
  for (const auto& group : groups) counted.push_back(group.members);
  EXPECT_EQ(counted, sizes);
  EXPECT_EQ(etcd_.Get("/rdmad/", "/rdmad0").count(), 4701 + 1);
}

TEST_F(Etcd, ALargeSnapshotHoldsBackNoOtherGroup) {
  ASSERT_TRUE(JoinAll(NewMembers(20'000)));
  const std::unique_ptr<Feed> feed = backend_->OpenFeed();
  feed->Add(1, "g");
  feed->Add(2, "small");
  EXPECT_EQ(feed->Next().value().watch, 2U);
  // These fall within the snapshot, which is pinned to a revision that is then gone.
  const Member first = NewMembers(1).front();
  ASSERT_TRUE(backend_->Leave(lease_, "g", {&first, 1}).ok());
  ASSERT_TRUE(Join(NewMember("a")).ok());
  etcd_.Compact();
  directory::Replica replica;
  while (!replica.names.contains("a")) replica.Apply(*feed->Next().value().update);
  EXPECT_EQ(replica.names.size(), 20'000U);
  EXPECT_FALSE(replica.names.contains(first.name));
}

TEST_F(Etcd, AWatcherThatCompactionOvertakesListsAgainInTheSameEpoch) {
  const uint64_t epoch = Epoch();
  const std::unique_ptr<Feed> feed = WatchGroup(*backend_);
  // Enough bytes to fill gRPC's buffers, and then enough responses to fill etcd's queue.
  const uint64_t doomed = backend_->Grant(seconds(100)).value().id;
  const std::vector<Member> large = NewMembers(6000, directory::kMaxBlobBytes);
  ASSERT_TRUE(AllOk(backend_->Join(doomed, "g", large, Takeover::kNever).value()));
  for (int i = 0; i < 1100; ++i) ASSERT_TRUE(Join(NewMember(absl::StrCat("small", i))).ok());
  ASSERT_TRUE(backend_->Revoke(doomed).ok());
  etcd_.Compact();

  directory::Replica replica;
  while (replica.snapshots == 0) {
    const Feed::Event event = feed->Next().value();
    EXPECT_EQ(event.update->cursor.epoch, epoch);
    replica.Apply(*event.update);
  }
  EXPECT_EQ(replica.names.size(), 1100U);
  EXPECT_EQ(Epoch(), epoch);
}

TEST_F(Etcd, AWipeStartsAnEpochAndARestartDoesNot) {
  ASSERT_TRUE(Join(NewMember("a")).ok());
  const uint64_t epoch = Epoch();
  const int64_t revision = etcd_.revision();
  const std::unique_ptr<Feed> feed = WatchGroup(*backend_);
  etcd_.Stop();
  EXPECT_TRUE(absl::IsUnavailable(feed->Next().status()));
  EXPECT_THAT(MessageOf(backend_->Renew(lease_).status()),
              AllOf(HasSubstr(etcd_.url(0)), HasSubstr("refused"), HasSubstr("start etcd")));
  etcd_.Start();
  EXPECT_EQ(Epoch(), epoch);

  etcd_.Stop();
  std::filesystem::remove_all(etcd_.data());
  etcd_.Start();
  PassRevision(revision + 1);
  etcd_.Compact();
  EXPECT_NE(Epoch(), epoch);
  EXPECT_TRUE(absl::IsNotFound(backend_->Renew(lease_).status()));
}

TEST_F(Etcd, ARestoreStartsAnEpochAndEndsTheLeasesThatItBroughtBack) {
  // etcd's guide advises the last: to skip revisions, and to mark them as compacted.
  for (const auto& [passes_old_revision, compacts] :
       {std::pair(false, false), {true, false}, {true, true}}) {
    const uint64_t epoch = Epoch();
    lease_ = backend_->Grant(seconds(100)).value().id;
    const std::string backup = etcd_.data() + ".backup";
    etcd_.Freeze(0);
    std::filesystem::copy(etcd_.data(), backup, std::filesystem::copy_options::recursive);
    etcd_.Thaw(0);
    ASSERT_TRUE(Join(NewMember("lost")).ok());
    ASSERT_TRUE(backend_->Renew(lease_).ok());
    const int64_t revision = etcd_.revision();

    etcd_.Stop();
    std::filesystem::remove_all(etcd_.data());
    std::filesystem::rename(backup, etcd_.data());
    etcd_.Start();
    if (passes_old_revision) PassRevision(revision);
    if (compacts) etcd_.Compact();
    EXPECT_NE(Epoch(), epoch);
    EXPECT_TRUE(etcd_.Connect()->Renew(lease_).ok());
    EXPECT_TRUE(absl::IsNotFound(backend_->Renew(lease_).status()));
  }
}

TEST_F(Etcd, AJoinGoesPastAMemberThatIsDown) {
  const std::string down = etcd_.url(1);  // Of a cluster of one.
  for (int i = 0; i < 16; ++i) {          // Each back end starts at a random member.
    backend_ = NewBackend({down + "," + etcd_.url(0)}).value();
    EXPECT_TRUE(Join(NewMember(absl::StrCat("m", i))).ok());
  }
}

// Each member fails in turn, so that the one in use does, and the leader too.
class EtcdFailover : public testing::Test {
 protected:
  // Joins through `backend`, and waits until the daemon's watch has heard of it.
  void ExpectService(Backend& backend) {
    // A read outlasts an election sooner than a write, which would wait for the lost leader.
    ASSERT_TRUE(Eventually([&] { return backend.Resolve("g", "first").ok(); }));
    std::string name;
    // A Join that fails may have been applied, so each try takes another name.
    ASSERT_TRUE(Eventually([&] {
      const Member member = NewMember(name = absl::StrCat("try", ++tries_));
      return backend.Join(lease_, "g", {&member, 1}, Takeover::kNever).ok();
    }));
    while (!replica_.names.contains(name)) {
      const auto update = recorder_.NextUpdate();
      ASSERT_NE(update, nullptr);
      replica_.Apply(*update);
    }
  }

  TestEtcd etcd_{3};
  std::unique_ptr<Backend> backend_ = etcd_.Connect();
  uint64_t lease_ = backend_->Grant(seconds(100)).value().id;
  std::unique_ptr<directory::Directory> daemon_ =
      OpenDirectory(*backend_, "node", seconds(2)).value();
  directory::Recorder recorder_{*daemon_};
  directory::Replica replica_;
  int tries_ = 0;
};

TEST_F(EtcdFailover, AFrozenOrKilledMemberCostsNeitherLeaseNorWatch) {
  ASSERT_TRUE(JoinOne(*daemon_, NewMember("first")).ok());
  ASSERT_NO_FATAL_FAILURE(ExpectService(*backend_));
  const int64_t created = etcd_.Get(TestEtcd::Key("first")).kvs(0).create_revision();
  for (size_t member = 0; member < 3; ++member) {
    etcd_.Freeze(member);
    ASSERT_NO_FATAL_FAILURE(ExpectService(*etcd_.Connect()));
    etcd_.Kill(member);  // A leader that thawed would revoke the leases that it thinks overdue.
    etcd_.Start();
  }
  for (size_t member = 0; member < 3; ++member) {
    etcd_.Kill(member);
    ASSERT_NO_FATAL_FAILURE(ExpectService(*backend_));
    etcd_.Start();
  }
  EXPECT_EQ(etcd_.Get(TestEtcd::Key("first")).kvs().at(0).create_revision(), created);
}

TEST_F(EtcdFailover, WithoutAQuorumCallsAndFeedsFailAndSayWhy) {
  const std::unique_ptr<Backend> survivor = NewBackend({etcd_.url(0)}).value();
  const std::unique_ptr<Feed> feed = WatchGroup(*survivor);
  etcd_.Kill(1);
  etcd_.Kill(2);
  EXPECT_THAT(MessageOf(feed->Next().status()), HasSubstr("no leader"));
  const absl::Status status = backend_->Resolve("g", "a").status();
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_THAT(MessageOf(status), HasSubstr("more than half"));
}

}  // namespace
}  // namespace rdmad::etcd
