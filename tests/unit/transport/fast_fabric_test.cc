// A simulated fabric of 400 Gbit/s with a round trip of 5 us. Its hosts take no time for a packet,
// so this tests windows and congestion control, and says nothing of a real engine's speed.
#include <gtest/gtest.h>

#include <algorithm>
#include <iostream>

#include "tests/unit/transport/app.h"

namespace rdmad::transport::sim {
namespace {

struct Outcome {
  double share_of_link = 0;  // In payload, from the first send to the last delivery.
  uint64_t packets_lost = 0;
};

Outcome RunFabric(uint32_t senders, uint32_t length, size_t queue_bytes, size_t marking_bytes) {
  constexpr int64_t kBytes = 64 << 20;
  // As the engine sets them for an adapter.
  Config config{.receive_queue = 512};
  config.SuitHardware();
  Cluster cluster;
  cluster.weather = {.latency = Time(2500),
                     .poll_delay = Time(200),
                     .per_byte = FineTime(20),
                     .queue_bytes = queue_bytes,
                     .marking_bytes = marking_bytes,
                     .framing_bytes = 90,  // From Ethernet's gap and preamble to the ICRC.
                     .paced_senders = true};
  App& receiver = cluster.AddApp({.buffers = std::min<uint32_t>(256, kBytes / length),
                                  .smallest_buffer = length,
                                  .largest_buffer = length},
                                 config);
  const Time start = cluster.now();
  for (uint32_t i = 0; i < senders; ++i) {
    App& sender = cluster.AddApp({.buffers = 0}, config);
    for (int64_t sent = 0; sent < kBytes / senders; sent += length) sender.Send(receiver, length);
  }
  cluster.Settle(1s);
  Outcome outcome;
  FineTime on_wire{};
  for (const auto& app : cluster.apps()) {
    EXPECT_TRUE(std::ranges::all_of(app->sent(), &Record::succeeded));
    on_wire += std::ssize(app->sent()) * length * cluster.weather.per_byte;
    outcome.packets_lost += app->machine().statistics().packets_lost;
  }
  outcome.share_of_link = 1.0 * on_wire / (cluster.now() - start);
  std::cout << "simulated: " << senders << " x " << length << " bytes: " << outcome.share_of_link
            << " of the link, " << outcome.packets_lost << " packets lost\n";
  return outcome;
}

constexpr size_t kSwitchQueue = 4 << 20;
constexpr size_t kMarkingQueue = 150 << 10;

TEST(FastFabricTest, OneStreamFillsTheLink) {
  for (const uint32_t length : {8 << 10, 12'345, 64 << 10, (64 << 10) + 1, 100'000, 1 << 20}) {
    EXPECT_GT(RunFabric(1, length, kSwitchQueue, kMarkingQueue).share_of_link, 0.9);
  }
}

TEST(FastFabricTest, AnIncastOf32FillsTheLink) {
  for (const uint32_t length : {8 << 10, 64 << 10, 1 << 20}) {
    EXPECT_GT(RunFabric(32, length, kSwitchQueue, kMarkingQueue).share_of_link, 0.9);
  }
}

TEST(FastFabricTest, MarksSpareAShallowQueueMostOfItsLosses) {
  constexpr size_t kShallow = 512 << 10;
  const Outcome marked = RunFabric(32, 64 << 10, kShallow, kMarkingQueue);
  const Outcome unmarked = RunFabric(32, 64 << 10, kShallow, SIZE_MAX);
  EXPECT_LT(2 * marked.packets_lost, unmarked.packets_lost);
}

}  // namespace
}  // namespace rdmad::transport::sim
