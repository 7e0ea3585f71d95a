// Faults between a daemon and its directory, injected at the back end.

#include <optional>

#include "server/directory/group_view.h"
#include "server/directory/leased_directory.h"
#include "tests/unit/directory/helpers.h"

namespace rdmad::directory {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

class FaultyBackend final : public Backend {
 public:
  enum class Fault : uint8_t { kNone, kLoseReply, kDelayRequest };

  explicit FaultyBackend(Store& store) : store_(store) {}

  absl::StatusOr<Lease> Grant(milliseconds period) override {
    return away ? Away() : store_.Grant(period);
  }
  absl::StatusOr<Lease> Renew(uint64_t lease) override {
    ++renewals;
    return away ? Away() : store_.Renew(lease);
  }
  absl::Status Revoke(uint64_t lease) override { return away ? Away() : store_.Revoke(lease); }

  absl::StatusOr<std::vector<absl::Status>> Join(uint64_t lease, const std::string& group,
                                                 std::span<const Member> members,
                                                 Takeover takeover) override {
    if (away) return Away();
    const Fault fault = next_join.exchange(Fault::kNone);
    if (fault == Fault::kDelayRequest) {
      delayed_lease = lease;
      return Away();
    }
    auto results = store_.Join(lease, group, members, takeover);
    return fault == Fault::kLoseReply ? Away() : results;
  }
  absl::Status Leave(uint64_t lease, const std::string& group,
                     std::span<const Member> members) override {
    return away ? Away() : store_.Leave(lease, group, members);
  }

  absl::Status Evict(const std::string& node, uint64_t incarnation) override {
    return away ? Away() : store_.Evict(node, incarnation);
  }

  absl::StatusOr<Member> Resolve(const std::string& group, const std::string& name) override {
    return store_.Resolve(group, name);
  }
  absl::StatusOr<std::vector<GroupSummary>> ListGroups(const std::string& after,
                                                       size_t limit) override {
    return store_.ListGroups(after, limit);
  }
  absl::StatusOr<std::vector<Member>> ListMembers(const std::string& group,
                                                  const std::string& after, size_t limit) override {
    return store_.ListMembers(group, after, limit);
  }
  absl::StatusOr<std::vector<std::string>> ListVanished() override { return store_.ListVanished(); }
  absl::Status ForgetVanished(std::span<const std::string> nodes) override {
    return store_.ForgetVanished(nodes);
  }
  absl::Status Relay(std::span<const RelayMessage> messages) override {
    return away ? Away() : store_.Relay(messages);
  }
  std::unique_ptr<Feed> OpenFeed() override {
    return std::make_unique<CountingFeed>(store_.OpenFeed(), upstream_watches);
  }

  std::atomic<bool> away = false;
  std::atomic<Fault> next_join = Fault::kNone;
  std::atomic<uint64_t> delayed_lease = 0;
  std::atomic<int> renewals = 0;
  std::atomic<int> upstream_watches = 0;

 private:
  class CountingFeed final : public Feed {
   public:
    CountingFeed(std::unique_ptr<Feed> feed, std::atomic<int>& watches)
        : feed_(std::move(feed)), watches_(watches) {}
    void Add(uint64_t watch, const std::string& group) override {
      ++watches_;
      feed_->Add(watch, group);
    }
    void Remove(uint64_t watch) override {
      --watches_;
      feed_->Remove(watch);
    }
    void Cancel() override { feed_->Cancel(); }
    absl::StatusOr<Event> Next() override { return feed_->Next(); }

   private:
    std::unique_ptr<Feed> feed_;
    std::atomic<int>& watches_;
  };

  static absl::Status Away() { return absl::UnavailableError("away"); }

  Store& store_;
};

class Recovery : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(JoinOne(*directory_, NewMember("old")).ok());
    recorder_ = std::make_unique<Recorder>(*directory_);
    ASSERT_EQ(recorder_->Next(), "[old]");
  }

  void GoAway() {
    backend_.away = true;
    ASSERT_TRUE(Eventually([&] { return !directory_->health().ok(); }));
  }

  ManualStore store_;
  FaultyBackend backend_{*store_};
  std::unique_ptr<Directory> directory_ =
      OpenDirectory(backend_, "node", milliseconds(100)).value();
  std::unique_ptr<Recorder> recorder_;
};

TEST_F(Recovery, AJoinWhoseReplyWasLostLeavesNoMember) {
  backend_.next_join = FaultyBackend::Fault::kLoseReply;
  EXPECT_TRUE(absl::IsUnavailable(JoinOne(*directory_, NewMember("lost"))));
  EXPECT_TRUE(JoinOne(*directory_, NewMember("lost", 2)).ok());
  // "old" never flickers.
  EXPECT_EQ(recorder_->Next(), "+lost");
  EXPECT_EQ(recorder_->Next(), "-lost");
  EXPECT_EQ(recorder_->Next(), "+lost");
}

TEST_F(Recovery, AJoinThatArrivesLateDoesNothing) {
  backend_.next_join = FaultyBackend::Fault::kDelayRequest;
  const Member late = NewMember("late");
  EXPECT_TRUE(absl::IsUnavailable(JoinOne(*directory_, late)));
  ASSERT_TRUE(JoinOne(*directory_, NewMember("next")).ok());
  EXPECT_TRUE(absl::IsNotFound(
      store_->Join(backend_.delayed_lease, "g", {&late, 1}, Takeover::kNever).status()));
}

