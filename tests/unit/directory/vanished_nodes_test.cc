#include "server/directory/embedded/vanished_nodes.h"

#include "tests/unit/directory/helpers.h"

namespace rdmad::directory {
namespace {

void Vanish(VanishedNodes& nodes, const Member& node, TimePoint when) {
  const Change change{Change::Kind::kLeft, node, /*expired=*/true};
  nodes.Apply({&change, 1}, when);
}

TEST(VanishedNodes, EachIsRememberedForAWeek) {
  VanishedNodes nodes;
  const TimePoint start;
  Vanish(nodes, NewMember("early"), start);
  Vanish(nodes, NewMember("late"), start + std::chrono::days(1));
  EXPECT_THAT(nodes.List(start + std::chrono::days(6)), testing::ElementsAre("early", "late"));
  EXPECT_THAT(nodes.List(start + std::chrono::days(7)), testing::ElementsAre("late"));
}

TEST(VanishedNodes, TheOldestMakesRoom) {
  VanishedNodes nodes;
  TimePoint now;
  Vanish(nodes, NewMember("oldest"), now);
  for (const Member& node : NewMembers(kMaxVanished)) {
    Vanish(nodes, node, now += std::chrono::seconds(1));
  }
  EXPECT_EQ(nodes.List(now).size(), kMaxVanished);
  EXPECT_THAT(nodes.List(now), testing::Not(testing::Contains("oldest")));
}

}  // namespace
}  // namespace rdmad::directory
