// Paths that die, heal or are too narrow, and hosts that pause. All times are virtual.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "tests/unit/transport/app.h"

namespace rdmad::transport::sim {
namespace {

class FailoverTest : public testing::TestWithParam<uint32_t> {
 protected:
  FailoverTest() { cluster_.rails = 3; }

  // Sends a few messages, and gives the rail that carried most of their packets.
  uint16_t Pass(App& sender, Time limit) {
    std::map<uint16_t, size_t> bytes;
    cluster_.intercept = [&](const Packet& packet) {
      if (!cluster_.cut_rails.contains(packet.source.port))
        bytes[packet.source.port] += packet.bytes.size();
      return false;
    };
    for (int i = 0; i < 20; ++i) sender.Send(receiver_, GetParam());
    cluster_.Settle(limit);
    cluster_.intercept = nullptr;
    EXPECT_TRUE(std::ranges::all_of(sender.sent(), &Record::succeeded));
    return std::ranges::max_element(bytes, {}, [](const auto& each) { return each.second; })->first;
  }
  const Statistics& statistics() const { return sender_.machine().statistics(); }

  const Config config_{.min_rc_bytes = 200'000};
  Cluster cluster_;
  App& sender_ = cluster_.AddApp({}, config_);
  App& receiver_ = cluster_.AddApp({}, config_);
};

TEST_P(FailoverTest, StreamsToClosedEndpointsDoNotKeepAnotherOnADeadRail) {
  cluster_.cut_rails = {0};
  for (int i = 0; i < 3; ++i) {
    App& closed = cluster_.AddApp(receiver_.machine());
    closed.Close();
    sender_.Send(closed, 1);
  }
  const Record& record = sender_.Send(receiver_, GetParam());
  cluster_.RunFor(1s);
  EXPECT_TRUE(record.succeeded());
  cluster_.Finish(20s);
}

TEST_P(FailoverTest, AStreamLeavesARailThatDiesUnderItAndReturnsWhenItHeals) {
  EXPECT_EQ(Pass(sender_, 1s), 0);
  cluster_.After(25us, [&] { cluster_.cut_rails = {0, 1}; });
  cluster_.weather.per_byte = 8 * Time(1);
  cluster_.weather.queue_bytes = SIZE_MAX;
  Pass(sender_, 500ms);
  EXPECT_EQ(Pass(sender_, 200ms), 2);
  EXPECT_EQ(statistics().failovers, 1);
  cluster_.cut_rails = {};
  cluster_.RunFor(2s);
  EXPECT_EQ(Pass(sender_, 200ms), 0);
  cluster_.Finish(1s);
}

TEST_P(FailoverTest, OnlyTheFirstStreamWaitsForARailThatNeverWorked) {
  cluster_.cut_rails = {0};
  EXPECT_EQ(Pass(sender_, 200ms), 1);
  EXPECT_EQ(Pass(cluster_.AddApp(sender_.machine()), 20ms), 1);
  cluster_.Finish(1s);
}

TEST_P(FailoverTest, ARailWithNoRouteIsPassedOverAndTheLastOneGivesTheVerdict) {
  cluster_.unroutable_rails = {0, 1};
  EXPECT_EQ(Pass(sender_, 20ms), 2);
  cluster_.unroutable_rails = {0, 1, 2};
  const Record& lost = sender_.Send(cluster_.AddApp(), GetParam());
  cluster_.Finish(1ms);
  EXPECT_TRUE(lost.FailedWith(Result::kUnreachable));
}

TEST_P(FailoverTest, AReceiverOutlastsAnAddressOfItsSenderThatHasNoRoute) {
  Pass(sender_, 1s);
  cluster_.rails = 1;
  receiver_.Hear({World::HostOf(99), sender_.address().incarnation});
  cluster_.RunFor(1ms);
  Pass(sender_, 1s);
}

TEST_P(FailoverTest, AfterAPeerHasPausedTheStreamIsOnItsBestRail) {
  Pass(sender_, 1s);
  receiver_.machine().Freeze(800ms);
  Pass(sender_, 2s);
  cluster_.RunFor(2s);
  EXPECT_EQ(Pass(sender_, 20ms), 0);
}

TEST_P(FailoverTest, OurOwnPauseIsNotBlamedOnThePeer) {
  Pass(sender_, 1s);
  for (const Time pause : {15s, 100s}) {
    cluster_.cut_rails = {0, 1, 2};
    const Record& held = sender_.Send(receiver_, GetParam());
    cluster_.RunFor(1ms);
    cluster_.cut_rails = {};
    sender_.machine().Freeze(pause);
    cluster_.Settle(pause + 1s);
    // By the end of the longer one, the receiver has forgotten the stream.
    EXPECT_EQ(held.verdict.result, pause == 15s ? Result::kOk : Result::kPaused);
  }
}

INSTANTIATE_TEST_SUITE_P(Sizes, FailoverTest, testing::Values(100, 9000, 100'000, 500'000));

TEST(NarrowPathTest, MessagesOfEverySizeCrossIt) {
  for (const size_t narrowest : {300, 1440, 2100, 4000}) {
    for (const double loss : {0.0, 0.1}) {
      SCOPED_TRACE(testing::Message() << narrowest << " bytes, loss " << loss);
      Cluster cluster;
      cluster.weather.loss = loss;
      App &one = cluster.AddApp(), &two = cluster.AddApp();
      size_t largest = 0;
      cluster.intercept = [&](const Packet& packet) {
        largest = std::max(largest, packet.bytes.size());
        return packet.bytes.size() > narrowest;
      };
      for (const uint32_t length : {10, 3000, 10, 70'000, 8000, 10}) {
        one.Send(two, length);
        two.Send(one, length);
      }
      cluster.Settle(3s);
      EXPECT_TRUE(std::ranges::all_of(one.sent(), &Record::succeeded));
      EXPECT_TRUE(std::ranges::all_of(two.sent(), &Record::succeeded));
      largest = 0;
      one.Send(two, 70'000);
      cluster.Finish(1s);
      EXPECT_EQ(std::bit_ceil(largest), std::bit_floor(narrowest));
    }
  }
}

TEST(NarrowPathTest, HeavyLossIsNotTakenForIt) {
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    Cluster cluster(seed);
    cluster.weather.loss = 0.3;
    App &one = cluster.AddApp(), &two = cluster.AddApp();
    for (int i = 0; i < 20; ++i) one.Send(two, 100'000);
    cluster.Settle(300s);
    EXPECT_EQ(one.machine().statistics().paths_narrowed, 0) << "seed " << seed;
  }
}

}  // namespace
}  // namespace rdmad::transport::sim