TEST_F(Recovery, AnOutageStopsJoinsAndDefersLeaves) {
  GoAway();
  EXPECT_TRUE(absl::IsUnavailable(JoinOne(*directory_, NewMember("new"))));
  LeaveOne(*directory_, NewMember("old"));
  EXPECT_TRUE(store_->Resolve("g", "old").ok());
  backend_.away = false;
  EXPECT_EQ(recorder_->Next(), "-old");
  EXPECT_TRUE(JoinOne(*directory_, NewMember("new")).ok());
}

TEST_F(Recovery, AMemberWhoseNameWasTakenReturnsWhenItIsFree) {
  GoAway();
  store_.Advance(seconds(1));
  const uint64_t rival = store_->Grant(seconds(10))->id;
  const Member usurper = NewMember("old", 2);
  ASSERT_TRUE(AllOk(store_->Join(rival, "g", {&usurper, 1}, Takeover::kNever).value()));
  backend_.away = false;
  ASSERT_TRUE(JoinOne(*directory_, NewMember("new")).ok());
  EXPECT_EQ(store_->Resolve("g", "old")->address.incarnation, 2U);

  ASSERT_TRUE(store_->Revoke(rival).ok());
  ASSERT_TRUE(Eventually([&] { return store_->Resolve("g", "old").ok(); }));
  EXPECT_EQ(store_->Resolve("g", "old")->address.incarnation, 1U);
}

TEST_F(Recovery, RenewalsKeepMembersPastTheLease) {
  for (int step = 0; step < 4; ++step) {
    const int seen = backend_.renewals;
    ASSERT_TRUE(Eventually([&] { return backend_.renewals > seen + 1; }));
    store_.Advance(milliseconds(60));
  }
  ASSERT_TRUE(JoinOne(*directory_, NewMember("new")).ok());
  EXPECT_EQ(recorder_->Next(), "+new");
}

TEST_F(Recovery, LocalWatchersShareOneUpstreamWatch) {
  {
    Recorder second(*directory_);
    EXPECT_EQ(second.Next(), "[old]");
  }
  EXPECT_EQ(backend_.upstream_watches, 1);
  recorder_.reset();
  EXPECT_EQ(backend_.upstream_watches, 0);
}

TEST(Store, EndsLeasesOnItsOwn) {
  Store store;
  const Member member = NewMember("a");
  const std::unique_ptr<Feed> feed = store.OpenFeed();
  feed->Add(1, "g");
  // On a busy machine the lease can end before the join.
  ASSERT_TRUE(Eventually([&] {
    return store.Join(store.Grant(milliseconds(100))->id, "g", {&member, 1}, Takeover::kNever).ok();
  }));
  for (const char* expected : {"[]", "+a", "-a"}) {
    EXPECT_EQ(Describe(feed->Next().value().update), expected);
  }
}

std::shared_ptr<const Update> Joined(bool snapshot, uint64_t epoch,
                                     const std::vector<Member>& members) {
  Update update{.snapshot = snapshot, .cursor = {epoch, 1}};
  for (const Member& member : members) update.changes.push_back({Change::Kind::kJoined, member});
  return std::make_shared<const Update>(std::move(update));
}

TimePoint At(int second) { return TimePoint(seconds(second)); }

class GroupViewTest : public testing::Test {
 protected:
  GroupViewTest() {
    view_.Apply(Joined(true, 1, {NewMember("a"), NewMember("b"), NewMember("c")}), At(0));
  }

  GroupView view_{seconds(10)};
};

TEST_F(GroupViewTest, TurnsASnapshotOfTheSameEpochIntoADelta) {
  const auto snapshot = Joined(true, 1, {NewMember("a"), NewMember("b", 2), NewMember("d")});
  EXPECT_EQ(Describe(view_.Apply(snapshot, At(1))), "-c +b +d");
  EXPECT_EQ(view_.deadline(), std::nullopt);
}

TEST_F(GroupViewTest, KeepsOldMembersForOneLeaseInANewEpoch) {
  EXPECT_EQ(Describe(view_.Apply(Joined(true, 2, {NewMember("a")}), At(100))), "none");
  EXPECT_EQ(Describe(view_.Apply(Joined(false, 2, {NewMember("b")}), At(101))), "none");
  EXPECT_EQ(Describe(view_.Apply(Joined(true, 2, {NewMember("b")}), At(102))), "-a");
  EXPECT_EQ(Describe(view_.Expire(At(109))), "none");
  EXPECT_EQ(Describe(view_.Expire(At(110))), "-c");
  EXPECT_EQ(view_.Snapshot().changes.size(), 1U);
}

TEST_F(GroupViewTest, ExpiresNothingWhileTheDirectoryIsAway) {
  view_.Apply(Joined(true, 2, {}), At(100));
  view_.Disconnect();
  EXPECT_EQ(Describe(view_.Expire(At(500))), "none");
  view_.Apply(Joined(true, 3, {NewMember("b")}), At(600));
  EXPECT_EQ(Describe(view_.Expire(At(609))), "none");
  EXPECT_EQ(Describe(view_.Expire(At(610))), "-a -c");
}

}  // namespace
}  // namespace rdmad::directory
