// Memory that the daemon shares, and sends from and receives into in place.
#include <sys/mman.h>
#include <sys/syscall.h>

#include <fstream>
#include <future>

#include "absl/strings/str_cat.h"
#include "tests/unit/sdk/two_daemons.h"

namespace rdmad {
namespace {

using namespace std::chrono_literals;

const std::string& Huge() {
  static const std::string huge = Pattern(100 * kMebibyte);
  return huge;
}

class Allocate : public TwoDaemons {
 protected:
  static constexpr size_t kBytes = 3 * kMebibyte;

  std::shared_ptr<char> Filled() const {
    std::shared_ptr<char> memory = front->Allocate(kBytes).value();
    EXPECT_EQ(std::count(memory.get(), memory.get() + kBytes, 0), kBytes);
    pattern.copy(memory.get(), kBytes);
    return memory;
  }
  // Waits in ReceiveInto, and has begun to do so when this returns.
  std::future<absl::StatusOr<Received>> StartReceiving(std::span<char> place) const {
    std::promise<pid_t> thread;
    auto result = std::async(std::launch::async, [&, place] {
      thread.set_value(gettid());
      return cache->ReceiveInto(place, Patiently());
    });
    const std::string path =
        absl::StrCat("/proc/self/task/", thread.get_future().get(), "/syscall");
    EXPECT_TRUE(Eventually([&] {
      int call = 0;
      return std::ifstream(path) >> call && call == SYS_ppoll;
    }));
    return result;
  }
  // Leaves a message from `front` on its way into `place`, with its sender's daemon frozen.
  std::future<absl::StatusOr<Received>> StartStalledReceive(std::span<char> place) const {
    for (;;) {
      auto result = StartReceiving(place);
      EXPECT_EQ(front->Post("cache", Huge(), Patiently()), ok);
      const auto finished = [&] { return result.wait_for(0s) == std::future_status::ready; };
      while (cache->arriving_bytes() == 0 && !finished()) std::this_thread::yield();
      alpha.Suspend();
      if (result.wait_for(50ms) != std::future_status::ready) return result;
      alpha.Continue();  // It was too quick for us.
    }
  }
  uint64_t Regions() const { return alpha.Status().objects().at("memory_regions"); }

