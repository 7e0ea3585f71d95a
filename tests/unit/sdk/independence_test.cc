// No peer, thread or daemon holds up a call that does not need it.
#include <future>

#include "tests/unit/sdk/two_daemons.h"

namespace rdmad {
namespace {

using Independence = TwoDaemons;

// Posts until there is no room, and gives the error.
absl::Status Fill(Endpoint& endpoint, const std::string& name, const std::string& data) {
  absl::Status status = endpoint.Post(name, data, Patiently());
  while (status.ok()) status = endpoint.Post(name, data, kNoWait);
  return status;
}

TEST_F(Independence, NoNumberOfStuckPeersStopsAHealthyOne) {
  const auto front = On(alpha, "g/front");
  const auto healthy = On(beta, "g/healthy");
  std::vector<std::unique_ptr<Endpoint>> stuck;
  for (int i = 0; i < 40; ++i) {
    const std::string name = "stuck" + std::to_string(i);
    stuck.push_back(On(i % 2 == 0 ? alpha : beta, "g/" + name,
                       {.send_depth = 2, .receive_depth = 2, .confirm_receives = true}));
    EXPECT_THAT(Fill(*front, name, Pattern(i % 4 < 2 ? 64 : 20'000)).ToString(),
                AllOf(HasSubstr("DEADLINE"), HasSubstr('"' + name + '"')));
  }
  for (const size_t size : {size_t{0}, size_t{64}, size_t{20'000}, 3 * kMebibyte}) {
    ASSERT_EQ(front->Send("healthy", Pattern(size), Patiently()), ok);
    EXPECT_TRUE(Take(*healthy).data == Pattern(size));
  }
  for (int i = 0; i < 40; ++i) EXPECT_EQ(front->Abandon("stuck" + std::to_string(i)).value(), 256);
  EXPECT_EQ(front->Flush(Patiently()), ok);
}

TEST_F(Independence, AnAbandonedPeerCanBeSentToAfresh) {
  const auto front = On(alpha, "g/front", {.send_depth = 8});
  const auto cache = On(beta, "g/cache", {.receive_depth = 2});
  ASSERT_TRUE(absl::IsDeadlineExceeded(Fill(*front, "cache", "old")));
  auto waiting = std::async([&] { return front->Flush(Patiently()); });
  EXPECT_GT(front->Abandon("cache").value(), 0);
  EXPECT_EQ(waiting.get(), ok);

  ASSERT_EQ(front->Post("cache", "new", Patiently()), ok);
  for (std::string data; (data = Take(*cache).data) != "new";) EXPECT_EQ(data, "old");
  EXPECT_EQ(front->Flush(Patiently()), ok);
}

TEST_F(Independence, AbandoningEndsNoLaterMessage) {
  const auto front = On(alpha, "g/front", {.send_depth = 8});
  const auto cache = On(alpha, "g/cache");
  for (int round = 0; round < 2000; ++round) {
    for (int i = 0; i < 7; ++i) ASSERT_EQ(front->Post("cache", "old", Patiently()), ok);
    ASSERT_EQ(front->Abandon("cache").status(), ok);
    ASSERT_EQ(front->Send("cache", "new", Patiently()), ok);
    while (Take(*cache).data != "new") continue;
  }
}

// The engine ends an endpoint that leaves 65,536 announcements unanswered.
TEST_F(Independence, AbandonedMessagesDoNotPileUpAtASlowReceiver) {
  const auto front = On(alpha, "g/front");
  const auto cache = On(alpha, "g/cache");
  std::vector<std::unique_ptr<Endpoint>> senders(128);
  for (auto& sender : senders) sender = On(alpha, "g", {.send_depth = 2, .receive_depth = 2});
  const std::string large(70 * kMebibyte, 'x');
  ASSERT_EQ(front->Send("cache", large, Patiently()), ok);
  ASSERT_EQ(front->Post("cache", large, Patiently()), ok);
  const std::string data(5000, 'x');
  for (int round = 0; round < 600; ++round) {
    for (const auto& sender : senders) ASSERT_EQ(sender->Post("cache", data, Patiently()), ok);
    alpha.Status();  // Lets the receiver take the announcements.
    for (const auto& sender : senders) ASSERT_EQ(sender->Abandon("cache").status(), ok);
  }
  ASSERT_EQ(front->Post("cache", "last", Patiently()), ok);
  while (Take(*cache).data != "last") continue;
}

TEST_F(Independence, AStuckPeerLeavesMostOfASmallQuota) {
  const TestDaemon poor("poor", &alpha, {"--quota", "pinned_bytes=48MiB"});
  const auto front = On(poor, "g/front");
  const auto healthy = On(alpha, "g/healthy");
  const auto stuck = On(beta, "g/stuck", {.confirm_receives = true});
  const std::string data = Pattern(kMebibyte);
  for (int i = 0; i < 64; ++i) ASSERT_EQ(front->Post("stuck", data, Patiently()), ok);
  EXPECT_EQ(front->Send("healthy", data, Patiently()), ok);
  EXPECT_EQ(front->Abandon("stuck").value(), 64);

  ASSERT_EQ(front->Post("stuck", Pattern(30 * kMebibyte), Patiently()), ok);
  while (Take(*stuck).data.size() == kMebibyte) continue;
  EXPECT_THAT(front->Send("healthy", Pattern(30 * kMebibyte), Patiently()).ToString(),
              AllOf(HasSubstr("quota"), HasSubstr("\"stuck\" hold")));
  EXPECT_EQ(front->Abandon("stuck").value(), 1);
}

TEST_F(Independence, AReceiverThatWasShortOfMemoryTriesAgain) {
  const TestDaemon poor("poor", &alpha, {"--quota", "pinned_bytes=40MiB"});
  const auto front = On(alpha, "g/front");
  const auto cache = On(poor, "g/cache");
  auto hoarder = On(poor, "g/hoarder");
  ASSERT_EQ(front->Send("hoarder", Pattern(16 * kMebibyte), Patiently()), ok);
  ASSERT_EQ(front->Send("cache", Pattern(100'000), Patiently()), ok);
  ASSERT_EQ(front->Post("cache", Pattern(16 * kMebibyte), Patiently()), ok);
  EXPECT_TRUE(absl::IsDeadlineExceeded(front->Flush(Briefly())));
  Take(*hoarder);
  hoarder.reset();
  EXPECT_EQ(front->Flush(Patiently()), ok);
}

TEST_F(Independence, LookupsThatWaitForTheDirectoryHoldUpNoOther) {
  const auto seeker = On(beta, "g/seeker", {.linger = {}});
  const auto front = Endpoint::Open(seeker->client(), "g/front").value();
  const auto cache = On(beta, "g/cache");
  ASSERT_EQ(cache->Send("front", "x", Patiently()), ok);
  ASSERT_EQ(On(beta, "g")->MtuTowards("cache", Patiently()).status(), ok);
  alpha.Suspend();
  for (int i = 0; i < 100; ++i) {
    ASSERT_EQ(seeker->Post("absent" + std::to_string(i), "x", kNoWait), ok);
  }
  EXPECT_EQ(front->Send("cache", Pattern(kMebibyte), Patiently()), ok);
  EXPECT_EQ(seeker->totals().failed, 0);
  alpha.Continue();
  EXPECT_TRUE(absl::IsNotFound(seeker->Flush(Patiently())));
}

// The daemon stays suspended, so a call that ignored its deadline would never return.
TEST_F(Independence, NoCallWaitsForASuspendedDaemon) {
  const auto front = On(alpha, "g/front");
  const auto cache = On(alpha, "g/cache", {.confirm_receives = true});
  const auto other = On(alpha, "g/other");
  ASSERT_EQ(other->Send("front", "waiting", Patiently()), ok);
  alpha.Suspend();
  EXPECT_EQ(front->Receive(kNoWait).value().peer.name, "other");
  EXPECT_TRUE(absl::IsDeadlineExceeded(front->Receive(kNoWait).status()));
  EXPECT_EQ(front->Post("cache", "first", kNoWait), ok);
  EXPECT_EQ(front->Post("cache", Pattern(kMebibyte), Briefly()), ok);
  EXPECT_THAT(front->Send("other", "x", Briefly()).ToString(),
              HasSubstr("daemon has not answered"));
  EXPECT_TRUE(absl::IsDeadlineExceeded(front->Flush(Briefly())));
  EXPECT_TRUE(absl::IsDeadlineExceeded(cache->MtuTowards("front", Briefly()).status()));

  alpha.Continue();
  EXPECT_EQ(Take(*cache).data, "first");
  EXPECT_TRUE(Take(*cache).data == Pattern(kMebibyte));
  EXPECT_EQ(Take(*other).data, "x");
  EXPECT_EQ(cache->Confirm(), ok);
  EXPECT_EQ(front->Flush(Patiently()), ok);
}

TEST_F(Independence, APeerThatIsBackAfterACrashIsReportedOnceAndThenReached) {
  const auto front = On(alpha, "g/front");
  const auto cache = On(beta, "g/cache");
  ASSERT_EQ(front->Send("cache", "before", Patiently()), ok);
  Take(*cache);
  beta.Suspend();
  ASSERT_EQ(front->Post("cache", "lost"), ok);
  beta.Stop(SIGKILL);
  // At another address, so that nothing answers for the old incarnation. Taking the node's name
  // ends the old lease long before a send would time out.
  const TestDaemon moved("beta", &alpha);
  absl::StatusOr<std::unique_ptr<Endpoint>> successor;
  ASSERT_TRUE(
      Eventually([&] { return (successor = Endpoint::Open(moved.Connect(), "g/cache")).ok(); }));

  EXPECT_THAT(front->Flush(Patiently()).ToString(), HasSubstr("has restarted"));
  EXPECT_EQ(alpha.Status().counters().at("peer_timeouts"), 0);
  ASSERT_EQ(front->Send("cache", "after", Patiently()), ok);
  EXPECT_EQ(Take(**successor).data, "after");
  EXPECT_EQ(front->Close(), ok);
}

TEST_F(Independence, AThreadThatKeepsItsViewHoldsUpNoOther) {
  const auto front = On(alpha, "g/front");
  const auto cache = On(alpha, "g/cache", {.receive_depth = 2});
  for (const size_t size : {70 * kMebibyte, size_t{10}}) {
    const std::string data = Pattern(size);
    for (int i = 0; i < 2; ++i) {
      ASSERT_EQ(front->Post("cache", data, Patiently()), ok);
      const std::string_view view = cache->ReceiveInPlace(Patiently()).value().data;
      ASSERT_EQ(front->Post("cache", std::string(size, 'x'), Patiently()), ok);
      EXPECT_EQ(std::async(std::launch::async, Take, std::ref(*cache)).get().data.size(), size);
      EXPECT_TRUE(view == data);
    }
  }
}

TEST_F(Independence, ThreadsShareAnEndpointInBothDirections) {
  constexpr int kThreads = 4;
  constexpr int kEach = 300;
  const auto front = On(alpha, "g/front", {.send_depth = 16});
  const auto echo = On(beta, "g/echo");
  const auto payload = [](int number) {
    return std::to_string(number) + std::string(number % 11 == 0 ? 30'000 : 1, ' ');
  };
  std::array<std::atomic<int>, size_t{kThreads} * kEach> answers{};
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        for (int i = thread * kEach; i < (thread + 1) * kEach; ++i) {
          ASSERT_EQ(i % 2 == 0 ? front->Send("echo", payload(i), Patiently())
                               : front->Post("echo", payload(i), Patiently()),
                    ok);
        }
      });
      threads.emplace_back([&] {
        for (int i = 0; i < kEach; ++i) {
          const MessageView view = echo->ReceiveInPlace(Patiently()).value();
          ASSERT_EQ(echo->Post(view.peer, view.data, Patiently()), ok);
        }
      });
      threads.emplace_back([&] {
        for (int i = 0; i < kEach; ++i) {
          const std::string data = Take(*front).data;
          ASSERT_TRUE(data == payload(std::stoi(data)));
          ++answers.at(std::stoi(data));
        }
      });
    }
  }
  EXPECT_TRUE(std::ranges::all_of(answers, [](int count) { return count == 1; }));
}

}  // namespace
}  // namespace rdmad
