#include "server/endpoints/memberships.h"

#include "server/directory/leased_directory.h"
#include "tests/unit/directory/helpers.h"

namespace rdmad::directory {
namespace {

using endpoints::kAnAdmin;
using endpoints::Memberships;
using testing::ElementsAre;
using testing::IsEmpty;

class MembershipsTest : public testing::Test {
 protected:
  MembershipsTest() {
    memberships_.AddOwner(1);
    memberships_.AddOwner(2);
  }

  absl::Status Join(uint64_t owner, const Member& member, const std::string& group = "g") {
    return memberships_.Join(owner, kAnAdmin, group, {&member, 1}).at(0);
  }
  std::vector<Member> Members() { return store_->ListMembers("g", "", 100).value(); }

  ManualStore store_;
  std::unique_ptr<Directory> directory_ =
      OpenDirectory(*store_, "node", kDefaultLeasePeriod).value();
  access::GroupRules rules_{"node", {}};
  access::Accounts accounts_{access::DefaultQuotas()};
  Memberships memberships_{*directory_, rules_, accounts_};
};

TEST_F(MembershipsTest, RefusesBadMembersOneByOne) {
  std::vector<Member> batch = NewMembers(6);
  batch[0].name = "a/b";
  batch[1].address.qpn = 0;
  batch[2].address.qkey = kTransportQkey;
  batch[3].address.incarnation = 0;
  batch[4].blob.resize(kMaxBlobBytes + 1);
  batch[5].blob.resize(kMaxBlobBytes);
  const std::vector<absl::Status> results = memberships_.Join(1, kAnAdmin, "g", batch);
  for (size_t i = 0; i < 5; ++i) EXPECT_TRUE(absl::IsInvalidArgument(results.at(i))) << i;
  EXPECT_TRUE(results.at(5).ok());
  EXPECT_THAT(Members(), ElementsAre(batch[5]));
  EXPECT_TRUE(absl::IsPermissionDenied(Join(1, NewMember("a"), kNodesGroup)));
  EXPECT_TRUE(absl::IsInvalidArgument(Join(1, NewMember("a"), "")));
}

TEST_F(MembershipsTest, OnlyTheOwnerRemovesAMember) {
  ASSERT_TRUE(Join(1, NewMember("a", 7)).ok());
  EXPECT_TRUE(absl::IsAlreadyExists(Join(2, NewMember("a", 7))));
  EXPECT_TRUE(absl::IsNotFound(memberships_.Leave(2, "g", "a", 7)));
  EXPECT_TRUE(absl::IsFailedPrecondition(memberships_.Leave(1, "g", "a", 8)));
  memberships_.RemoveOwner(2);
  EXPECT_EQ(Members().size(), 1U);
  EXPECT_TRUE(memberships_.Leave(1, "g", "a", 0).ok());
  EXPECT_THAT(Members(), IsEmpty());
}

TEST_F(MembershipsTest, MembersGoWithTheirOwner) {
  ASSERT_TRUE(Join(1, NewMember("a")).ok());
  ASSERT_TRUE(Join(1, NewMember("a"), "other").ok());
  memberships_.RemoveOwner(1);
  EXPECT_TRUE(absl::IsFailedPrecondition(Join(1, NewMember("b"))));
  EXPECT_THAT(store_->ListGroups("", 10).value(), IsEmpty());
}

class MockDirectory : public Directory {
 public:
  MOCK_METHOD(std::vector<absl::Status>, Join, (const std::string&, std::span<const Member>),
              (override));
  MOCK_METHOD(absl::Status, ClaimNode, (const Member&), (override));
  MOCK_METHOD(void, Replace, (const std::string&, const Member&), (override));
  MOCK_METHOD(void, Leave, (const std::string&, std::span<const Member>), (override));
  MOCK_METHOD(Relay&, relay, (), (override));
  absl::StatusOr<Member> Resolve(const std::string&, const std::string&) override {
    return health();
  }
  absl::StatusOr<std::vector<GroupSummary>> ListGroups(const std::string&, size_t) override {
    return health();
  }
  absl::StatusOr<std::vector<Member>> ListMembers(const std::string&, const std::string&,
                                                  size_t) override {
    return health();
  }
  absl::StatusOr<std::vector<std::string>> ListVanished() override { return health(); }
  absl::Status ForgetVanished(std::span<const std::string>) override { return health(); }
  std::unique_ptr<Subscription> Subscribe(const std::string&, Watcher) override { return nullptr; }
  std::unique_ptr<Subscription> SubscribeAs(const Viewer&, const std::string&, Watcher) override {
    return nullptr;
  }
  void OnDisplaced(std::function<void(const std::string&, const Member&)>) override {}
  std::unique_ptr<Subscription> ShareSecret(std::string,
                                            std::function<void(const std::string&)>) override {
    return nullptr;
  }
  absl::Status health() const override { return absl::UnimplementedError(""); }
};

TEST(Memberships, UndoesAJoinWhoseOwnerWentMeanwhile) {
  MockDirectory directory;
  const access::GroupRules rules;
  access::Accounts accounts(access::DefaultQuotas());
  Memberships memberships(directory, rules, accounts);
  memberships.AddOwner(1);
  EXPECT_CALL(directory, Join).WillOnce([&] {
    memberships.RemoveOwner(1);
    return std::vector<absl::Status>(1);
  });
  EXPECT_CALL(directory, Leave("g", testing::SizeIs(1)));
  EXPECT_TRUE(absl::IsFailedPrecondition(memberships.Join(1, kAnAdmin, "g", NewMembers(1)).at(0)));
}

}  // namespace
}  // namespace rdmad::directory
