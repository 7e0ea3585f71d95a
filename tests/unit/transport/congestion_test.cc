// How the transport uses the network. All times are virtual.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "tests/unit/transport/app.h"

namespace rdmad::transport::sim {
namespace {

bool AllSucceeded(const App& app) {
  return std::all_of(app.sent().begin(), app.sent().end(),
                     [](const Record* record) { return record->succeeded(); });
}

struct Incast {
  const char* name;
  uint32_t messages;
  uint32_t length;
};

void PrintTo(const Incast& incast, std::ostream* out) { *out << incast.name; }

class IncastTest : public testing::TestWithParam<Incast> {};

TEST_P(IncastTest, AHundredSendersShareOneBottleneck) {
  constexpr int64_t kSenders = 100;
  const Incast& incast = GetParam();
  const Config config{.mtu = 1024};
  Cluster cluster;
  cluster.weather = {.jitter = 1us, .per_byte = Time(8), .queue_bytes = 256 << 10};  // 1 Gbit/s.
  App& receiver = cluster.AddApp(
      {.buffers = 256, .smallest_buffer = incast.length, .largest_buffer = incast.length}, config);
  int64_t bytes_offered = 0;
  cluster.intercept = [&](const Packet& packet) {
    if (packet.to == 0) bytes_offered += packet.bytes.size();
    return false;
  };
  const Time start = cluster.now();
  for (int i = 0; i < kSenders; ++i) {
    App& sender = cluster.AddApp({.buffers = 0}, config);
    for (uint32_t j = 0; j < incast.messages; ++j) sender.Send(receiver, incast.length);
  }
  cluster.Settle(10s);
  ASSERT_FALSE(cluster.failed());

  const int64_t payload = kSenders * incast.messages * incast.length;
  const Time taken = cluster.now() - start;
  EXPECT_LT(bytes_offered, payload * 3 / 2);
  EXPECT_LT(taken, payload * cluster.weather.per_byte * 3 / 2);

  // Jain's index of what each had delivered at half time: 1 is even, 0.01 is one winner.
  double sum = 0;
  double squares = 0;
  for (const auto& sender : std::span(cluster.apps()).subspan(1)) {
    EXPECT_TRUE(AllSucceeded(*sender));
    const double share = std::count_if(
        sender->sent().begin(), sender->sent().end(),
        [&](const Record* record) { return record->delivered_at < start + taken / 2; });
    sum += share;
    squares += share * share;
  }
  EXPECT_GT(sum * sum / (kSenders * squares), 0.8);
  cluster.Finish(1s);
}

INSTANTIATE_TEST_SUITE_P(Sizes, IncastTest,
                         testing::Values(Incast{"Small", 300, 900}, Incast{"Large", 10, 32 << 10}),
                         [](const testing::TestParamInfo<Incast>& info) {
                           return info.param.name;
                         });

class LinkTest : public testing::Test {
 protected:
  LinkTest() {
    sender_.Send(receiver_, 8);
    cluster_.Settle(1s);
    cluster_.RunFor(10ms);
  }
  void TearDown() override {
    cluster_.Finish(10s);
    EXPECT_TRUE(AllSucceeded(sender_));
  }

  // Moves 2 MB over paths that lose the given shares. Returns each path's share of the packets.
  std::array<double, kPaths> Transfer(const std::array<double, kPaths>& loss) {
    std::array<double, kPaths> shares{};
    cluster_.intercept = [&](const Packet& packet) {
      if (packet.from != 0) return false;
      ++shares[packet.path];
      return cluster_.random.Chance(loss[packet.path]);
    };
    for (int i = 0; i < 4000; ++i) sender_.Send(receiver_, 500);
    cluster_.Settle(10s);
    cluster_.intercept = nullptr;
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (double& share : shares) share /= total;
    return shares;
  }

  const Statistics& statistics() const { return sender_.machine().statistics(); }

