#include <gtest/gtest.h>

#include <functional>
#include <numeric>

#include "common/os/mapping.h"
#include "common/rings/completion_writer.h"
#include "common/rings/endpoint_rings.h"
#include "dataplane/probe/generator.h"
#include "dataplane/probe/limits.h"
#include "dataplane/probe/pinger.h"
#include "dataplane/probe/responder.h"
#include "dataplane/probe/sweeper.h"
#include "tests/support/expectations.h"
#include "tests/support/take_one.h"

namespace rdmad::probe {
namespace {

using std::chrono::microseconds;
using std::chrono::nanoseconds;
using testing::Must;

constexpr uint32_t kMtu = 256;
constexpr uint64_t kPeer = 7;

TEST(Histogram, GivesPercentilesWithinHalfAPercent) {
  Histogram histogram;
  EXPECT_EQ(histogram.Microseconds(0.5), 0);
  for (int value = 1000; value > 0; --value) histogram.Add(microseconds(value));
  EXPECT_NEAR(histogram.Microseconds(0), 1, 0.005);
  EXPECT_NEAR(histogram.Microseconds(0.5), 500, 2.5);
  EXPECT_NEAR(histogram.Microseconds(0.99), 990, 5);
  EXPECT_NEAR(histogram.Microseconds(1), 1000, 5);
}

TEST(Histogram, HoldsDurationsOfEverySize) {
  for (int bits = 0; bits < 64; ++bits) {
    const auto value = static_cast<int64_t>((uint64_t{1} << bits) - 1);
    Histogram histogram;
    histogram.Add(nanoseconds(value));
    EXPECT_NEAR(histogram.Microseconds(1) * 1000, value, value * 0.005);
  }
}

TEST(Limits, SizeMustHoldTheHeaderAndFitBothEnds) {
  EXPECT_EQ(MaxSize(false, "soft", 1024, 512), 512U);
  EXPECT_EQ(MaxSize(false, "soft", 1024, 0), 1024U);
  EXPECT_FALSE(CheckSize(kMinSize, 512) || CheckSize(512, 512));
  EXPECT_TRUE(CheckSize(kMinSize - 1, 512) && CheckSize(513, 512));
}

constexpr Layout kLayout{.send_depth = 64,
                         .send_slots = 64,
                         .send_size = kMtu,
                         .receive_depth = 32,
                         .receive_size = kMtu};

// A station's rings, and the engine's ends of them.
struct End {
  static os::SharedMemory Memory(size_t bytes) {
    return Must(os::SharedMemory::Create("test", bytes));
  }

  Station MakeStation() { return {client, buffers.mapping.bytes(), 1, kLayout}; }
  void Complete(const rings::Completion& completion) {
    ASSERT_EQ(completions.Reserve(1), 1U);
    completions.Push([&](rings::Completion& slot) {
      std::memcpy(static_cast<void*>(&slot), &completion, rings::kCompletionBodyBytes);
    });
    EXPECT_FALSE(completions.Publish());
  }

  rings::QueuePairShape queue_shape{1, 64, 32};
  rings::CompletionShape ring_shape{2, 256};
  os::SharedMemory queue = Memory(queue_shape.bytes());
  os::SharedMemory ring = Memory(ring_shape.bytes());
  os::SharedMemory buffers = Memory(kLayout.bytes());
  rings::SendReader sends{queue.mapping.data(), queue_shape};
  rings::ReceiveReader receives{queue.mapping.data(), queue_shape};
  rings::CompletionWriter completions{ring.mapping.data(), ring_shape};
  rings::EndpointRings client{queue.mapping.data(), queue_shape, ring.mapping.data(), ring_shape,
                              [] {}};
  uint32_t sent = rings::FirstIndex(64);
  uint32_t received = rings::FirstIndex(32);
  uint64_t sender = kPeer;  // What its receives say.
};

// A generator and a responder, joined by a wire that loses what the test says.
class Probe : public ::testing::Test {
 protected:
  Result Run(Plan plan) {
    plan.peer = kPeer;
    plan.run = ++runs_;
    near_.emplace();
    Generator generator(near_->MakeStation(), std::move(plan));
    const auto give_up = Clock::now() + testing::kPatience;
    while (!generator.done() && Clock::now() < give_up) {
      const size_t moved = Carry(*near_, far_) + (responder_.Poll() ? 1 : 0);
      // Waiting for the generator's next deadline needs no processor.
      if (moved + Carry(far_, *near_) + (generator.Poll() ? 1 : 0) == 0) {
        std::this_thread::sleep_until(generator.deadline());
      }
    }
    EXPECT_TRUE(generator.done());
    return generator.result();
  }

