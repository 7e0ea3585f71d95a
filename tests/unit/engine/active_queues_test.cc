#include "dataplane/engine/active_queues.h"

#include <gtest/gtest.h>

#include <array>

namespace rdmad::engine {
namespace {

TEST(ActiveQueues, OwnersMoveAsMuchHoweverManyQueuePairsTheyHave) {
  constexpr size_t kBudget = 64;
  std::array<size_t, 101> moved{};  // Each stands for a queue pair. The first is the modest one.
  ActiveQueues queues;
  for (size_t& each : moved) {
    queues.Activate(queues.Add(&each == moved.data() ? 1 : 2), reinterpret_cast<QueuePair*>(&each));
  }
  for (int turn = 0; turn < 100; ++turn) {
    queues.ServeAll(kBudget, [&](QueuePair& queue) {
      reinterpret_cast<size_t&>(queue) += kBudget;
      return kBudget;
    });
  }
  EXPECT_EQ(moved[0], 100 * kBudget);
  for (size_t i = 1; i < moved.size(); ++i) EXPECT_EQ(moved[i], kBudget);
}

}  // namespace
}  // namespace rdmad::engine
