#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>

#include <array>
#include <filesystem>
#include <thread>

#include "common/os/cpus.h"
#include "common/os/mapping.h"
#include "common/os/poller.h"
#include "common/os/spin_wait.h"
#include "common/os/unix_socket.h"
#include "tests/support/expectations.h"

namespace rdmad::os {
namespace {

using ::testing::ElementsAre;
using testing::Fails;
using ::testing::IsEmpty;
using testing::Must;
using Code = absl::StatusCode;

TEST(CpuList, ReadsNumbersAndRangesInTheOrderGiven) {
  EXPECT_THAT(Must(ParseCpuList("5,0,2-3")), ElementsAre(5, 0, 2, 3));
  EXPECT_THAT(Must(ParseCpuList(" 1, 3 - 3,\r\n")), ElementsAre(1, 3));
}

TEST(CpuList, RefusalsNameTheCause) {
  for (const char* text : {"a", "-1", "3-1", "1-", "1-2-3", "1 2", "99999999999"}) {
    EXPECT_TRUE(Fails(ParseCpuList(text), Code::kInvalidArgument, "rising ranges")) << text;
  }
  EXPECT_TRUE(Fails(ParseCpuList(" "), Code::kInvalidArgument, "empty"));
  EXPECT_TRUE(Fails(ParseCpuList("0-2,1"), Code::kInvalidArgument, "repeats CPU 1"));
  EXPECT_TRUE(Fails(ParseCpuList("0-2000000000"), Code::kInvalidArgument, "does not exist"));
}

TEST(Cpus, PinningLeavesOneAllowed) {
  const int cpu = AllowedCpus().back();
  std::thread([&] {
    EXPECT_TRUE(
        Fails(PinThread(pthread_self(), CPU_SETSIZE - 1), Code::kInvalidArgument, "choose from"));
    Must(PinThread(pthread_self(), cpu));
    EXPECT_THAT(AllowedCpus(), ElementsAre(cpu));
  }).join();
  EXPECT_THAT(CpusOfNumaNode(-1), IsEmpty());
}

TEST(SharedMemory, CannotBeResizedOrSealedFurther) {
  const SharedMemory memory = Must(SharedMemory::Create("test", 100));
  EXPECT_NE(ftruncate(memory.file.get(), 0), 0);
  EXPECT_NE(ftruncate(memory.file.get(), 101), 0);
  EXPECT_NE(fcntl(memory.file.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE), 0);
  EXPECT_THAT(memory.mapping.bytes(), ::testing::SizeIs(100));
}

TEST(PacketSocket, RefusesAPathThatWouldBeCut) {
  EXPECT_TRUE(Fails(ListenOnUnixSocket(std::string(108, 'p'), SOCK_SEQPACKET),
                    Code::kInvalidArgument, "shorter"));
}

TEST(WakeSockets, NeverBlockAndReportAClosedEnd) {
  auto [engine, client] = Must(MakeWakeSockets());
  EXPECT_TRUE(DrainWakeups(engine.get()));
  for (int i = 0; i < 10'000; ++i) SendWakeup(engine.get());  // Far more than the socket holds.
  EXPECT_TRUE(DrainWakeups(client.get()));
  client = {};
  SendWakeup(engine.get());
  EXPECT_FALSE(DrainWakeups(engine.get()));
}

TEST(Poller, EachInterruptEndsOneWait) {
  Poller poller = Must(Poller::Create());
  for (int round = 0; round < 2; ++round) {
    poller.Interrupt();
    const auto events = poller.Wait(0);
    ASSERT_EQ(events.size(), 1U);
    EXPECT_EQ(uint64_t{events[0].data.u64}, Poller::kInterrupted);
    EXPECT_TRUE(poller.Wait(0).empty());
  }
}

TEST(SpinWait, EndsUnlessItHasNoLimit) {
  SpinWait brief(std::chrono::microseconds(1));
  SpinWait endless(Clock::duration::max());
  for (int polls = 0; brief.KeepSpinning(); ++polls) ASSERT_LT(polls, 1'000'000);
  for (int polls = 0; polls < 64; ++polls) ASSERT_TRUE(endless.KeepSpinning());
}

}  // namespace
}  // namespace rdmad::os