  Cluster cluster_;
  App& sender_ = cluster_.AddApp({}, {.mtu = 1024});
  App& receiver_ = cluster_.AddApp({.buffers = 1024}, {.mtu = 1024});
};

TEST_F(LinkTest, SmallMessagesSharePackets) {
  const uint64_t before = statistics().packets_sent;
  for (int i = 0; i < 1000; ++i) sender_.Send(receiver_, 16);
  cluster_.Settle(1s);
  EXPECT_LT(statistics().packets_sent - before, 50);
}

TEST_F(LinkTest, ALoneMessageLeavesAtOnceEvenWhileAnotherIsInFlight) {
  const Record& first = sender_.Send(receiver_, 16);
  cluster_.RunFor(3us);
  const Record& second = sender_.Send(receiver_, 16);
  cluster_.Settle(1s);
  const Time one_way = cluster_.weather.poll_delay + cluster_.weather.latency;
  EXPECT_EQ(first.delivered_at - first.sent_at, one_way);
  EXPECT_EQ(second.delivered_at - second.sent_at, one_way);
}

TEST_F(LinkTest, TrafficUsesEveryPathAndNothingIsSentTwice) {
  for (const double share : Transfer({})) EXPECT_GT(share, 0.15);
  EXPECT_EQ(statistics().packets_lost, 0);
  EXPECT_EQ(statistics().paths_avoided, 0);
  EXPECT_EQ(receiver_.machine().statistics().drop_duplicate, 0);
}

TEST_F(LinkTest, PathsOfDifferentLengthsAreNotTakenForLoss) {
  cluster_.weather.path_skew = 10us;
  Transfer({});
  EXPECT_EQ(statistics().packets_lost, 0);
}

TEST_F(LinkTest, ALossyPathIsAvoided) {
  EXPECT_LT(Transfer({0, 0, 0.3, 0})[2], 0.1);
  EXPECT_GT(statistics().paths_avoided, 0);
}

TEST_F(LinkTest, ADeadPathIsAvoidedAndUsedAgainOnceItHasHealed) {
  EXPECT_LT(Transfer({1, 0, 0, 0})[0], 0.05);
  cluster_.RunFor(15s);
  EXPECT_GT(Transfer({})[0], 0.15);
}

TEST(PathTest, AnyOneLivePathIsEnoughForAnyNumberOfStreams) {
  for (uint8_t live = 0; live < kPaths; ++live) {
    for (int streams = 1; streams <= 2 * kPaths; ++streams) {
      SCOPED_TRACE(testing::Message() << streams << " streams on path " << int{live});
      Cluster cluster;
      cluster.intercept = [&](const Packet& packet) { return packet.path != live; };
      App& sender = cluster.AddApp();
      Machine& other = cluster.AddMachine();
      for (int i = 0; i < streams; ++i) {
        App& receiver = cluster.AddApp(other);
        for (const uint32_t length : {10, 100'000, 10}) sender.Send(receiver, length);
      }
      cluster.Finish(60s);
      ASSERT_TRUE(AllSucceeded(sender));
    }
  }
}

TEST_F(LinkTest, AStreamThatWaitsForItsTurnOnASlowLinkDoesNotTimeOut) {
  cluster_.weather.per_byte = 20us;  // One round of turns takes half a minute.
  cluster_.weather.queue_bytes = 4096;
  for (int i = 0; i < 100; ++i) {
    App& neighbour = cluster_.AddApp(receiver_.machine(), {.buffers = 20});
    for (int j = 0; j < 20; ++j) sender_.Send(neighbour, 900);
    cluster_.RunFor(10ms);
  }
  cluster_.Settle(300s);
}

TEST_F(LinkTest, OnlyWhatWasLostIsSentAgain) {
  Transfer({0.01, 0.01, 0.01, 0.01});
  EXPECT_GT(statistics().packets_lost, 10);
  EXPECT_LT(receiver_.machine().statistics().drop_duplicate, 20);
}

}  // namespace
}  // namespace rdmad::transport::sim
