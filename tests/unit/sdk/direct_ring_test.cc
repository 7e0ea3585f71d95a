// Two endpoints of one user on one daemon, which talk with no engine between them.
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <future>

#include "tests/unit/sdk/two_daemons.h"

namespace rdmad {
namespace {

class DirectRing : public TwoDaemons {
 protected:
  uint64_t Counter(const std::string& name) const { return alpha.Status().counters().at(name); }

  // Until the engine has copied none of its messages.
  bool RepeatUntilDirect(const std::function<void()>& traffic) const {
    return Eventually([&] {
      const uint64_t before = Counter("bytes_copied");
      traffic();
      return Counter("bytes_copied") == before;
    });
  }

  bool Connect(Endpoint& from, Endpoint& to) const {
    return RepeatUntilDirect([&] {
      for (int i = 0; i < 20; ++i) {
        EXPECT_EQ(from.Send(to.description().name(), "warm", Patiently()), ok);
        Take(to);
      }
    });
  }

  // Sends to g/cache until its messages pass the engine by, and then does `last` and dies.
  bool SendFromChild(const std::function<void(Endpoint&)>& last) const {
    auto child = StartChild([&] {
      const auto own = On(alpha, "g");
      while (own->Receive(kNoWait).status().code() == absl::StatusCode::kDeadlineExceeded) {
        own->Send("cache", "warm", Patiently()).IgnoreError();
      }
      own->Send("cache", "ready", Patiently()).IgnoreError();
      Take(*own);
      last(*own);
      return false;
    });
    EXPECT_TRUE(RepeatUntilDirect([&] {
      for (int i = 0; i < 600; ++i) Take(*cache);
    }));
    const Peer peer = Take(*cache).peer;
    EXPECT_EQ(cache->Send(peer, "stop", Patiently()), ok);
    while (Take(*cache).data != "ready") continue;
    EXPECT_EQ(cache->Send(peer, "go on", Patiently()), ok);
    return child.get();
  }