  const std::string pattern = Pattern(kBytes);
  std::unique_ptr<Endpoint> front = On(alpha, "g/front");
  const std::unique_ptr<Endpoint> cache = On(beta, "g/cache");
};

TEST_F(Allocate, AnyPartIsSentWithNoBufferOfTheLibrarys) {
  const std::shared_ptr<char> memory = Filled();
  const uint64_t regions = Regions();
  for (const auto& [offset, size] : std::vector<std::pair<size_t, size_t>>{
           {0, kBytes}, {1, 4097}, {7, 70'001}, {kBytes - 5000, 5000}, {9, 64}, {kBytes, 0}}) {
    ASSERT_EQ(front->Send("cache", {memory.get() + offset, size}, Patiently()), ok);
    EXPECT_TRUE(Take(*cache).data == pattern.substr(offset, size)) << offset;
    EXPECT_EQ(Regions(), regions);
  }
}

TEST_F(Allocate, WhatWasPostedOutlastsTheBufferWhichThenGoesBack) {
  const uint64_t regions = Regions();
  constexpr int kCount = 40;  // More than the receiver takes in before it reads.
  std::shared_ptr<char> memory = Filled();
  for (int i = 0; i < kCount; ++i)
    ASSERT_EQ(front->Post("cache", {memory.get(), kBytes}, Patiently()), ok);
  memory = nullptr;
  for (int i = 0; i < kCount; ++i) ASSERT_TRUE(Take(*cache).data == pattern);
  EXPECT_EQ(front->Flush(Patiently()), ok);
  EXPECT_TRUE(Eventually([&] { return Regions() == regions; }));
}

TEST_F(Allocate, ItIsOrdinaryMemoryOnceItsOpeningHasEnded) {
  const std::shared_ptr<char> memory = Filled();
  ASSERT_EQ(front->Close(), ok);
  EXPECT_EQ(front->Allocate(1).status().code(), absl::StatusCode::kFailedPrecondition);
  ASSERT_EQ(front->Reopen(), ok);
  ASSERT_EQ(front->Send("cache", {memory.get(), kBytes}, Patiently()), ok);
  EXPECT_TRUE(Take(*cache).data == pattern);
  front = nullptr;
  EXPECT_TRUE(std::string_view(memory.get(), kBytes) == pattern);
}

TEST_F(Allocate, OrderHoldsWhileALocalPeerGetsItsDirectRing) {
  const auto local = On(alpha, "g/local");
  const std::shared_ptr<char> memory = Filled();
  constexpr size_t kCount = 200;
  for (size_t i = 0; i < kCount; ++i)
    ASSERT_EQ(front->Post("local", {memory.get() + i, 100'000}, Patiently()), ok);
  for (size_t i = 0; i < kCount; ++i) ASSERT_TRUE(Take(*local).data == pattern.substr(i, 100'000));
}

TEST_F(Allocate, AMessageLandsThereWithNoBufferOfTheLibrarys) {
  const std::shared_ptr<char> memory = cache->Allocate(kBytes + 7).value();
  const uint64_t regions = RegionBytes(beta);
  for (const size_t size : {kBytes, kMebibyte, 2 * kMebibyte + 1, size_t{5000}, size_t{0}}) {
    auto received = StartReceiving({memory.get() + 7, kBytes});
    const std::string sent = Pattern(size);
    ASSERT_EQ(front->Send("cache", sent, Patiently()), ok);
    const Received message = received.get().value();
    EXPECT_EQ(message.peer.name, "front");
    EXPECT_TRUE(std::string_view(memory.get() + 7, message.size) == sent) << size;
  }
  EXPECT_EQ(RegionBytes(beta), regions);
}

TEST_F(Allocate, ASenderIsNotKeptWaitingForTheNextReceiveInto) {
  const std::shared_ptr<char> memory = cache->Allocate(kBytes).value();
  auto received = StartReceiving({memory.get(), kBytes});
  for (int i = 0; i < 3; ++i) ASSERT_EQ(front->Send("cache", pattern, Patiently()), ok);
  EXPECT_EQ(received.get().value().size, kBytes);
  EXPECT_THAT(cache->ReceiveInto({memory.get(), kBytes - 1}).status().message(),
              HasSubstr("give a larger buffer"));
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(Take(*cache).data == pattern);
}

TEST_F(Allocate, AnInterruptedReceiveLeavesTheMemoryAloneAndLosesNothing) {
  const std::shared_ptr<char> memory = cache->Allocate(Huge().size()).value();
  auto received = StartStalledReceive({memory.get(), Huge().size()});
  cache->Interrupt();
  EXPECT_EQ(received.get().status().code(), absl::StatusCode::kCancelled);
  std::fill_n(memory.get(), Huge().size(), 'x');
  alpha.Continue();
  EXPECT_TRUE(Take(*cache).data == Huge());
  EXPECT_EQ(std::count(memory.get(), memory.get() + Huge().size(), 'x'), Huge().size());
  EXPECT_EQ(front->Flush(Patiently()), ok);
}

TEST_F(Allocate, AStalledSenderDoesNotKeepOthersFromTheReceiver) {
  const auto other = On(beta, "g/other");
  ASSERT_EQ(other->Send("cache", "found", Patiently()), ok);
  Take(*cache);
  const std::shared_ptr<char> memory = cache->Allocate(Huge().size()).value();
  auto received = StartStalledReceive({memory.get(), Huge().size()});
  ASSERT_EQ(other->Post("cache", pattern, Patiently()), ok);
  const Received message = received.get().value();
  EXPECT_EQ(message.peer.name, "other");
  EXPECT_TRUE(std::string_view(memory.get(), message.size) == pattern);
  alpha.Continue();
  EXPECT_TRUE(Take(*cache).data == Huge());
}

TEST_F(Allocate, ClosingEndsAReceiveInMidMessage) {
  const std::shared_ptr<char> memory = cache->Allocate(Huge().size()).value();
  auto received = StartStalledReceive({memory.get(), Huge().size()});
  EXPECT_EQ(cache->Close(), ok);
  EXPECT_EQ(received.get().status().code(), absl::StatusCode::kFailedPrecondition);
  alpha.Continue();
  EXPECT_THAT(front->Flush(Patiently()).message(), HasSubstr("not delivered"));
}

TEST_F(Allocate, InterruptsAndSeveralSendersLoseNothing) {
  constexpr size_t kEach = 150;
  const auto size_of = [](size_t i) { return i % 3 == 0 ? i : kBytes - i * 19'001; };
  const auto other = On(alpha, "g/other");
  const auto pour = [&](Endpoint* from) {
    for (size_t i = 0; i < kEach; ++i)
      ASSERT_EQ(from->Send("cache", {&pattern[i], size_of(i)}, Patiently()), ok);
  };
  const std::jthread first(pour, front.get());
  const std::jthread second(pour, other.get());
  const std::shared_ptr<char> memory = cache->Allocate(kBytes).value();
  std::map<std::string, size_t> counts;
  const Deadline end = Patiently();
  const std::jthread interrupter([&](const std::stop_token& stop) {
    for (std::minstd_rand random(1); !stop.stop_requested(); cache->Interrupt())
      std::this_thread::sleep_for(random() % 5000 * 1us);
  });
  while (counts["front"] + counts["other"] < 2 * kEach) {
    const auto message = cache->ReceiveInto({memory.get(), kBytes}, end);
    if (message.status().code() == absl::StatusCode::kCancelled && Deadline::clock::now() < end)
      continue;
    const size_t i = counts[message.value().peer.name]++;
    ASSERT_TRUE(std::string_view(memory.get(), message->size) == pattern.substr(i, size_of(i)));
  }
}

// The end of the payload cannot be read until its start has been received.
TEST_F(Allocate, OtherMemoryLeavesWhileItIsStillBeingCopied) {
  static std::atomic<bool> may_go_on;
  static char* last_page;
  const size_t page = getpagesize();
  auto* const source = static_cast<char*>(
      mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::fill_n(source, kBytes, 's');
  ASSERT_EQ(front->Send("cache", {source, kBytes}, Patiently()), ok);
  Take(*cache);

  may_go_on = false;
  last_page = source + kBytes - page;
  mprotect(last_page, page, PROT_NONE);
  const auto handler = std::signal(SIGSEGV, [](int) {
    while (!may_go_on) sched_yield();
    mprotect(last_page, 1, PROT_READ);
  });
  const auto bytes_received = [&] {
    const auto counters = beta.Status().counters();
    return counters.at("rc_bytes_received") + counters.at("bytes_copied");
  };
  const uint64_t before = bytes_received();
  auto sent = std::async(std::launch::async, [&] {
    return front->Send("cache", {source, kBytes});
  });
  EXPECT_TRUE(Eventually([&] { return bytes_received() >= before + kMebibyte; }));
  may_go_on = true;
  EXPECT_EQ(sent.get(), ok);
  EXPECT_TRUE(Take(*cache).data == std::string(kBytes, 's'));
  std::signal(SIGSEGV, handler);
  munmap(source, kBytes);
}

TEST_F(Allocate, ImpossibleSizesAreRefused) {
  EXPECT_EQ(front->Allocate(0).status().code(), absl::StatusCode::kInvalidArgument);
  EXPECT_FALSE(front->Allocate(SIZE_MAX).ok());
  EXPECT_EQ(front->Send("cache", "still works", Patiently()), ok);
  EXPECT_EQ(Take(*cache).data, "still works");
}

}  // namespace
}  // namespace rdmad
