// What a daemon's directory adds to any back end: its name, loopback addresses and limits.
#include "server/directory/leased_directory.h"

#include <gmock/gmock.h>

#include "tests/unit/directory/helpers.h"

namespace rdmad::directory {
namespace {

class LeasedDirectoryTest : public testing::Test {
 protected:
  std::unique_ptr<Directory> Open(const std::string& node, uint64_t host = 1,
                                  std::chrono::milliseconds lease = std::chrono::hours(1)) {
    return OpenDirectory(*store_, node, lease, host).value();
  }

  // What a killed daemon leaves behind.
  void AddDeadNode(const std::string& name) {
    const uint64_t lease = store_->Grant(std::chrono::hours(1))->id;
    for (const char* group : {kNodesGroup, "g"}) {
      const Member member = NewMember(name, 99);
      ASSERT_TRUE(AllOk(*store_->Join(lease, group, {&member, 1}, Takeover::kNever)));
    }
  }

  ManualStore store_;
};

TEST_F(LeasedDirectoryTest, ARestartedDaemonTakesBackItsNameAndFreesItsMembers) {
  AddDeadNode("a");
  AddDeadNode("other");
  const auto restarted = Open("a");
  ASSERT_TRUE(restarted->ClaimNode(NewMember("a", 2)).ok());
  EXPECT_EQ(store_->Resolve(kNodesGroup, "a")->address.incarnation, 2U);
  EXPECT_TRUE(JoinOne(*restarted, NewMember("a", 3)).ok());
  EXPECT_TRUE(store_->Resolve("g", "other").ok());
}

TEST_F(LeasedDirectoryTest, ALiveDaemonKeepsItsName) {
  const auto first = Open("a");
  ASSERT_TRUE(first->ClaimNode(NewMember("a", 1)).ok());
  for (uint64_t incarnation = 2; incarnation < 5; ++incarnation) {
    EXPECT_TRUE(absl::IsAlreadyExists(Open("a")->ClaimNode(NewMember("a", incarnation))));
  }
  EXPECT_EQ(store_->Resolve(kNodesGroup, "a")->address.incarnation, 1U);
  EXPECT_EQ(store_->ListGroups("", 10)->size(), 1U);
}

TEST(NodeName, ADaemonThatLostItStopsJoiningUntilItIsFree) {
  Store store;
  // Its renewals notice the loss.
  const auto first = OpenDirectory(store, "a", std::chrono::seconds(3)).value();
  ASSERT_TRUE(first->ClaimNode(NewMember("a", 1)).ok());
  const uint64_t usurper = store.Grant(std::chrono::hours(1))->id;
  const Member twin = NewMember("a", 2);
  ASSERT_TRUE(Eventually([&] {
    return store.Evict("a", 1).ok() &&
           AllOk(*store.Join(usurper, kNodesGroup, {&twin, 1}, Takeover::kNever));
  }));
  ASSERT_TRUE(Eventually([&] { return absl::IsFailedPrecondition(first->health()); }));
  EXPECT_THAT(JoinOne(*first, NewMember("m")).ToString(), testing::HasSubstr("--node"));
  ASSERT_TRUE(store.Revoke(usurper).ok());
  ASSERT_TRUE(Eventually([&] { return first->health().ok(); }));
  EXPECT_TRUE(JoinOne(*first, NewMember("m")).ok());
}

TEST_F(LeasedDirectoryTest, LoopbackAddressesStayOnTheirHost) {
  const auto owner = Open("owner", 1), neighbour = Open("neighbour", 1), far = Open("far", 2);
  Member only = NewMember("only");
  Member both = NewMember("both");
  const Address routable = both.address;
  only.address.gid = both.address.gid = *ParseGid("127.0.0.2");
  both.ports = {{both.address}, {routable}};
  ASSERT_TRUE(JoinOne(*owner, only).ok() && JoinOne(*owner, both).ok());

  EXPECT_EQ(neighbour->Resolve("g", "only")->address, only.address);
  EXPECT_EQ(neighbour->Resolve("g", "both")->ports, both.ports);
  const std::vector<Member> seen = *far->ListMembers("g", "", 10);
  EXPECT_EQ(seen.at(0).address, routable);
  EXPECT_EQ(seen.at(0).ports.size(), 1U);
  EXPECT_TRUE(seen.at(1).address.gid.IsZero());
  EXPECT_THAT(seen.at(1).problem, testing::HasSubstr("node \"owner\" with --device"));
  EXPECT_EQ(*far->Resolve("g", "only"), seen.at(1));
  EXPECT_EQ(Recorder(*far).NextUpdate()->changes.at(1).member, seen.at(1));
}

TEST_F(LeasedDirectoryTest, GroupsPastADaemonsLimitsAreRefused) {
  const auto directory = Open("a");
  const Member member = NewMember("m");
  std::vector<std::unique_ptr<Subscription>> subscriptions;
  for (size_t i = 0; i < kMaxJoinedGroups; ++i) {
    ASSERT_TRUE(AllOk(directory->Join(std::to_string(i), {&member, 1})));
  }
  subscriptions.reserve(kMaxWatchedGroups);
  for (size_t i = 0; i < kMaxWatchedGroups; ++i) {
    subscriptions.push_back(directory->Subscribe(std::to_string(i), [](const auto&) {}));
  }
  EXPECT_TRUE(absl::IsResourceExhausted(JoinOne(*directory, member)));
  EXPECT_TRUE(absl::IsResourceExhausted(Recorder(*directory).NextUpdate()->refusal));
  EXPECT_TRUE(directory->ClaimNode(NewMember("a")).ok());

  directory->Leave("0", {&member, 1});
  subscriptions.pop_back();
  EXPECT_TRUE(JoinOne(*directory, member).ok());
  EXPECT_EQ(Recorder(*directory).Next(), "[m]");
}

TEST(StoreLimits, AreRefusedUntilThereIsRoom) {
  Store store(std::chrono::steady_clock::now, {.leases = 1, .groups = 1, .members = 2});
  const uint64_t lease = store.Grant(std::chrono::hours(1))->id;
  EXPECT_TRUE(absl::IsResourceExhausted(store.Grant(std::chrono::hours(1)).status()));
  const std::vector<Member> members = NewMembers(3);
  const auto join = [&](const char* group, size_t index) {
    return store.Join(lease, group, {&members[index], 1}, Takeover::kNever)->front();
  };
  EXPECT_TRUE(join("g", 0).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(join("h", 1)));
  EXPECT_TRUE(join("g", 1).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(join("g", 2)));
  ASSERT_TRUE(store.Leave(lease, "g", {members.data(), 1}).ok());
  EXPECT_TRUE(join("g", 2).ok());
}

}  // namespace
}  // namespace rdmad::directory