  const std::unique_ptr<Endpoint> front = On(alpha, "g/front");
  std::unique_ptr<Endpoint> cache = On(alpha, "g/cache");
};

TEST_F(DirectRing, OrderNamesAndCountersHoldAcrossTheChange) {
  constexpr int kCount = 6000;
  const auto payload = [](int number) {
    constexpr std::array<size_t, 7> kSizes{0, 1, 63, 4096, 4097, 70'000, 3 * kMebibyte};
    return std::to_string(number) +
           std::string(number % 97 == 0 ? kSizes[number % 7] : number % 200, '.');
  };
  uint64_t bytes = 0;
  auto sending = std::async(std::launch::async, [&] {
    for (int i = 0; i < kCount; ++i) {
      bytes += payload(i).size();
      EXPECT_EQ(front->Post("cache", payload(i), Patiently()), ok);
    }
    return front->Flush(Patiently());
  });
  for (int i = 0; i < kCount; ++i) {
    const Message message = Take(*cache);
    ASSERT_TRUE(message.data == payload(i)) << i;
    ASSERT_EQ(message.peer.name, "front");
  }
  EXPECT_EQ(sending.get(), ok);
  for (const std::string way : {"sent", "received"}) {
    EXPECT_EQ(Counter("messages_" + way), kCount);
    EXPECT_EQ(Counter("bytes_" + way), bytes);
  }
  EXPECT_TRUE(Connect(*front, *cache));
}

TEST_F(DirectRing, AnAnswerGoesBackAndAnEmptyMessageArrives) {
  ASSERT_TRUE(Connect(*front, *cache));
  ASSERT_EQ(front->Send("cache", "", Patiently()), ok);
  const Message message = Take(*cache);
  EXPECT_EQ(message.data, "");
  ASSERT_EQ(cache->Send(message.peer, "answer", Patiently()), ok);
  EXPECT_EQ(Take(*front).data, "answer");
}

TEST_F(DirectRing, AReceiverThatDoesNotReadHoldsBackOnlyItsSender) {
  const auto healthy = On(alpha, "g/healthy");
  ASSERT_TRUE(Connect(*front, *cache) && Connect(*front, *healthy));
  for (const size_t size : {size_t{64}, 4 * kMebibyte}) {
    const std::string data = Pattern(size);
    uint64_t posted = 0;
    while (front->Post("cache", data, kNoWait).ok()) ++posted;
    EXPECT_LE(posted, size == 64 ? 2 * 256 : 2 * 17);
    EXPECT_EQ(front->Send("healthy", data, Patiently()), ok);
    Take(*healthy);
    // Nobody calls the sender meanwhile, so its library's thread must be woken for the rest.
    for (uint64_t i = 0; i < posted; ++i) ASSERT_TRUE(Take(*cache).data == data);
    EXPECT_EQ(front->Flush(Patiently()), ok);
  }
}

TEST_F(DirectRing, AbandoningDropsWhatWaitsAndKeepsTheRest) {
  ASSERT_TRUE(Connect(*front, *cache));
  uint64_t posted = 0;
  while (front->Post("cache", "old", kNoWait).ok()) ++posted;
  const uint64_t abandoned = front->Abandon("cache").value();
  EXPECT_EQ(abandoned, 256);
  ASSERT_EQ(front->Post("cache", "new", Patiently()), ok);
  for (uint64_t i = abandoned; i < posted; ++i) ASSERT_EQ(Take(*cache).data, "old");
  EXPECT_EQ(Take(*cache).data, "new");
  EXPECT_EQ(front->Flush(Patiently()), ok);
}

TEST_F(DirectRing, AMessageWakesTheDescriptor) {
  ASSERT_TRUE(Connect(*front, *cache));
  pollfd readable{cache->descriptor(), POLLIN};
  for (int i = 0; i < 100; ++i) {
    ASSERT_TRUE(absl::IsDeadlineExceeded(cache->Receive(kNoWait).status()));
    ASSERT_EQ(front->Send("cache", "x", Patiently()), ok);
    ASSERT_EQ(poll(&readable, 1, 30'000), 1);
    ASSERT_EQ(cache->Receive(kNoWait).status(), ok);
  }
}

TEST_F(DirectRing, ACloseTellsTheSenderExactlyWhatArrived) {
  ASSERT_TRUE(Connect(*front, *cache));
  auto sending = std::async(std::launch::async, [&] {
    int delivered = 0;
    absl::Status status;
    while ((status = front->Send("cache", "x", Patiently())).ok()) ++delivered;
    EXPECT_THAT(status.ToString(), HasSubstr("not delivered"));
    return delivered;
  });
  int received = 0;
  for (; received < 1000; ++received) Take(*cache);
  ASSERT_EQ(cache->Close(), ok);
  while (cache->Receive(Patiently()).ok()) ++received;
  EXPECT_EQ(sending.get(), received);
  cache.reset();
  EXPECT_EQ(front->Close(), ok);
}

TEST_F(DirectRing, UnreadMessagesAreReportedAndCounted) {
  ASSERT_TRUE(Connect(*front, *cache));
  for (const size_t size : {1, 100'000, 2})
    ASSERT_EQ(front->Send("cache", Pattern(size), Patiently()), ok);
  Take(*cache);
  cache.reset();
  EXPECT_THAT(front->Send("cache", "x", Patiently()).ToString(), HasSubstr("2 of the delivered"));
  EXPECT_EQ(Counter("messages_unread"), 2);
  EXPECT_EQ(Counter("open_direct_rings"), 0);
}

TEST_F(DirectRing, ASenderThatDiesInMidMessageLeavesOnlyWholeOnes) {
  if (!kChildrenCanOpen) GTEST_SKIP();
  EXPECT_TRUE(SendFromChild([](Endpoint& own) {
    own.Send("cache", Pattern(kMebibyte), Patiently()).IgnoreError();
    own.PostInPlace({.name = "cache"}, kMebibyte, [](auto) { _exit(0); }).IgnoreError();
  }));
  EXPECT_TRUE(Take(*cache).data == Pattern(kMebibyte));
  EXPECT_TRUE(Eventually([&] { return Counter("open_direct_rings") == 0; }));
  EXPECT_TRUE(absl::IsDeadlineExceeded(cache->Receive(kNoWait).status()));
  EXPECT_EQ(Counter("messages_received"), Counter("messages_sent"));
}

TEST_F(DirectRing, AReceiverThatDiesFailsWhatWaitsAndReportsTheRest) {
  if (!kChildrenCanOpen) GTEST_SKIP();
  auto child = StartChild([&] {
    const auto own = On(alpha, "g/child");
    while (Take(*own).data != "stop") continue;
    _exit(0);
    return false;
  });
  ASSERT_TRUE(Eventually([&] { return front->Send("child", "warm", Patiently()).ok(); }));
  ASSERT_TRUE(RepeatUntilDirect([&] {
    for (int i = 0; i < 100; ++i) ASSERT_EQ(front->Send("child", "warm", Patiently()), ok);
  }));
  ASSERT_EQ(front->Send("child", "stop", Patiently()), ok);
  const uint64_t read = front->totals().succeeded;
  absl::Status status;
  while (status.ok()) status = front->Post("child", "late", Patiently());
  EXPECT_THAT(status.ToString(), HasSubstr("\"child\" has closed"));
  EXPECT_TRUE(child.get());
  front->Flush(Patiently()).IgnoreError();
  EXPECT_TRUE(
      Eventually([&] { return Counter("messages_unread") == front->totals().succeeded - read; }));
}

TEST_F(DirectRing, WhatWasDeliveredOutlivesTheDaemon) {
  ASSERT_TRUE(Connect(*front, *cache));
  auto waiting =
      std::async(std::launch::async, [&] { return front->Receive(Patiently()).status(); });
  ASSERT_EQ(front->Send("cache", "last", Patiently()), ok);
  alpha.Stop(SIGKILL);
  EXPECT_THAT(waiting.get().ToString(), HasSubstr("has stopped"));
  EXPECT_EQ(Take(*cache).data, "last");
  EXPECT_THAT(cache->Receive(Patiently()).status().ToString(), HasSubstr("has stopped"));
}

TEST_F(DirectRing, AnIdleOneEndsAndComesBack) {
  ASSERT_TRUE(Connect(*front, *cache));
  ASSERT_TRUE(Eventually([&] { return Counter("open_direct_rings") == 0; }));
  EXPECT_TRUE(Connect(*front, *cache));
  EXPECT_EQ(front->Close(), ok);
}

TEST_F(DirectRing, ThereIsNoneToAnEndpointThatConfirmsOrLimitsSizes) {
  const auto careful = On(alpha, "g/careful", {.confirm_receives = true});
  EndpointOptions limited;
  limited.max_message_size = 100;
  const auto small = On(alpha, "g/small", limited);
  for (int i = 0; i < 500; ++i) {
    ASSERT_EQ(front->Post("careful", "x"), ok);
    ASSERT_EQ(front->Post("small", "x"), ok);
    Take(*careful);
    Take(*small);
    ASSERT_EQ(careful->Confirm(), ok);
  }
  EXPECT_TRUE(absl::IsOutOfRange(front->Send("small", Pattern(101), Patiently())));
  EXPECT_TRUE(Eventually([&] { return Counter("open_direct_rings") == 0; }));
}

TEST_F(DirectRing, ThereIsNoneBetweenTwoUsers) {
  if (!kChildrenCanOpen) GTEST_SKIP();
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  const TestDaemon shared("shared", nullptr,
                          {"--config", RDMAD_TEST_DATA "/config/shared-groups.toml"});
  ASSERT_EQ(chmod(shared.run_directory().c_str(), 0755), 0);
  ASSERT_EQ(chmod((shared.run_directory() + "/attach.sock").c_str(), 0666), 0);
  const auto roots = On(shared, "g/cache");
  constexpr int kCount = 20'000;
  auto child = StartChild([&] {
    if (setuid(65534) != 0) return false;
    const auto own = On(shared, "g");
    for (int i = 0; i < kCount; ++i) own->Post("cache", "x", Patiently()).IgnoreError();
    return own->Flush(Patiently()).ok();
  });
  for (int i = 0; i < kCount; ++i) Take(*roots);
  EXPECT_TRUE(child.get());
  EXPECT_GE(shared.Status().counters().at("bytes_copied"), 2 * kCount);
}

// The library unmaps a ring as soon as its peer has found it broken.
std::vector<uint32_t*> MapDirectRingsAgain(size_t size) {
  std::vector<uint32_t*> rings;
  std::ifstream maps("/proc/self/maps");
  std::vector<std::string> lines;  // All are read first, since each new mapping adds one.
  for (std::string line; std::getline(maps, line);) lines.push_back(line);
  for (const std::string& line : lines) {
    if (line.find("rdmad-direct") == std::string::npos) continue;
    void* const start = reinterpret_cast<void*>(std::stoull(line, nullptr, 16));
    void* const again = mremap(start, 0, size, MREMAP_MAYMOVE);
    if (again != MAP_FAILED) rings.push_back(static_cast<uint32_t*>(again));
  }
  return rings;
}

TEST_F(DirectRing, ScribblingOnOneHarmsNoOtherStream) {
  if (!kChildrenCanOpen) GTEST_SKIP();
  const auto other = On(alpha, "g/other");
  for (uint32_t seed = 1; seed <= 8; ++seed) {
    SCOPED_TRACE(seed);
    EXPECT_TRUE(SendFromChild([&](Endpoint& own) {
      constexpr size_t kWords = 3000;
      const std::vector<uint32_t*> rings = MapDirectRingsAgain(kWords * sizeof(uint32_t));
      std::mt19937 random(seed);
      for (uint32_t* words : rings)
        std::generate_n(words, kWords,
                        [&] { return random() & (seed % 2 == 0 ? ~0U : 0x01ff00ff); });
      own.Send("cache", "after", Briefly()).IgnoreError();
      _exit(rings.empty() ? 1 : 0);
    }));
    ASSERT_EQ(other->Send("cache", "healthy", Patiently()), ok);
    while (cache->ReceiveInPlace(Patiently()).value().peer.name != "other") continue;
    ASSERT_TRUE(Eventually([&] {
      while (cache->ReceiveInPlace(kNoWait).ok()) continue;
      return Counter("open_direct_rings") == 0;
    }));
  }
}

}  // namespace
}  // namespace rdmad
