// Message endpoints against real daemons.
#include <future>

#include "rdmad/addresses.h"
#include "tests/unit/sdk/two_daemons.h"

namespace rdmad {
namespace {

using Messages = TwoDaemons;

std::string Await(std::promise<std::string>& promise) {
  std::future<std::string> text = promise.get_future();
  return text.wait_until(Patiently()) == std::future_status::ready ? text.get() : "nothing came";
}

TEST_F(Messages, OneThreadCanSendAnySizeAndThenReceiveIt) {
  const auto front = On(alpha, "g/front");
  for (const TestDaemon* daemon : {&alpha, &beta}) {
    const std::string name = daemon == &alpha ? "near" : "far";
    const auto cache = On(*daemon, "g/" + name);
    for (const size_t size : {0, 1, 4095, 4096, 4097, 100'000, 5'000'000}) {
      ASSERT_EQ(front->Send(name, Pattern(size), Patiently()), ok);
      const Message message = Take(*cache);
      EXPECT_TRUE(message.data == Pattern(size)) << size;
      EXPECT_EQ(message.peer.name, "front");
    }
  }
}

TEST_F(Messages, OrderHoldsThroughTheShallowestRings) {
  const auto front = On(alpha, "g/front", {.send_depth = 1});
  const auto cache = On(beta, "g/cache", {.receive_depth = 1});
  const auto size_of = [](size_t i) { return i % 5 == 0 ? 5000 + 997 * i : i; };
  const std::jthread sender([&] {
    for (size_t i = 0; i < 200; ++i) ASSERT_EQ(front->Post("cache", Pattern(size_of(i))), ok);
    EXPECT_EQ(front->Flush(Patiently()), ok);
  });
  for (size_t i = 0; i < 200; ++i) EXPECT_TRUE(Take(*cache).data == Pattern(size_of(i))) << i;
}

TEST_F(Messages, TwoEndpointsSendEachOtherLargeMessagesAtOnceAndFreeTheMemory) {
  const auto left = On(alpha, "g/left");
  const auto right = On(beta, "g/right");
  const uint64_t before = RegionBytes(alpha);
  const std::string data = Pattern(70 * kMebibyte);
  const auto exchange = [&](Endpoint& self, const char* other) {
    ASSERT_EQ(self.Send(other, data, Patiently()), ok);
    EXPECT_TRUE(Take(self).data == data);
  };
  std::jthread other([&] { exchange(*right, "left"); });
  exchange(*left, "right");
  other.join();
  EXPECT_TRUE(Eventually([&] { return RegionBytes(alpha) == before; }));
}

TEST_F(Messages, BuffersOfEverySizeAreUsedAgain) {
  const auto front = On(alpha, "g/front");
  const auto cache = On(alpha, "g/cache");
  const Client client = alpha.Connect();
  const auto newest_region = [&] {
    const auto page = client.Call(&v1::Resources::Stub::ListMemoryRegions, v1::ListRequest());
    uint64_t newest = 0;
    for (const auto& region : page->memory_regions()) newest = std::max(newest, region.handle());
    return newest;
  };
  for (const size_t size : {kMebibyte, 16 * kMebibyte, 16 * kMebibyte + 1, 70 * kMebibyte}) {
    const std::string data(size, 'x');
    const auto pass = [&] {
      EXPECT_EQ(front->Send("cache", data, Patiently()), ok);
      EXPECT_EQ(Take(*cache).data.size(), size);
      return newest_region();
    };
    // A pause of seconds would give the buffers back, but not before every pass.
    EXPECT_TRUE(Eventually([&] { return pass() == pass(); })) << size;
  }
}

TEST_F(Messages, ASenderThatHasOnlyJustJoinedIsNamed) {
  const auto cache = On(beta, "g/cache");
  for (int i = 0; i < 20; ++i) {
    const std::string name = "brief" + std::to_string(i);
    ASSERT_EQ(On(i % 2 == 0 ? alpha : beta, "g/" + name)->Send("cache", "x", Patiently()), ok);
  }
  for (int i = 0; i < 20; ++i) EXPECT_EQ(Take(*cache).peer.name, "brief" + std::to_string(i));
}

TEST_F(Messages, ADatagramOfTheSameDaemonIsNamedWhileTheDirectoryLags) {
  const EndpointOptions datagrams{.service = v1::SERVICE_DATAGRAMS};
  const auto cache = On(beta, "g/cache", datagrams);
  for (int i = 0; i < 50; ++i) {
    const std::string name = "brief" + std::to_string(i);
    ASSERT_EQ(On(beta, "g/" + name, datagrams)->Send("cache", "x"), ok);
    EXPECT_EQ(Take(*cache).peer.name, name);
  }
}

TEST_F(Messages, ANameFromAnotherGroupIsNotPassedOffAsAMember) {
  const auto cache = On(beta, "g/cache");
  const Peer to{.address = FromMessage(cache->description().queue_pair().address())};
  ASSERT_EQ(On(alpha, "h/front")->Send(to, "x", Patiently()), ok);
  EXPECT_EQ(Take(*cache).peer.name, "");
}

TEST_F(Messages, MemoryIsBoundedWhileTheCallerDoesNotReceive) {
  const auto front = On(alpha, "g/front");
  const auto cache = On(beta, "g/cache");
  const uint64_t before = RegionBytes(beta);
  const std::string data = Pattern(32 * kMebibyte);
  for (int i = 0; i < 3; ++i) ASSERT_EQ(front->Send("cache", data, Patiently()), ok);
  EXPECT_THAT(front->Send("cache", data, Briefly()).ToString(),
              AllOf(HasSubstr("DEADLINE"), HasSubstr("unknown whether it was delivered")));
  EXPECT_EQ(RegionBytes(beta) - before, 3 * data.size());
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(Take(*cache).data == data);
  EXPECT_EQ(front->Flush(Patiently()), ok);
}

TEST_F(Messages, AStalledPeerHoldsUpNoOther) {
  const auto front = On(alpha, "g/front", {.send_depth = 16});
  const auto stalled = On(beta, "g/stalled", {.receive_depth = 2});
  const auto cache = On(beta, "g/cache");
  for (int i = 0; i < 15; ++i) ASSERT_EQ(front->Post("stalled", std::to_string(i)), ok);
  for (int i = 0; i < 100; ++i) {
    ASSERT_EQ(front->Send("cache", "x", Patiently()), ok);
    EXPECT_EQ(Take(*cache).data, "x");
  }
  EXPECT_TRUE(absl::IsDeadlineExceeded(front->Flush(Deadline())));
  for (int i = 0; i < 15; ++i) EXPECT_EQ(Take(*stalled).data, std::to_string(i));
  EXPECT_EQ(front->Flush(Patiently()), ok);
}

TEST_F(Messages, TooLargeAMessageFailsWithBothSizesAndTheNextArrives) {
  std::promise<std::string> refusal;
  const auto front = On(alpha, "g/front");
  const auto cache =
      On(beta, "g/cache", {.max_message_size = 50'000, .on_refusal = [&](const absl::Status& why) {
                             refusal.set_value(why.ToString());
                           }});
  EXPECT_THAT(
      front->PostInPlace({.name = "cache"}, 5'000'000'000, [](std::span<char>) {}).ToString(),
      AllOf(HasSubstr("5000000000"), HasSubstr("1073741824"), HasSubstr("not delivered")));
  EXPECT_THAT(front->Send("cache", Pattern(50'001), Patiently()).ToString(),
              AllOf(HasSubstr("50001"), HasSubstr("50000"), HasSubstr("not delivered")));
  EXPECT_THAT(Await(refusal), AllOf(HasSubstr("50001"), HasSubstr("50000")));
  ASSERT_EQ(front->Send("cache", Pattern(50'000), Patiently()), ok);
  EXPECT_TRUE(Take(*cache).data == Pattern(50'000));
}

TEST_F(Messages, TheSenderIsToldIfTheReceiverCannotGetMemory) {
  std::promise<std::string> refusal;
  const auto front = On(alpha, "g/front");
  const auto cache =
      On(beta, "g/cache",
         {.on_refusal = [&](const absl::Status& why) { refusal.set_value(why.ToString()); }});
  beta.LimitFileSize(4 * kMebibyte);  // A region is a file.
  EXPECT_THAT(front->Send("cache", Pattern(5'000'000), Patiently()).ToString(),
              AllOf(HasSubstr("5000000"), HasSubstr("room for 0"), HasSubstr("not delivered")));
  EXPECT_THAT(Await(refusal), HasSubstr("shared memory"));
  ASSERT_EQ(front->Send("cache", Pattern(100'000), Patiently()), ok);
  EXPECT_TRUE(Take(*cache).data == Pattern(100'000));
}

TEST_F(Messages, UnknownClosedAndRestartedPeersHaveTheirOwnErrors) {
  const auto front = On(alpha, "g/front");
  const auto outcome = [&] { return front->Send("cache", "x", Patiently()).ToString(); };
  EXPECT_THAT(outcome(), AllOf(HasSubstr("NOT_FOUND"), HasSubstr("not delivered")));

  auto cache = On(beta, "g/cache");
  ASSERT_EQ(outcome(), "OK");
  cache.reset();
  cache = On(beta, "g/cache");
  EXPECT_THAT(outcome(), AllOf(HasSubstr("has restarted"), HasSubstr("not delivered")));
  ASSERT_EQ(front->Send("cache", "again", Patiently()), ok);
  EXPECT_EQ(Take(*cache).data, "again");

  cache.reset();
  EXPECT_THAT(outcome(), AllOf(HasSubstr("has closed"), HasSubstr("not delivered")));
  EXPECT_EQ(front->Flush(), ok);
}

TEST_F(Messages, NothingReachesASuccessorBeforeTheCallerKnowsOfTheRestart) {
  const auto front = On(alpha, "g/front");
  auto cache = On(beta, "g/cache");
  ASSERT_EQ(front->Send("cache", "first", Patiently()), ok);
  Take(*cache);
  cache.reset();
  cache = On(beta, "g/cache");

  absl::Status posted;
  uint64_t lost = 0;
  while (lost < 1000 && (posted = front->Post("cache", "lost")).ok()) ++lost;
  EXPECT_THAT(posted.ToString(), HasSubstr("has restarted"));
  ASSERT_EQ(front->Post("cache", "retried"), ok);
  EXPECT_EQ(Take(*cache).data, "retried");
  EXPECT_EQ(front->Flush(Patiently()), ok);  // The post has reported them.
  EXPECT_EQ(front->totals().failed, lost);
  EXPECT_EQ(front->totals().first_failed, 2);
}

TEST_F(Messages, AnAnswerGoesToTheIncarnationThatAsked) {
  const auto server = On(alpha, "g/server");
  for (const char* path : {"g", "g", "g/front", "g/front"}) {
    const auto client = On(beta, path);
    ASSERT_EQ(client->Send("server", "ask", Patiently()), ok);
    ASSERT_EQ(server->Send(Take(*server).peer, Pattern(9000), Patiently()), ok) << path;
    EXPECT_TRUE(Take(*client).data == Pattern(9000));
  }
}

TEST_F(Messages, SuccessWaitsForConfirm) {
  const auto front = On(alpha, "g/front");
  EXPECT_THAT(front->Confirm().ToString(), HasSubstr("confirm_receives"));
  auto cache = On(beta, "g/cache", {.confirm_receives = true});
  ASSERT_EQ(front->Post("cache", "kept"), ok);
  ASSERT_EQ(front->Post("cache", "dropped"), ok);
  EXPECT_EQ(Take(*cache).data, "kept");
  EXPECT_TRUE(absl::IsDeadlineExceeded(front->Flush(Briefly())));
  EXPECT_EQ(front->totals().succeeded, 0);

  ASSERT_EQ(cache->Confirm(), ok);
  EXPECT_EQ(Take(*cache).data, "dropped");
  cache.reset();
  EXPECT_THAT(front->Flush(Patiently()).ToString(),
              AllOf(HasSubstr("has closed"), HasSubstr("unknown whether it was delivered")));
  EXPECT_EQ(front->totals().succeeded, 1);
}

TEST_F(Messages, ClosingDrainsWhatWasPostedButNotForEver) {
  const auto cache = On(beta, "g/cache", {.receive_depth = 2});
  ASSERT_EQ(On(alpha, "g")->Post("cache", Pattern(3 * kMebibyte)), ok);
  EXPECT_TRUE(Take(*cache).data == Pattern(3 * kMebibyte));

  auto front = On(alpha, "g", {.linger = std::chrono::milliseconds(50)});
  for (int i = 0; i < 5; ++i) ASSERT_EQ(front->Post("cache", "x"), ok);
  testing::internal::CaptureStderr();
  front.reset();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("closed with failed sends"));
}

TEST_F(Messages, TheDaemonsDeathFailsWhatIsOutstanding) {
  const auto front = On(beta, "g/front");
  const auto cache = On(alpha, "g/cache", {.confirm_receives = true});
  ASSERT_EQ(front->Post("cache", "x"), ok);
  beta.Stop(SIGKILL);
  EXPECT_THAT(front->Flush().ToString(),
              AllOf(HasSubstr("has stopped"), HasSubstr("unknown whether it was delivered")));
  EXPECT_THAT(front->Send("cache", "x").ToString(),
              AllOf(HasSubstr("has stopped"), HasSubstr("not delivered")));
}

}  // namespace
}  // namespace rdmad
