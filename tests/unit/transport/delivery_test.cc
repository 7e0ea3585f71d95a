// What senders are told when the receiver is slow, small, closed or gone.
#include <gtest/gtest.h>

#include <utility>

#include "tests/unit/transport/app.h"

namespace rdmad::transport::sim {
namespace {

class DeliveryTest : public testing::Test {
 protected:
  void TearDown() override { cluster_.Finish(60s); }

  const Time timeout_ = Config().timeout;
  Cluster cluster_;
  App& sender_ = cluster_.AddApp();
};

TEST_F(DeliveryTest, EverySizeAroundTheSmallerMtuArrivesInBothDirections) {
  App& narrow = cluster_.AddApp({}, {.mtu = 512});
  for (uint32_t length = 0; length < 1100; ++length) {
    sender_.Send(narrow, length, length % 2 == 0);
    narrow.Send(sender_, length, length % 2 != 0);
  }
  cluster_.Settle(10s);
  for (const App* app : {&sender_, &narrow}) {
    for (const Record* record : app->sent()) ASSERT_TRUE(record->succeeded()) << record->length;
    EXPECT_EQ(app->machine().statistics().packets_lost, 0);
  }
}

TEST_F(DeliveryTest, AMessageAboveTheBufferIsRefusedAndTheStreamGoesOn) {
  App& receiver = cluster_.AddApp(
      {.buffers = 1, .smallest_buffer = 100, .largest_buffer = 100, .announces = 0});
  for (const uint32_t length : {100, 101, 7, 1 << 20, 100}) sender_.Send(receiver, length);
  cluster_.Settle(1s);
  for (const Record* record : sender_.sent()) {
    const bool fits = record->length <= 100;
    EXPECT_EQ(record->verdict.result, fits ? Result::kOk : Result::kRefused);
    EXPECT_EQ(record->verdict.detail, fits ? 0 : 100);
  }
}

TEST_F(DeliveryTest, AReceiverThatNeverPostsStallsOnlyItsOwnSenders) {
  App& deaf = cluster_.AddApp({.buffers = 0}, {.flow_slots = 1, .stash_slots = 8});
  App& neighbour = cluster_.AddApp(deaf.machine());
  for (int i = 0; i < 500; ++i) sender_.Send(deaf, i % 50 == 0 ? 8000 : 1000);
  cluster_.RunFor(30 * timeout_);
  EXPECT_EQ(sender_.outstanding(), 500);
  EXPECT_GT(deaf.machine().statistics().stall_receiver_full, 0);
  EXPECT_EQ(deaf.machine().usage().flow_slots, 0);
  EXPECT_EQ(deaf.machine().usage().stash_slots, 0);
  EXPECT_LT(sender_.machine().statistics().packets_sent, 2000);

  const Record& small = sender_.Send(neighbour, 10);
  const Record& large = sender_.Send(neighbour, 100'000);
  cluster_.RunFor(5ms);
  EXPECT_TRUE(small.succeeded() && large.succeeded());

  deaf.Post();
  cluster_.Settle(500ms);
  for (const Record* record : sender_.sent()) ASSERT_TRUE(record->succeeded());
}

TEST_F(DeliveryTest, SendersTakeTurnsAtAReceiverWithFewBuffers) {
  App& receiver = cluster_.AddApp({.buffers = 1, .repost_delay = 100us});
  App& latecomer = cluster_.AddApp();
  for (int i = 0; i < 500; ++i) sender_.Send(receiver, 10);
  cluster_.RunFor(1ms);
  const Record& late = latecomer.Send(receiver, 10);
  cluster_.Settle(10s);
  EXPECT_LT(late.delivered_at, sender_.sent()[100]->delivered_at);
}

TEST_F(DeliveryTest, SuccessWaitsForAConfirmationHoweverLate) {
  App& receiver = cluster_.AddApp({.confirms = true, .confirm_delay = kNever});
  const Record& first = sender_.Send(receiver, 10);
  const Record& second = sender_.Send(receiver, 10);
  cluster_.RunFor(10 * timeout_);
  EXPECT_TRUE(second.delivered());
  EXPECT_FALSE(first.judged());
  receiver.Confirm(1);
  cluster_.RunFor(5ms);
  EXPECT_TRUE(first.succeeded());
  EXPECT_FALSE(second.judged());
  receiver.Close();
  cluster_.RunFor(timeout_);
  EXPECT_TRUE(second.FailedWith(Result::kClosed));
}

TEST_F(DeliveryTest, ADrainingCloseTellsSendersExactlyWhatArrived) {
  App& receiver = cluster_.AddApp({.buffers = 7, .repost_delay = kNever});
  sender_.Send(receiver, 10);
  cluster_.Settle(1s);
  cluster_.intercept = [](const Packet& packet) { return packet.to == 0; };
  for (int i = 0; i < 20; ++i) sender_.Send(receiver, 10);
  cluster_.RunFor(10ms);
  receiver.Close();
  cluster_.RunFor(timeout_ / 4);
  EXPECT_EQ(sender_.outstanding(), 20);
  cluster_.intercept = nullptr;
  cluster_.Settle(timeout_ / 2);
  for (size_t i = 0; i < sender_.sent().size(); ++i) {
    const Verdict& verdict = sender_.sent()[i]->verdict;
    EXPECT_EQ(verdict.result, i < 7 ? Result::kOk : Result::kClosed) << i;
    EXPECT_FALSE(verdict.maybe_delivered) << i;
  }
}

TEST_F(DeliveryTest, AnUnknownEndpointAndAnUnreachableHostFailAtOnce) {
  const Record& unknown = sender_.Send(Remote{cluster_.AddMachine().host(), 42}, 10);
  const Record& unreachable = sender_.Send(Remote{World::HostOf(99), 43}, 10);
  cluster_.Settle(10ms);
  EXPECT_TRUE(unknown.FailedWith(Result::kClosed));
  EXPECT_TRUE(unreachable.FailedWith(Result::kUnreachable));
  EXPECT_FALSE(unreachable.verdict.maybe_delivered);
}

TEST_F(DeliveryTest, ARestartedHostSaysSoAtOnce) {
  App& receiver = cluster_.AddApp();
  sender_.Send(receiver, 10);
  cluster_.Settle(1s);
  cluster_.Restart(receiver.machine());
  const Record& to_old = sender_.Send(receiver, 10);
  const Record& to_new = sender_.Send(cluster_.AddApp(receiver.machine()), 10);
  cluster_.Settle(100ms);
  EXPECT_TRUE(to_old.FailedWith(Result::kClosed));
  EXPECT_TRUE(to_new.succeeded());
}

TEST_F(DeliveryTest, ASilentHostTimesOutAndCanBeReachedAgain) {
  App& receiver = cluster_.AddApp();
  sender_.Send(receiver, 10);
  cluster_.Settle(1s);
  cluster_.weather.loss = 1;
  const Record& unheard = sender_.Send(receiver, 10);
  cluster_.Settle(timeout_ + 2s);
  EXPECT_TRUE(unheard.FailedWith(Result::kTimedOut));
  EXPECT_TRUE(unheard.verdict.maybe_delivered);
  EXPECT_GE(unheard.judged_at - unheard.sent_at, timeout_);
  EXPECT_EQ(sender_.machine().statistics().peer_timeouts, 1);

  cluster_.weather.loss = 0;
  const Record& heard = sender_.Send(receiver, 10);
  cluster_.Settle(2s);
  EXPECT_TRUE(heard.succeeded());
}

TEST_F(DeliveryTest, AStreamWhosePacketsAreTooLargeForTheRouteIsNotHiddenByOthersThatGoOn) {
  App& receiver = cluster_.AddApp();
  App& neighbour = cluster_.AddApp(receiver.machine());
  cluster_.intercept = [](const Packet& packet) { return packet.bytes.size() > 1500; };
  const Record& large = sender_.Send(receiver, 1 << 20);
  for (int i = 0; i < 300; ++i) {
    sender_.Send(neighbour, 10);
    cluster_.RunFor(timeout_ / 100);
  }
  EXPECT_TRUE(large.succeeded());
  cluster_.Settle(timeout_);
  for (size_t i = 1; i < sender_.sent().size(); ++i) ASSERT_TRUE(sender_.sent()[i]->succeeded());
}

TEST_F(DeliveryTest, OneVeryLateAnswerDoesNotSlowRecoveryPastTheTimeOut) {
  App& receiver = cluster_.AddApp();
  sender_.Send(receiver, 10);
  cluster_.Settle(1s);
  // The first answer is held up, as by a stopped process, and all others are lost.
  bool held = false;
  cluster_.intercept = [&](const Packet& packet) {
    if (packet.to == 0 && !std::exchange(held, true)) {
      cluster_.After(timeout_ / 2, [this, packet] {
        sender_.machine().Receive(World::HostOf(packet.from), packet.bytes);
      });
    }
    return packet.to == 0;
  };
  sender_.Send(receiver, 10);
  cluster_.Settle(timeout_);

  int losses_left = 6;
  cluster_.intercept = [&](const Packet&) { return --losses_left >= 0; };
  const Record& record = sender_.Send(receiver, 10);
  cluster_.Settle(timeout_ / 4);
  cluster_.intercept = nullptr;
  EXPECT_TRUE(record.succeeded());
}

TEST_F(DeliveryTest, TheLimitsOnLinksAndStreamsRefuseAtOnce) {
  App& limited = cluster_.AddApp({}, {.max_streams = 2, .max_links = 1});
  const Record& first = limited.Send(sender_, 10);
  const Record& second_link = limited.Send(cluster_.AddApp(), 10);
  const Record& second_stream = limited.Send(cluster_.AddApp(sender_.machine()), 10);
  const Record& third_stream = limited.Send(cluster_.AddApp(sender_.machine()), 10);
  EXPECT_TRUE(second_link.FailedWith(Result::kOverloaded));
  EXPECT_TRUE(third_stream.FailedWith(Result::kOverloaded));
  cluster_.Settle(1s);
  EXPECT_TRUE(first.succeeded() && second_stream.succeeded());
}

}  // namespace
}  // namespace rdmad::transport::sim
