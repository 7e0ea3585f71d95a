#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/access/group_rules.h"

namespace rdmad::access {
namespace {

const Principal kAdmin{.role = tls::Role::kAdmin};

Principal User(uid_t uid) { return {.uid = uid}; }
Principal Holder(const std::string& name, tls::Role role = tls::Role::kClient) {
  return {.role = role, .certificate = name};
}

std::string Rights(const GroupRules& rules, const Principal& caller, const std::string& group) {
  return std::string(rules.Admit(caller, group, true).ok() ? "j" : "") +
         (rules.Admit(caller, group, false).ok() ? "w" : "");
}

TEST(GroupRules, TheFirstMatchDecidesAndNoMatchRefusesNobody) {
  const GroupRules rules("here", {{.name = "team-a", .join = {{.uid = 1}}, .watch = {{.uid = 2}}},
                                  {.name = "team-?", .join = {{.uid = 3}}}});
  EXPECT_EQ(Rights(rules, User(1), "team-a"), "jw");
  EXPECT_EQ(Rights(rules, User(2), "team-a"), "w");
  EXPECT_EQ(Rights(rules, User(3), "team-a"), "");
  EXPECT_EQ(Rights(rules, User(3), "team-b"), "jw");
  EXPECT_EQ(Rights(rules, User(0), "team-b"), "");
  EXPECT_EQ(Rights(rules, kAdmin, "team-b"), "jw");
  EXPECT_EQ(Rights(rules, User(9), "team-ab"), "jw");
}

TEST(GroupRules, UidsAndCertificatesNeverStandInForEachOther) {
  const GroupRules rules("here", {{.name = "certified", .join = {{.certificate = "*"}}},
                                  {.name = "local", .join = {{.uid = 0}}},
                                  {.name = "open", .watch = {CallerPattern()}}});
  EXPECT_EQ(Rights(rules, User(0), "certified"), "");
  EXPECT_EQ(Rights(rules, Holder("0"), "certified"), "jw");
  EXPECT_EQ(Rights(rules, Holder("0"), "local"), "");
  EXPECT_EQ(Rights(rules, Holder("0"), "open"), "w");
  EXPECT_EQ(Rights(rules, User(0), "open"), "w");
}

TEST(GroupRules, NodesBindEvenAdminsButNotTheGroupOfNodes) {
  const std::vector<GroupRule> list = {{.name = "*", .join = {CallerPattern()}, .nodes = {"gpu*"}}};
  const GroupRules inside("gpu1", list);
  const GroupRules outside("web1", list);
  EXPECT_EQ(Rights(inside, kAdmin, "g"), "jw");
  EXPECT_EQ(Rights(outside, kAdmin, "g"), "");
  EXPECT_TRUE(inside.Admit(Holder("gpu2", tls::Role::kNode), "g", false).ok());
  EXPECT_FALSE(inside.Admit(Holder("web1", tls::Role::kNode), "g", false).ok());
  EXPECT_TRUE(inside.CheckNode("web1", "nodes").ok());
}

TEST(GroupRules, ARefusalSaysWhatToAddWhere) {
  const GroupRules rules("here", {{.name = "g*"}});
  EXPECT_EQ(rules.Admit(User(7), "g1", true).status(),
            absl::PermissionDeniedError("uid 7 may not join group \"g1\"; add \"uid:7\" to `join` "
                                        "of the rule \"g*\" in the config of node \"here\""));
  EXPECT_TRUE(
      absl::IsInvalidArgument(rules.Admit(User(7), std::string("x\0g", 3), false).status()));
}

}  // namespace
}  // namespace rdmad::access
