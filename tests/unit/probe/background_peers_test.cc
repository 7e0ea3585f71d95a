#include "server/fabric/background_peers.h"

#include <gtest/gtest.h>

#include <set>

namespace rdmad::fabric {
namespace {

class BackgroundPeersTest : public ::testing::Test {
 protected:
  // Their names are numbers from 1000, and so sort as those do.
  BackgroundPeers Among(int nodes, int self, size_t count) {
    for (int i = 0; i < nodes; ++i) nodes_.insert(std::to_string(1000 + i));
    return {std::to_string(self), count, [this](const std::string& after, size_t limit) {
              std::vector<directory::Member> page;
              for (auto at = nodes_.upper_bound(after);
                   at != nodes_.end() && page.size() < limit;) {
                page.push_back({.name = *at++});
              }
              members_read_ += page.size();
              return page;
            }};
  }

  static std::set<int> Chosen(BackgroundPeers& peers) {
    std::set<int> names;
    const std::vector<directory::Member> chosen = peers.Choose().value();
    for (const directory::Member& peer : chosen) {
      EXPECT_TRUE(names.insert(std::stoi(peer.name)).second);
    }
    return names;
  }

  std::set<std::string> nodes_;
  size_t members_read_ = 0;
};

TEST_F(BackgroundPeersTest, InASmallClusterAllOthersAreChosen) {
  for (int nodes = 1; nodes <= 5; ++nodes) {
    BackgroundPeers peers = Among(nodes, 1000 + nodes / 2, 4);
    for (int step = 0; step < 10; ++step) {
      const std::set<int> chosen = Chosen(peers);
      EXPECT_EQ(std::ssize(chosen), nodes - 1);
      EXPECT_FALSE(chosen.contains(1000 + nodes / 2));
      EXPECT_TRUE(peers.Wander().ok());
    }
  }
}

TEST_F(BackgroundPeersTest, HalfStayAndHalfWanderWithoutReadingTheWholeCluster) {
  BackgroundPeers peers = Among(1000, 1998, 4);
  EXPECT_EQ(Chosen(peers), (std::set{1999, 1000, 1001, 1002}));
  std::set<int> hundreds;
  for (int step = 0; step < 1000; ++step) {
    members_read_ = 0;
    EXPECT_TRUE(peers.Wander().ok());
    const std::set<int> chosen = Chosen(peers);
    EXPECT_LT(members_read_, 200U);
    ASSERT_EQ(chosen.size(), 4U);
    EXPECT_TRUE(chosen.contains(1999) && chosen.contains(1000) && !chosen.contains(1998));
    EXPECT_EQ(Chosen(peers), chosen);
    for (const int name : chosen) hundreds.insert(name / 100);
  }
  EXPECT_EQ(hundreds.size(), 10U);
}

}  // namespace
}  // namespace rdmad::fabric
