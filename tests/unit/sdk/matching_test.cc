// Tags, receiving by peer or tag, and calls.
#include <future>

#include "absl/strings/str_cat.h"
#include "tests/unit/sdk/two_daemons.h"

namespace rdmad {
namespace {

using namespace std::chrono_literals;

enum class Between { kOneDaemon, kTwoDaemons };

class Matching : public TwoDaemons, public testing::WithParamInterface<Between> {
 protected:
  const TestDaemon& far() const { return GetParam() == Between::kOneDaemon ? alpha : beta; }
  Message TakeMatching(const Match& match) const {
    return cache->ReceiveMatching(match, Patiently()).value();
  }

  std::unique_ptr<Endpoint> front = On(alpha, "g/front");
  std::unique_ptr<Endpoint> cache = On(far(), "g/cache");
};

INSTANTIATE_TEST_SUITE_P(, Matching, testing::Values(Between::kOneDaemon, Between::kTwoDaemons));

TEST_P(Matching, ATagArrivesWithAMessageOfAnySize) {
  for (int round = 0; round < 40; ++round) {  // Enough for a direct ring to open.
    for (const size_t size : {0, 1, 64, 1000, 4096, 4097, 70'000, 300'000}) {
      const uint64_t tag = round % 3 == 0 ? 0 : UINT64_MAX - size - round;
      ASSERT_EQ(front->PostTagged("cache", tag, Pattern(size), Patiently()), ok);
      const Message message = Take(*cache);
      ASSERT_EQ(message.data, Pattern(size));
      ASSERT_EQ(message.tag, tag);
      ASSERT_EQ(message.call, 0);
    }
  }
}

TEST_P(Matching, MessagesThatArePassedOverKeepTheirOrder) {
  constexpr int kCount = 5000;  // Far more than the receive ring holds.
  const std::jthread sender([&] {
    for (int i = 0; i < kCount; ++i)
      EXPECT_EQ(front->PostTagged("cache", i % 3, absl::StrCat(i), Patiently()), ok);
    EXPECT_EQ(front->SendTagged("cache", 9, "last", Patiently()), ok);
  });
  EXPECT_EQ(TakeMatching({.tag = 9}).data, "last");
  for (int i = 1; i < kCount; i += 3) ASSERT_EQ(TakeMatching({.tag = 1}).data, absl::StrCat(i));
  for (int i = 0; i < kCount; ++i) {
    if (i % 3 == 1) continue;
    ASSERT_EQ(Take(*cache).data, absl::StrCat(i));
  }
  EXPECT_EQ(cache->Receive(kNoWait).status().code(), absl::StatusCode::kDeadlineExceeded);
}

TEST_P(Matching, AReceiveChoosesItsSender) {
  const auto other = On(alpha, "g/other");
  for (int i = 0; i < 32; ++i) {
    ASSERT_EQ(front->Post("cache", Pattern(20'000 + i), Patiently()), ok);
    ASSERT_EQ(other->Post("cache", Pattern(30'000 + i), Patiently()), ok);
  }
  const std::shared_ptr<char> slot = cache->Allocate(kMebibyte).value();
  for (const auto& [name, size] : {std::pair("other", 30'000), std::pair("front", 20'000)}) {
    for (int i = 0; i < 32; ++i) {
      const auto received = cache->ReceiveMatchingInto({.peer = Peer{.name = name}},
                                                       {slot.get(), kMebibyte}, Patiently());
      ASSERT_EQ(received.status(), ok);
      ASSERT_EQ(std::string_view(slot.get(), received->size), Pattern(size + i));
    }
  }
}

TEST_P(Matching, ALargeMessageThatNobodyWantsBlocksNoneBehindIt) {
  const std::string large = Pattern(200 * kMebibyte);
  ASSERT_EQ(front->PostTagged("cache", 1, large, Patiently()), ok);
  auto small = std::async(std::launch::async,
                          [&] { return front->SendTagged("cache", 2, "small", Patiently()); });
  EXPECT_EQ(TakeMatching({.tag = 2}).data, "small");
  EXPECT_EQ(small.get(), ok);
  EXPECT_TRUE(Take(*cache).data == large);
}

TEST_P(Matching, AFloodThatIsPassedOverHoldsItsSenderBack) {
  constexpr int kCount = 600;
  const std::string block = Pattern(kMebibyte);
  const std::jthread sender([&] {
    for (int i = 0; i < kCount; ++i) EXPECT_EQ(front->PostTagged("cache", 1, block), ok);
    EXPECT_EQ(front->Flush(Patiently()), ok);
  });
  const auto pass_over = [&] {
    EXPECT_FALSE(cache->ReceiveMatching({.tag = 2}, Briefly()).ok());
    return front->totals().succeeded >= 64;
  };
  ASSERT_TRUE(Eventually(pass_over));
  for (int i = 0; i < 5; ++i) pass_over();
  EXPECT_LT(front->totals().succeeded, 200);
  for (int i = 0; i < kCount; ++i) ASSERT_TRUE(TakeMatching({.tag = 1}).data == block);
}

TEST_P(Matching, ManyThreadsEachGetTheirOwnAnswers) {
  constexpr int kThreads = 8;
  constexpr int kCalls = 300;
  std::vector<std::jthread> threads;
  for (int t = 0; t < kThreads; ++t) {
    threads.emplace_back([&] {
      for (int i = 0; i < kCalls; ++i) {
        const Message request = Take(*cache);
        ASSERT_EQ(cache->Reply(request, "re: " + request.data, Patiently()), ok);
      }
    });
    threads.emplace_back([&, t] {
      for (int i = 0; i < kCalls; ++i) {
        const std::string request = absl::StrCat(t, "/", i, Pattern(i % 50 == 0 ? 100'000 : 0));
        ASSERT_EQ(front->Call("cache", request, Patiently()).value(), "re: " + request);
      }
    });
  }
}

TEST_P(Matching, AnswersMayComeInAnyOrder) {
  std::vector<PendingCall> calls;
  std::vector<Message> requests;
  for (int i = 0; i < 1000; ++i) {
    calls.push_back(front->StartCall("cache", absl::StrCat(i), Patiently()).value());
    requests.push_back(Take(*cache));
  }
  const std::jthread answering([&] {
    for (auto request = requests.rbegin(); request != requests.rend(); ++request)
      EXPECT_EQ(cache->Reply(*request, request->data, Patiently()), ok);
  });
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(calls[i].Wait(Patiently()).value(), absl::StrCat(i));
}

TEST_P(Matching, ALateAnswerReachesNobody) {
  auto first = std::async(std::launch::async, [&] {
    PendingCall call = front->StartCall("cache", "one", Patiently()).value();
    return call.Wait(Briefly()).status();
  });
  const Message late = Take(*cache);
  EXPECT_EQ(first.get().code(), absl::StatusCode::kDeadlineExceeded);

  PendingCall second = front->StartCall("cache", "two", Patiently()).value();
  const Message request = Take(*cache);
  ASSERT_EQ(cache->Reply(late, "for one"), ok);
  ASSERT_EQ(cache->Reply(request, "for two"), ok);
  ASSERT_EQ(cache->Reply(request, "for two, again"), ok);
  ASSERT_EQ(cache->Post("front", "plain"), ok);
  EXPECT_EQ(second.Wait(Patiently()).value(), "for two");
  EXPECT_EQ(Take(*front).data, "plain");
}

TEST_P(Matching, OnlyTheCalleeCanAnswer) {
  const auto other = On(far(), "g/other");
  PendingCall call = front->StartCall("cache", "?", Patiently()).value();
  const Message request = Take(*cache);
  ASSERT_EQ(other->Reply(request, "forged"), ok);
  ASSERT_EQ(other->Post("front", "after it"), ok);
  EXPECT_EQ(Take(*front).data, "after it");
  ASSERT_EQ(cache->Reply(request, "true"), ok);
  EXPECT_EQ(call.Wait(Patiently()).value(), "true");
}

TEST_P(Matching, ACallFailsWhenItsCalleeEnds) {
  PendingCall call = front->StartCall("cache", "?", Patiently()).value();
  Take(*cache);
  cache.reset();
  const absl::Status status = call.Wait(Patiently()).status();
  EXPECT_NE(status.code(), absl::StatusCode::kDeadlineExceeded);
  EXPECT_THAT(std::string(status.message()), HasSubstr("cache"));
  EXPECT_EQ(front->Close(), ok);
}

TEST_P(Matching, AReplyToACallerThatHasGoneIsNoError) {
  const PendingCall call = front->StartCall("cache", "?", Patiently()).value();
  const Message request = Take(*cache);
  front.reset();
  EXPECT_EQ(cache->Reply(request, "!"), ok);
  EXPECT_EQ(cache->Flush(Patiently()), ok);
}

TEST_P(Matching, AReplyToAPlainMessageIsRefused) {
  ASSERT_EQ(front->Post("cache", "x"), ok);
  EXPECT_THAT(std::string(cache->Reply(Take(*cache), "y").message()), HasSubstr("no call"));
}

}  // namespace
}  // namespace rdmad
