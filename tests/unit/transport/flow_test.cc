// Large messages and the pool of flow slots.
#include <gtest/gtest.h>

#include <vector>

#include "tests/unit/transport/app.h"

namespace rdmad::transport::sim {
namespace {

class FlowTest : public testing::Test {
 protected:
  static constexpr uint32_t kLarge = 3 << 20;

  FlowTest() { cluster_.weather = {.per_byte = Time(1), .queue_bytes = 1 << 20}; }
  void TearDown() override { cluster_.Finish(60s); }

  App& AddSender() { return cluster_.AddApp({.buffers = 0}); }
  const Statistics& statistics() const { return receiver_.machine().statistics(); }

  // Returns once a part of the message has arrived.
  const Record& StartLarge(App& sender, App& receiver) {
    const uint64_t enough = statistics().packets_received + 20;
    const Record& record = sender.Send(receiver, kLarge);
    EXPECT_TRUE(cluster_.RunUntil([&] { return statistics().packets_received > enough; }, 1s));
    EXPECT_EQ(receiver_.machine().usage().flow_slots, 1);
    return record;
  }

  Cluster cluster_;
  App& receiver_ = cluster_.AddApp({}, {.flow_slots = 1});
};

TEST_F(FlowTest, ALargeMessageDoesNotHoldUpSmallOnesToOthers) {
  App& sender = AddSender();
  App& neighbour = cluster_.AddApp(receiver_.machine());
  App& elsewhere = cluster_.AddApp();
  const Record& large = StartLarge(sender, receiver_);
  const Record& near = sender.Send(neighbour, 64);
  const Record& far = sender.Send(elsewhere, 64);
  cluster_.Settle(1s);
  ASSERT_TRUE(large.succeeded() && near.succeeded() && far.succeeded());
  const Time large_took = large.delivered_at - large.sent_at;
  // On the same link it waits behind one congestion window at most.
  EXPECT_LT(near.delivered_at - near.sent_at, large_took / 4);
  EXPECT_LT(far.delivered_at - far.sent_at, large_took / 20);
}

TEST_F(FlowTest, SendersTakeTurnsAtAnEmptyPool) {
  std::vector<const Record*> in_turn(3 * 5);
  for (size_t i = 0; i < 5; ++i) {
    App& sender = AddSender();
    for (size_t round = 0; round < 3; ++round)
      in_turn[5 * round + i] = &sender.Send(receiver_, kLarge / 6);
  }
  cluster_.Settle(1s);
  for (size_t i = 0; i < in_turn.size(); ++i) {
    ASSERT_TRUE(in_turn[i]->succeeded());
    for (size_t earlier = 0; earlier < i / 5 * 5; ++earlier) {
      EXPECT_LT(in_turn[earlier]->delivered_at, in_turn[i]->delivered_at) << earlier << ", " << i;
    }
  }
  EXPECT_EQ(statistics().flows_granted, in_turn.size());
  EXPECT_GT(statistics().stall_flow_pool, 0);
}

TEST_F(FlowTest, TheSlotOfADeadSenderGoesToTheNext) {
  App& dying = AddSender();
  const Record& lost = StartLarge(dying, receiver_);
  cluster_.Restart(dying.machine());
  const Record& waiting = AddSender().Send(receiver_, kLarge);
  cluster_.Settle(2 * Config().timeout);
  EXPECT_FALSE(lost.delivered());
  EXPECT_TRUE(waiting.succeeded());
  EXPECT_EQ(statistics().flows_recovered, 1);
  cluster_.RunFor(2 * Config().timeout);
  EXPECT_EQ(receiver_.failed_claims(), std::vector{Result::kTimedOut});
}

TEST_F(FlowTest, TheSlotOfAClosedSenderComesBackWithoutATimeOut) {
  App& closing = AddSender();
  StartLarge(closing, receiver_);
  closing.Close();
  const Record& waiting = AddSender().Send(receiver_, kLarge);
  cluster_.Settle(1s);
  EXPECT_TRUE(waiting.succeeded());
  EXPECT_EQ(receiver_.failed_claims(), std::vector{Result::kClosed});
}

TEST_F(FlowTest, TheSlotOfAClosedReceiverComesBackAtOnce) {
  const Record& cut_short = StartLarge(AddSender(), receiver_);
  receiver_.Close();
  EXPECT_EQ(receiver_.machine().usage().flow_slots, 0);
  cluster_.Settle(1s);
  EXPECT_TRUE(cut_short.FailedWith(Result::kClosed));
  EXPECT_FALSE(cut_short.verdict.maybe_delivered);
}

TEST_F(FlowTest, PacketsOfAnEarlierGenerationAreCountedAndNeverPlaced) {
  App& sender = AddSender();
  std::vector<Packet> earlier;
  cluster_.intercept = [&](const Packet& packet) {
    if (packet.bytes.size() > 1000) earlier.push_back(packet);
    return false;
  };
  sender.Send(receiver_, kLarge);
  cluster_.Settle(1s);
  cluster_.intercept = nullptr;

  const Record& later = StartLarge(sender, receiver_);
  for (const Packet& packet : earlier) {
    receiver_.machine().Receive(sender.machine().host(), packet.bytes);
  }
  cluster_.Settle(1s);
  EXPECT_TRUE(later.succeeded());
  EXPECT_EQ(statistics().drop_stale_generation, earlier.size());
}

TEST_F(FlowTest, AFlowSurvivesAPartitionShorterThanTheTimeOut) {
  const Record& record = StartLarge(AddSender(), receiver_);
  cluster_.weather.loss = 1;
  cluster_.RunFor(Config().timeout / 2);
  cluster_.weather.loss = 0;
  cluster_.Settle(Config().timeout);
  EXPECT_TRUE(record.succeeded());
}

TEST_F(FlowTest, LaterMessagesThatFindTheStashFullDoNotCrowdOutALostChunk) {
  App& sender = AddSender();
  App& receiver = cluster_.AddApp({.buffers = 1000}, {.stash_slots = 1});
  int chunks = 0;
  cluster_.intercept = [&](const Packet& packet) {
    return packet.bytes.size() > 4000 && ++chunks == 2;
  };
  sender.Send(receiver, kMaxEagerBytes + 1);
  for (int i = 0; i < 900; ++i) sender.Send(receiver, 3000);
  cluster_.Settle(50ms);
  cluster_.intercept = nullptr;
  EXPECT_TRUE(sender.sent().back()->succeeded());
  EXPECT_GT(receiver.machine().statistics().drop_stash_full, 0);
  EXPECT_EQ(sender.machine().statistics().packets_lost, 1);
}

TEST_F(FlowTest, AnUnclaimedMessageTakesNoSlotAndKeepsItsPlaceInLine) {
  App& slow = cluster_.AddApp(receiver_.machine(), {.claim_delay = kNever});
  App& sender = AddSender();
  const Record& large = sender.Send(slow, kLarge);
  const Record& small = sender.Send(slow, 10);
  cluster_.RunFor(10 * Config().timeout);
  EXPECT_EQ(slow.machine().usage().flow_slots, 0);
  EXPECT_FALSE(large.judged() || small.delivered());
  slow.Claim();
  cluster_.Settle(100ms);
  EXPECT_TRUE(large.succeeded() && small.succeeded());
}

TEST(RcTransfers, AMessageMayTakeLongerThanTheTimeOutWithNoPacketFromItsSender) {
  Cluster cluster;
  cluster.weather.latency = 100ms;
  App& from = cluster.AddApp({}, {.min_rc_bytes = 1000});
  App& to = cluster.AddApp({}, {.min_rc_bytes = 1000});
  cluster.intercept = [&](const Packet& packet) {
    return packet.from == from.machine().index() && to.machine().rc().bytes_received() != 0;
  };
  const Record& record = from.Send(to, kLargestMessage);
  cluster.Settle(100s);
  EXPECT_TRUE(record.succeeded());
  EXPECT_GT(record.judged_at - record.sent_at, Config().timeout);
}

}  // namespace
}  // namespace rdmad::transport::sim
