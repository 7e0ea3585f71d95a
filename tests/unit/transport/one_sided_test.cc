// One-sided transfers in the simulator, in cases that chance seldom finds or that need a clock.
#include <gtest/gtest.h>

#include "tests/unit/transport/app.h"
#include "tests/unit/transport/party.h"

namespace rdmad::one_sided {
namespace {

using namespace std::chrono_literals;

// The parameter is the access.
class OneSided : public testing::TestWithParam<uint32_t> {
 protected:
  ~OneSided() override {
    world_.CheckAllIsForgotten();
    for (Party* party : {&near_, &far_}) {
      party->CheckMemory();
      party->CheckNothingIsLeft();
    }
  }

  Job& Start(const Shape& shape) {
    return near_.Start(far_.Share(shape.bytes()), GetParam(), shape);
  }
  bool Ends(const Job& job, Time limit) {
    return world_.RunUntil([&] { return job.outcome.has_value(); }, limit);
  }
  // Of the link that the data takes.
  sim::Machine& source() { return (GetParam() == rings::kWrite ? near_ : far_).machine(); }
  sim::Machine& sink() { return (GetParam() == rings::kWrite ? far_ : near_).machine(); }
  void LimitRate() {
    world_.weather.per_byte = 1ns;
    world_.weather.queue_bytes = 1 << 20;
  }

  sim::Cluster world_;
  Party near_{world_, world_.AddMachine()};
  Party far_{world_, world_.AddMachine()};
};

INSTANTIATE_TEST_SUITE_P(, OneSided, testing::Values(rings::kRead, rings::kWrite),
                         [](const auto& access) {
                           return access.param == rings::kRead ? "Read" : "Write";
                         });

TEST_P(OneSided, ARangeLongerThanAPartSurvivesLoss) {
  world_.weather.loss = 0.02;
  const Job& job = Start({1, 2 * kPartBytes + 77, true});
  ASSERT_TRUE(Ends(job, 5s));
  EXPECT_TRUE(job.succeeded());
}

TEST_P(OneSided, ABulkTransferAndLargeMessagesShareALinkEvenly) {
  LimitRate();
  sim::App& from = world_.AddApp(source());
  sim::App& to = world_.AddApp(sink());
  constexpr uint32_t kBytes = 256 << 10;
  for (int i = 0; i < 64; ++i) from.Send(to, kBytes);
  const Job& job = Start({32, kBytes, true});
  ASSERT_TRUE(Ends(job, 1s));
  EXPECT_TRUE(job.succeeded());
  EXPECT_NEAR(std::ranges::count_if(from.sent(), &sim::Record::delivered), 32, 8);
}

TEST_P(OneSided, ASmallMessageDoesNotWaitForABulkTransfer) {
  LimitRate();
  sim::App& from = world_.AddApp(source());
  sim::App& to = world_.AddApp(sink());
  from.Send(to, 64);
  const Job& job = Start({32, 256 << 10, true});
  world_.RunFor(2ms);
  const sim::Record& small = from.Send(to, 64);
  ASSERT_TRUE(Ends(job, 1s));
  // That is how long a full window of 256 packets takes.
  EXPECT_LT(small.delivered_at - small.sent_at, 1100us);
  EXPECT_GT(job.ended_at - small.sent_at, 5ms);
}

TEST_P(OneSided, CancelledTransfersDoNotHoldUpTheNext) {
  for (int i = 0; i < 40; ++i) {
    Job& job = Start({kPartWindow * kPartRanges, 4});
    world_.RunFor(i * 5us);
    near_.Cancel(job);
    ASSERT_TRUE(Ends(job, 1ms));
    world_.RunFor(1ms);
  }
  const Job& last = Start({kPartWindow * kPartRanges, 4});
  EXPECT_TRUE(Ends(last, 10ms));
  EXPECT_TRUE(last.succeeded());
}

TEST_P(OneSided, RevokedGrantsDoNotHoldUpAnother) {
  for (int i = 0; i < 60; ++i) {
    Job& doomed = Start({2 * kPartRanges, 4});
    const Job& other = Start({10 * kPartRanges, 4});
    world_.RunFor(i * 3us);
    far_.Revoke(doomed.grant);
    ASSERT_TRUE(Ends(other, 10ms)) << i;
    EXPECT_TRUE(other.succeeded());
    ASSERT_TRUE(Ends(doomed, 10ms)) << i;
  }
}

TEST_P(OneSided, ACancelledTransferDoesNotHoldUpAnother) {
  LimitRate();
  for (int i = 0; i < 60; ++i) {
    Job& doomed = Start({2 * kPartRanges, 40});
    const Job& other = Start({10 * kPartRanges, 4});
    world_.RunFor(i * 3us);
    near_.Cancel(doomed);
    ASSERT_TRUE(Ends(other, 10ms)) << i;
    EXPECT_TRUE(other.succeeded());
  }
}

TEST_P(OneSided, RequestsDoNotPileUpOnASlowPath) {
  world_.weather.per_byte = 30us;
  world_.weather.queue_bytes = 1 << 20;
  const Job& job = Start({3 * kPartWindow * kPartRanges, 1});
  // Its requests and data take 5 s.
  EXPECT_TRUE(Ends(job, 15s));
  EXPECT_TRUE(job.succeeded());
}

TEST_P(OneSided, ALostAnswerIsMadeUpForWhileOtherTransfersGoOn) {
  const Job& job = Start({1, 100});
  ASSERT_TRUE(world_.RunUntil([&] { return far_.parts_served() != 0; }, 1ms));
  far_.HearOfDeath(near_);  // That discards the signals to it.
  for (int i = 0; i < 20; ++i) {
    Start({1, 100});
    world_.RunFor(100ms);
  }
  EXPECT_TRUE(job.succeeded());
}

TEST_P(OneSided, ATargetForgetsAnInitiatorThatClosesAtOnce) {
  Start({1, 100});
  ASSERT_TRUE(world_.RunUntil([&] { return far_.parts_served() != 0; }, 1ms));
  near_.Close();
  world_.RunFor(1ms);
  EXPECT_EQ(far_.parts_served(), 0);
}

// With its last link a transport loses its only reason to sweep.
TEST_P(OneSided, ATransferEndsIfItsRouteGoesWhileItWaitsForAnAnswer) {
  far_.serve_delay = 1000h;
  for (const Time wait : {100ms, 600ms, 1100ms}) {
    world_.unroutable_rails = world_.cut_rails = {};
    const Job& job = Start({1, 100});
    world_.RunFor(wait);
    world_.unroutable_rails = world_.cut_rails = {0};
    near_.machine().Use().FailHost(far_.machine().host(), world_.now());
    EXPECT_TRUE(Ends(job, 30s) && job.outcome->verdict.result == transport::Result::kUnreachable);
  }
  far_.Close();
}

TEST_P(OneSided, ExpiryStopsATransferThatIsUnderWay) {
  world_.weather.per_byte = 4us;
  world_.weather.queue_bytes = 64 << 10;
  Shared& grant = far_.Share(1 << 20, {.access = GetParam(), .expires_at = world_.now() + 1s});
  const Job& job = near_.Start(grant, GetParam(), {1, 1 << 20, true});
  ASSERT_TRUE(Ends(job, 3s));
  EXPECT_EQ(job.outcome->refusal, Signal::kExpired);
}

}  // namespace
}  // namespace rdmad::one_sided