  size_t Carry(End& from, End& to) {
    EXPECT_TRUE(from.sends.Refresh() && to.receives.Refresh());
    const size_t count = from.sends.pending();
    while (from.sends.pending() != 0) {
      const rings::SendEntry send = testing::TakeOne(from.sends);
      ++from.sent;
      if ((send.flags & rings::kSignalled) != 0) from.Complete({.retired = from.sent});
      Header header;
      std::memcpy(&header, from.buffers.mapping.data() + send.offset, sizeof header);
      if (lose_(header) || to.receives.pending() == 0) continue;
      const rings::ReceiveEntry receive = testing::TakeOne(to.receives);
      std::memcpy(to.buffers.mapping.data() + receive.offset,
                  from.buffers.mapping.data() + send.offset, send.length);
      to.Complete({.user_data = receive.user_data,
                   .peer = to.sender,
                   .length = send.length,
                   .retired = ++to.received,
                   .opcode = rings::Opcode::kReceive});
    }
    return count;
  }

  std::function<bool(const Header&)> lose_ = [](const Header&) { return false; };
  std::optional<End> near_;
  End far_;
  int unknown_senders_ = 0;
  Responder responder_{far_.MakeStation(), [this](const rings::Completion&) {
                         ++unknown_senders_;
                         far_.sender = kPeer;
                       }};
  uint16_t runs_ = 0;
};

TEST_F(Probe, StrangerIsAnsweredOnceItHasBeenAdmitted) {
  far_.sender = rings::kNoPeer;
  const Result result = Run({.size = kMtu, .count = 500});
  EXPECT_EQ(unknown_senders_, 1);
  EXPECT_EQ(result.sent, 500U);
  EXPECT_EQ(result.received, 500U);
  EXPECT_GT(result.round_trips.Microseconds(1), 0);
}

TEST_F(Probe, LostEchoIsReportedAndTheRunGoesOn) {
  lose_ = [](const Header& header) { return header.type == Type::kEcho && header.sequence == 2; };
  std::vector<bool> answered;
  const Result result = Run({.count = 3, .on_echo = [&](uint64_t, auto round_trip) {
                               answered.push_back(round_trip.has_value());
                             }});
  EXPECT_THAT(answered, ::testing::ElementsAre(true, false, true));
  EXPECT_EQ(result.received, 2U);
}

TEST_F(Probe, StreamStaysWithinTheRespondersBuffersAndEachRunCountsAfresh) {
  for (const uint64_t count : {10'000, 1}) {
    const Result result = Run({.kind = Plan::Kind::kStream, .count = count});
    EXPECT_EQ(result.sent, count);
    EXPECT_EQ(result.received, count);
  }
}

TEST_F(Probe, StreamCountsWhatArrivedThroughLossOfDataAndTallies) {
  int tallies = 0;
  lose_ = [&](const Header& header) {
    if (header.type == Type::kTally) return ++tallies % 3 == 0;
    // More than a window in a row, and the last one.
    return header.type != Type::kQuery &&
           ((header.sequence > 100 && header.sequence <= 150) || header.sequence == 1000);
  };
  const Result result = Run({.kind = Plan::Kind::kStream, .count = 1000});
  EXPECT_TRUE(result.answered);
  EXPECT_EQ(result.sent, 1000U);
  EXPECT_EQ(result.received, 949U);
}

TEST_F(Probe, FailedSendEndsTheRunButAFlushDoesNot) {
  End end;
  Generator generator(end.MakeStation(), {.peer = kPeer});
  end.Complete({.retired = end.sent, .status = 5, .cause = rings::Cause::kFlushed});
  generator.Poll();
  EXPECT_FALSE(generator.done());
  end.Complete({.retired = end.sent, .status = 21, .cause = rings::Cause::kUnreachable});
  generator.Poll();
  EXPECT_TRUE(generator.done());
  EXPECT_EQ(generator.result().failure.value_or(rings::Completion{}).cause,
            rings::Cause::kUnreachable);
}

TEST_F(Probe, ASweepIsNotCompleteUntilItsAnswersHaveCome) {
  End left_end;
  End right_end;
  Sweeper left(left_end.MakeStation());
  Sweeper right(right_end.MakeStation());
  for (Sweeper* sweeper : {&left, &right}) {
    sweeper->Begin({.count = 1, .small_size = 64, .links = {{{kPeer}, 0, kMtu}}});
    for (int pass = 0; pass < 3; ++pass) {
      sweeper->Allow(1);
      sweeper->Poll();
    }
  }
  // The right end is slow: its own probes have left, but it has yet to read any.
  Carry(right_end, left_end);
  left.Poll();
  EXPECT_EQ(left.OutcomeOf(0).arrived, (std::vector<uint32_t>{1, 1}));
  EXPECT_EQ(left.missing(), 2U);

  Carry(left_end, right_end);
  right.Poll();
  Carry(right_end, left_end);
  left.Poll();
  for (const Sweeper* sweeper : {&left, &right}) {
    EXPECT_EQ(sweeper->missing(), 0U);
    EXPECT_EQ(std::ranges::count(sweeper->OutcomeOf(0).round_trip_ns, 0U), 0);
  }
}

class PingerTest : public Probe {
 protected:
  void Rounds(int count) {
    for (int i = 0; i < count; ++i) {
      pinger_.NextRound(totals_);
      Carry(end_, far_);
      responder_.Poll();
      Carry(far_, end_);
    }
  }

  End end_;
  Pinger pinger_{end_.MakeStation()};
  uint16_t link_ = pinger_.AddLink({kPeer}, kMtu);
  PingTotals totals_;
};

TEST_F(PingerTest, BeingAdmittedAndLaterForgottenIsNoLoss) {
  far_.sender = rings::kNoPeer;
  Rounds(10);
  EXPECT_EQ(totals_.answered, (CountBySize{7, 7}));
  far_.sender = rings::kNoPeer;
  Rounds(1);
  far_.sender = kPeer + 1;  // An admission gives a new id.
  Rounds(10);
  EXPECT_EQ(unknown_senders_, 2);
  EXPECT_EQ(totals_.answered, (CountBySize{16, 16}));
  EXPECT_EQ(std::reduce(totals_.round_trips.begin(), totals_.round_trips.end()), 16U);
  EXPECT_FALSE(pinger_.has_losses());
}

TEST_F(PingerTest, OneLostRoundCountsOnceAnswersGoOn) {
  Rounds(5);
  lose_ = [](const Header&) { return true; };
  Rounds(1);
  lose_ = [](const Header&) { return false; };
  Rounds(1);
  EXPECT_FALSE(pinger_.has_losses());
  Rounds(1);
  const Pinger::Losses losses = pinger_.TakeLosses(link_);
  EXPECT_EQ(losses.count, (CountBySize{1, 1}));
  EXPECT_FALSE(losses.silent || pinger_.has_losses());
}

TEST_F(PingerTest, PeerThatNeverAnswersIsSilent) {
  lose_ = [](const Header&) { return true; };
  Rounds(1 + kRoundsToSilence);
  EXPECT_FALSE(pinger_.has_losses());
  Rounds(1);
  const Pinger::Losses losses = pinger_.TakeLosses(link_);
  EXPECT_EQ(losses.count, (CountBySize{kRoundsToSilence, kRoundsToSilence}));
  EXPECT_TRUE(losses.silent);
}

TEST_F(PingerTest, RoundsTakeThePathsInTurnEachAfterAGreeting) {
  pinger_.RemoveLink(link_);
  pinger_.AddLink({10, 11, 12}, kMtu);
  std::vector<std::pair<uint64_t, uint32_t>> sends;
  for (int round = 0; round < 3; ++round) pinger_.NextRound(totals_);
  ASSERT_TRUE(end_.sends.Refresh());
  while (end_.sends.pending() != 0) {
    const rings::SendEntry send = testing::TakeOne(end_.sends);
    sends.emplace_back(send.peer, send.length);
  }
  EXPECT_EQ(sends, (decltype(sends){
                       {12, 8}, {12, 64}, {12, kMtu}, {10, 8}, {10, 64}, {10, kMtu}, {11, 8}}));
}

TEST_F(PingerTest, ProbesThatAFullRingHoldsBackAreNotLost) {
  for (int round = 0; round < 100; ++round) pinger_.NextRound(totals_);
  EXPECT_EQ(pinger_.TakeLosses(link_).count, (CountBySize{21, 21}));  // What 64 slots hold.
}

}  // namespace
}  // namespace rdmad::probe
