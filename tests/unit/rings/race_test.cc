// A client and an engine on two threads. Each sleeps when the protocol lets it, and nothing but
// the other's wake-up ends that sleep, so a lost one stops both and fails the test.
#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "common/os/mapping.h"
#include "common/rings/completion_writer.h"
#include "tests/support/ring_client.h"
#include "tests/support/take_one.h"

namespace rdmad::rings {
namespace {

using testing::Must;

struct Race {
  uint32_t in_flight;  // A power of two.
  uint32_t completion_depth;
  // A side that is slow to go to sleep leaves the other time to act just before it does.
  bool slow_client = false;
  bool slow_engine = false;
};

class Sleeper {
 public:
  Sleeper(int socket, bool slow) : socket_(socket), slow_(slow), random_(slow ? 1 : 2) {}

  // Call it after a poll that found nothing. Calls `may_sleep` at a varying time from then.
  template <typename MaySleep>
  [[nodiscard]] bool Idle(MaySleep may_sleep) {
    if (random_() % 16 != 0) return true;
    os::DrainWakeups(socket_);
    if (slow_ && random_() % 8 == 0) std::this_thread::yield();
    if (!may_sleep()) return true;
    ++sleeps_;
    return testing::Readable(socket_, testing::kPatience);
  }
  uint64_t sleeps() const { return sleeps_; }

 private:
  int socket_;
  bool slow_;
  std::minstd_rand random_;
  uint64_t sleeps_ = 0;
};

class RingRace : public ::testing::Test {
 protected:
  static constexpr uint32_t kLast = 1;  // As a send's immediate.

  static void Run(const Race& race) {
    const QueuePairShape queue{1, race.in_flight, 1};
    const CompletionShape completions{2, race.completion_depth};
    const auto work = Must(os::SharedMemory::Create("work", queue.bytes()));
    const auto ring = Must(os::SharedMemory::Create("completions", completions.bytes()));
    const auto sockets = Must(os::MakeWakeSockets());
    SendReader sends(work.mapping.data(), queue);
    const ReceiveReader receives(work.mapping.data(), queue);
    CompletionWriter writer(ring.mapping.data(), completions);
    Sleeper engine_sleeper(sockets.first.get(), race.slow_engine);

    std::jthread engine([&] {
      const auto may_sleep = [&] {
        return (sends.pending() == 0 || writer.TryPark()) &&
               TryPark(*queue.header(work.mapping.data()), sends, receives);
      };
      uint32_t head = FirstIndex(race.in_flight);
      for (bool last = false; !last;) {
        ASSERT_TRUE(sends.Refresh());
        if (sends.pending() == 0 || writer.Reserve(1) == 0) {
          ASSERT_TRUE(engine_sleeper.Idle(may_sleep)) << "the engine was not woken";
          continue;
        }
        const SendEntry entry = testing::TakeOne(sends);
        last = entry.immediate == kLast;
        writer.Push([&](Completion& completion) {
          completion.user_data = entry.user_data;
          completion.opcode = Opcode::kSend;
          completion.retired = ++head;
        });
        if (writer.Publish()) os::SendWakeup(sockets.first.get());
      }
    });

    EndpointRings client(work.mapping.data(), queue, ring.mapping.data(), completions,
                         [&] { os::SendWakeup(sockets.second.get()); });
    Sleeper client_sleeper(sockets.second.get(), race.slow_client);
    Drive(client, client_sleeper);
    engine.join();
    EXPECT_GT(client_sleeper.sleeps() + engine_sleeper.sleeps(), 0U);
  }

 private:
  // Goes on for a fixed time, and on a busy machine at least until the indexes have wrapped.
  static void Drive(EndpointRings& client, Sleeper& sleeper) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(250);
    uint64_t posted = 0;
    uint64_t completed = 0;
    for (bool last = false; !last || completed != posted;) {
      // Whole batches only: a work doorbell would hide a lost wake-up for credit.
      const bool refill = completed == posted;
      while (refill && !last && client.send_room() != 0) {
        last = posted > 300 && std::chrono::steady_clock::now() > end;
        client.Post(SendEntry{.user_data = posted++, .immediate = last ? kLast : 0});
      }
      client.RingDoorbells();
      Completion completion;
      if (client.Poll({&completion, 1}) == 0) {
        ASSERT_TRUE(sleeper.Idle([&] { return client.Arm(); })) << "the client was not woken";
      } else {
        ASSERT_EQ(completion.user_data, completed++);
      }
    }
  }
};

TEST_F(RingRace, ArmingLosesNoWakeUp) {
  Run({.in_flight = 1, .completion_depth = 8, .slow_client = true});
}

TEST_F(RingRace, ParkingLosesNoDoorbell) {
  Run({.in_flight = 1, .completion_depth = 8, .slow_engine = true});
}

TEST_F(RingRace, WaitingForCreditLosesNone) {
  for (const uint32_t depth : {1, 2, 8}) {
    Run({.in_flight = 32, .completion_depth = depth, .slow_engine = true});
  }
}

}  // namespace
}  // namespace rdmad::rings
