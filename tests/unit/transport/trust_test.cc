// Who may open a stream, and how owners share a transport.
#include <gtest/gtest.h>

#include <algorithm>

#include "dataplane/transport/wire.h"
#include "tests/unit/transport/app.h"

namespace rdmad::transport::sim {
namespace {

bool IsOpen(const Packet& packet) {
  return packet.bytes[sizeof(wire::Header)] == static_cast<std::byte>(wire::Type::kOpen);
}

class TrustTest : public testing::Test {
 protected:
  // Sends one message, and gives its Open.
  Packet FirstOpen() {
    Packet open;
    cluster_.intercept = [&](const Packet& packet) {
      if (IsOpen(packet)) open = packet;
      return false;
    };
    sender_.Send(receiver_, 10);
    cluster_.Settle(1s);
    cluster_.intercept = nullptr;
    return open;
  }

  Cluster cluster_;
  App& sender_ = cluster_.AddApp();
  App& receiver_ = cluster_.AddApp();
  Machine& elsewhere_ = cluster_.AddMachine();
};

TEST_F(TrustTest, ASenderWithoutTheSecretGetsNoAnswerAndCostsNothing) {
  sender_.machine().secrets().key = 2;
  const Record& record = sender_.Send(receiver_, 10);
  cluster_.Settle(60s);
  EXPECT_TRUE(record.FailedWith(Result::kTimedOut) && !record.verdict.maybe_delivered);
  EXPECT_GT(receiver_.machine().statistics().drop_unproven, 0);
  EXPECT_EQ(receiver_.machine().statistics().packets_sent, 0);
}

TEST_F(TrustTest, NoByteOfAnOpenCanBeChanged) {
  const Packet open = FirstOpen();
  const Statistics before = receiver_.machine().statistics();
  const size_t first = sizeof(wire::Header) + sizeof(wire::Type);
  for (size_t at = first; at < open.bytes.size(); ++at) {
    std::vector<std::byte> bytes = open.bytes;
    bytes[at] ^= std::byte{1};
    receiver_.machine().Receive(elsewhere_.host(), bytes);
  }
  const Statistics& after = receiver_.machine().statistics();
  EXPECT_EQ(after.drop_unproven + after.drop_malformed, open.bytes.size() - first);
  EXPECT_EQ(after.packets_sent, before.packets_sent);
}

TEST_F(TrustTest, AReplayedOpenChangesNothingEvenOnceItsStreamIsForgotten) {
  Packet open = FirstOpen();
  open.bytes[offsetof(wire::Header, flags)] |= std::byte{wire::Header::kMoved};
  for (const Time wait : {0s, 100s}) {
    cluster_.RunFor(wait);
    const size_t streams = receiver_.machine().usage().streams;
    receiver_.machine().Receive(elsewhere_.host(), open.bytes);
    EXPECT_EQ(receiver_.machine().usage().streams, streams);
    const Record& record = sender_.Send(receiver_, 10);
    cluster_.Settle(1s);
    EXPECT_TRUE(record.succeeded());
  }
  EXPECT_EQ(elsewhere_.statistics().packets_received, 0);
}

TEST_F(TrustTest, OwnersLeaveStreamsAndLinksForEachOtherAndForAdmins) {
  for (const Config& config : {Config{.max_streams = 16}, Config{.max_links = 16}}) {
    Machine& machine = cluster_.AddMachine(config);
    std::vector<int> admitted;
    for (const Owner owner : {1U, 2U, 3U, 4U, 5U, kAdmins}) {
      App& app = cluster_.AddApp(machine, {.owner = owner});
      admitted.push_back(0);
      for (size_t i = 1; i <= 8; ++i) {
        const Remote nobody{World::HostOf(10 * (owner + 1) + i), i};
        admitted.back() += app.Send(nobody, 10).FailedWith(Result::kOverloaded) ? 0 : 1;
      }
    }
    EXPECT_EQ(admitted, (std::vector{4, 4, 4, 2, 0, 2}));
  }
}

TEST_F(TrustTest, ALinkServesOwnersInTurnHoweverManyStreamsTheyHave) {
  cluster_.weather = {.per_byte = Time(1), .queue_bytes = 8 << 20};
  const Habits roomy{.buffers = 64, .smallest_buffer = 60'000, .largest_buffer = 60'000};
  App& light = cluster_.AddApp(sender_.machine(), {.owner = 1});
  App& heavy = cluster_.AddApp(sender_.machine(), {.owner = 2});
  light.Send(receiver_, 10);
  for (int stream = 0; stream < 200; ++stream) {
    App& to = cluster_.AddApp(receiver_.machine(), roomy);
    for (int i = 0; i < 3; ++i) heavy.Send(to, 59'000);
  }
  cluster_.RunUntil([&] { return heavy.outstanding() < 590; }, 1s);
  const size_t before = heavy.outstanding();
  const Record& record = light.Send(receiver_, 10);
  cluster_.RunUntil([&] { return record.succeeded(); }, 1s);
  EXPECT_LT(before - heavy.outstanding(), 50);  // By stream it would wait for 200.
}

}  // namespace
}  // namespace rdmad::transport::sim
