#include "dataplane/engine/active_queues.h"

#include <gtest/gtest.h>

#include <array>

#include "dataplane/engine/queue_pair.h"

namespace rdmad::engine {
namespace {

TEST(ActiveQueues, OwnersMoveAsMuchHoweverManyQueuePairsTheyHave) {
  constexpr size_t kBudget = 64;
  struct alignas(QueuePair) StandIn {
    size_t bytes;
  };
  std::array<StandIn, 101> moved{};  // The first is the modest one.
  ActiveQueues queues;
  for (StandIn& each : moved) {
    queues.Activate(queues.Add(&each == moved.data() ? 1 : 2), reinterpret_cast<QueuePair*>(&each));
  }
  for (int turn = 0; turn < 100; ++turn) {
    queues.ServeAll(kBudget, [&](QueuePair& queue) {
      reinterpret_cast<StandIn&>(queue).bytes += kBudget;
      return kBudget;
    });
  }
  EXPECT_EQ(moved[0].bytes, 100 * kBudget);
  for (size_t i = 1; i < moved.size(); ++i) EXPECT_EQ(moved[i].bytes, kBudget);
}

}  // namespace
}  // namespace rdmad::engine
