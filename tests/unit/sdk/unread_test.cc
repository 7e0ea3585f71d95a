// Messages that were delivered to an endpoint which then closes.
#include "tests/unit/sdk/two_daemons.h"

namespace rdmad {
namespace {

class Unread : public TwoDaemons, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    for (const size_t size : {1, 100'000, 2, 3, 4}) {
      ASSERT_EQ(front->Send("cache", Pattern(size), Patiently()), ok);
    }
    Take(*cache);
  }

  const TestDaemon& home = GetParam() ? alpha : beta;
  const std::unique_ptr<Endpoint> front = On(alpha, "g/front");
  std::unique_ptr<Endpoint> cache = On(home, "g/cache");
};

INSTANTIATE_TEST_SUITE_P(, Unread, testing::Bool(),
                         [](const auto& each) { return each.param ? "OneDaemon" : "TwoDaemons"; });

TEST_P(Unread, CanBeReadAfterCloseAndThenNobodyIsTold) {
  ASSERT_EQ(cache->Close(), ok);
  EXPECT_THAT(front->Send("cache", "late", Patiently()).ToString(), HasSubstr("not delivered"));
  for (const size_t size : {100'000, 2, 3, 4}) EXPECT_TRUE(Take(*cache).data == Pattern(size));
  EXPECT_TRUE(absl::IsFailedPrecondition(cache->Receive().status()));
  cache.reset();
  EXPECT_EQ(home.Status().counters().at("messages_unread"), 0);
  EXPECT_EQ(front->Close(), ok);
}

TEST_P(Unread, AreCountedAndReportedOnce) {
  cache.reset();
  absl::Status flushed;
  ASSERT_TRUE(Eventually([&] { return !(flushed = front->Flush()).ok(); }));
  EXPECT_THAT(flushed.ToString(), AllOf(HasSubstr("\"cache\""), HasSubstr("4 of the delivered")));
  EXPECT_EQ(home.Status().counters().at("messages_unread"), 4);
  EXPECT_EQ(front->Close(), ok);
}

TEST_P(Unread, AreStillReportedAfterAnAbandon) {
  const auto other = On(home, "g/other");
  cache.reset();
  ASSERT_EQ(other->Send("front", "after the report", Patiently()), ok);
  Take(*front);
  EXPECT_EQ(front->Abandon("cache").value(), 0);
  absl::Status flushed;
  ASSERT_TRUE(Eventually([&] { return !(flushed = front->Flush()).ok(); }));
  EXPECT_THAT(flushed.ToString(), HasSubstr("4 of the delivered"));
}

TEST_P(Unread, FailTheNextSend) {
  cache.reset();
  EXPECT_THAT(front->Send("cache", "x", Patiently()).ToString(), HasSubstr("4 of the delivered"));
}

TEST_P(Unread, AreChargedToTheirOwnSenders) {
  const auto other = On(beta, "g/other");
  for (int i = 0; i < 2; ++i) ASSERT_EQ(other->Send("cache", "x", Patiently()), ok);
  for (int i = 0; i < 5; ++i) Take(*cache);
  cache.reset();
  EXPECT_THAT(other->Send("cache", "x", Patiently()).ToString(), HasSubstr("1 of the delivered"));
  EXPECT_EQ(front->Close(), ok);
}

}  // namespace
}  // namespace rdmad
