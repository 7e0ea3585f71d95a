// Messages of every size keep a path full. All times are virtual.
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/unit/transport/app.h"

namespace rdmad::transport::sim {
namespace {

// A path of 20 ms, with the MTU that Ethernet's 1500 bytes leave.
class LongPathTest : public testing::Test {
 protected:
  static constexpr Time kRoundTrip = 20ms;
  static constexpr Config kConfig{.mtu = 1024};

  LongPathTest() {
    cluster_.weather = {.latency = kRoundTrip / 2, .per_byte = Time(1), .queue_bytes = 8 << 20};
  }
  void TearDown() override { cluster_.Finish(60s); }

  double RoundTripsFor(App& receiver, uint32_t count, uint32_t length) {
    const Time start = cluster_.now();
    for (uint32_t i = 0; i < count; ++i) sender_.Send(receiver, length);
    cluster_.Settle(60s);
    EXPECT_TRUE(std::ranges::all_of(sender_.sent(), &Record::succeeded));
    return 1.0 * (cluster_.now() - start) / kRoundTrip;
  }

  Cluster cluster_;
  App& sender_ = cluster_.AddApp({}, kConfig);
  App& receiver_ = cluster_.AddApp(
      {.buffers = 224, .smallest_buffer = 4096, .largest_buffer = 4096, .area_pages = 512},
      kConfig);
};

TEST_F(LongPathTest, AnEagerMessageTakesOneRoundTripAndNoCallOfTheReceivers) {
  RoundTripsFor(receiver_, 10, kMaxEagerBytes);
  for (const uint32_t length : {1000U, 4096U, 4097U, kMaxEagerBytes}) {
    EXPECT_LT(RoundTripsFor(receiver_, 1, length), 1.1) << length;
  }
  EXPECT_EQ(receiver_.announcements(), 0);
}

TEST_F(LongPathTest, EagerMessagesDoNotWaitForEachOther) {
  EXPECT_LT(RoundTripsFor(receiver_, 200, 4096), 9);  // Most are for the window to open.
  EXPECT_LT(RoundTripsFor(receiver_, 200, 4096), 2.2);
}

TEST_F(LongPathTest, PartsFillTheirPackets) {
  RoundTripsFor(receiver_, 200, 1100);
  EXPECT_LT(sender_.machine().statistics().packets_sent, 260);
}

TEST_F(LongPathTest, LargeMessagesAreGrantedAhead) {
  RoundTripsFor(receiver_, 40, 100'000);
  EXPECT_LT(RoundTripsFor(receiver_, 40, 100'000), 13);
}

TEST_F(LongPathTest, TheWindowGrowsToFillThePath) {
  RoundTripsFor(receiver_, 2, kLargestMessage);
  // With 192 packets it would take 88.
  EXPECT_LT(RoundTripsFor(receiver_, 4, kLargestMessage), 8);
  EXPECT_EQ(sender_.machine().statistics().packets_lost, 0);
}

TEST_F(LongPathTest, AReceiverThatFallsBehindIsNotSentTheSameBytesOverAndOver) {
  App& slow = cluster_.AddApp(receiver_.machine(),
                              {.buffers = 224, .area_pages = 64, .repost_delay = 100ms});
  RoundTripsFor(slow, 300, 30'000);
  EXPECT_LT(sender_.machine().statistics().bytes_copied, 2 * 300 * 30'000);
}

TEST(ReceiveQueueTest, BusySendersShareIt) {
  constexpr Config kConfig{.mtu = 1024, .receive_queue = 512};
  Cluster cluster;
  cluster.weather = {.per_byte = Time(1), .queue_bytes = 512 * 1024};
  App& receiver = cluster.AddApp({}, kConfig);
  for (int i = 0; i < 3; ++i) {
    App& sender = cluster.AddApp({}, kConfig);
    for (int j = 0; j < 4; ++j) sender.Send(receiver, kLargestMessage);
  }
  cluster.Finish(10s);
  for (const auto& app : cluster.apps()) EXPECT_EQ(app->machine().statistics().packets_lost, 0);
}

class ManyStreamsTest : public testing::Test {
 protected:
  ManyStreamsTest() {
    for (App*& receiver : receivers_) receiver = &cluster_.AddApp(other_, {.area_pages = 64});
    SendToAll();
    cluster_.Settle(1s);
  }
  void TearDown() override { cluster_.Finish(60s); }

  void SendToAll() {
    for (App* receiver : receivers_) sender_.Send(*receiver, 64);
  }

  Cluster cluster_;
  App& sender_ = cluster_.AddApp();
  Machine& other_ = cluster_.AddMachine();
  std::array<App*, 32> receivers_{};
};

TEST_F(ManyStreamsTest, TheyShareAPacketEachWay) {
  int packets = 0;
  cluster_.intercept = [&](const Packet&) { return ++packets < 0; };
  SendToAll();
  cluster_.Settle(1s);
  cluster_.intercept = nullptr;
  EXPECT_EQ(packets, 2);
}

TEST_F(ManyStreamsTest, OneThatIsTooLargeForTheRouteTakesNoOtherWithIt) {
  cluster_.intercept = [](const Packet& packet) { return packet.bytes.size() > 1500; };
  const Record& small = sender_.Send(*receivers_[0], 64);
  const Record& large = sender_.Send(*receivers_[1], 20'000);
  cluster_.Settle(30s);
  EXPECT_TRUE(small.succeeded());
  EXPECT_LT(small.delivered_at - small.sent_at, 10ms);
  EXPECT_TRUE(large.succeeded());
}

}  // namespace
}  // namespace rdmad::transport::sim
