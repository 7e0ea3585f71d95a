// rdmad/rdmad.h, where it differs from the C++ endpoint that is built on it.
#include <gmock/gmock.h>
#include <poll.h>

#include <map>

#include "rdmad/rdmad.h"
#include "tests/unit/sdk/test_daemon.h"

namespace rdmad {
namespace {

class CEndpoint : public testing::Test {
 protected:
  static constexpr int64_t kPatience = 30'000'000'000;

  ~CEndpoint() override {
    for (rdmad_endpoint* endpoint : opened_) rdmad_free(endpoint);
  }

  int TryOpen(const char* path, const rdmad_options* options = nullptr) {
    return rdmad_open(daemon.run_directory().c_str(), path, options, &opened_.emplace_back());
  }
  rdmad_endpoint* Open(const char* path) {
    EXPECT_EQ(TryOpen(path), RDMAD_OK) << rdmad_last_error();
    return opened_.back();
  }
  static bool Says(const char* words) { return std::strstr(rdmad_last_error(), words) != nullptr; }

  std::vector<rdmad_endpoint*> opened_;
  TestDaemon daemon{"alpha"};
  rdmad_endpoint* const front = Open("g/front");
  rdmad_endpoint* const cache = Open("g/cache");
  rdmad_message message{};
};

TEST_F(CEndpoint, NullPointersAreRefused) {
  rdmad_endpoint* none = nullptr;
  rdmad_options zeroed{};
  const rdmad_peer peer{"cache"};
  for (const int status : {rdmad_open(nullptr, "g/a", nullptr, nullptr),
                           rdmad_open(nullptr, nullptr, nullptr, &none),
                           TryOpen("g/a", &zeroed),
                           rdmad_send_to(nullptr, "cache", "x", 1, 0),
                           rdmad_send_to(front, nullptr, "x", 1, 0),
                           rdmad_send_to(front, "cache", nullptr, 1, 0),
                           rdmad_post_peer(front, nullptr, "x", 1, 0),
                           rdmad_post_in_place(front, &peer, 1, nullptr, nullptr, 0),
                           rdmad_abandon(front, nullptr, nullptr),
                           rdmad_resolve(front, "cache", nullptr, 0),
                           rdmad_recv(cache, nullptr, 0),
                           rdmad_recv_into(cache, nullptr, 1, &message, 0),
                           rdmad_recv_with(cache, nullptr, nullptr, 0),
                           rdmad_message_release(cache, nullptr),
                           rdmad_message_release(cache, &message),
                           rdmad_await(front, 0, 0),
                           rdmad_endpoint_info(front, nullptr),
                           rdmad_flush(nullptr, 0),
                           rdmad_descriptor(nullptr),
                           rdmad_close(nullptr)}) {
    EXPECT_EQ(status, RDMAD_INVALID_ARGUMENT);
  }
  EXPECT_EQ(rdmad_send_to(front, "cache", nullptr, 0, kPatience), RDMAD_OK);
}

TEST_F(CEndpoint, AClosedHandleNeverReachesTheEndpointThatTookItsPlace) {
  ASSERT_EQ(rdmad_close(front), RDMAD_OK);
  Open("g/front");
  for (const int status : {rdmad_send_to(front, "cache", "x", 1, 0), rdmad_recv(front, &message, 0),
                           rdmad_reopen(front, 0), rdmad_descriptor(front), rdmad_close(front)}) {
    EXPECT_EQ(status, RDMAD_CLOSED);
  }
  EXPECT_TRUE(Says("closed"));
}

TEST_F(CEndpoint, MessagesAreHeldTogetherAndOutlastClose) {
  const std::string large(100'000, 'x');
  for (const std::string& data : {std::string("one"), large, std::string("three")}) {
    ASSERT_EQ(rdmad_send_to(front, "cache", data.data(), data.size(), kPatience), RDMAD_OK);
  }
  std::array<rdmad_message, 3> held{};
  ASSERT_EQ(rdmad_recv(cache, held.data(), 0), RDMAD_OK);
  ASSERT_EQ(rdmad_close(cache), RDMAD_OK);
  for (const int i : {1, 2}) ASSERT_EQ(rdmad_recv(cache, &held[i], 0), RDMAD_OK);
  EXPECT_EQ(rdmad_recv(cache, &message, kPatience), RDMAD_CLOSED);
  EXPECT_EQ(std::string_view(static_cast<const char*>(held[1].data), held[1].size), large);
  EXPECT_STREQ(held[0].peer_name, "front");

  rdmad_message copy = held[1];
  EXPECT_EQ(rdmad_message_release(cache, &held[1]), RDMAD_OK);
  EXPECT_EQ(rdmad_message_release(cache, &copy), RDMAD_INVALID_ARGUMENT);
  for (const int i : {2, 0}) EXPECT_EQ(rdmad_message_release(cache, &held[i]), RDMAD_OK);
  EXPECT_EQ(rdmad_close(front), RDMAD_OK);
}

TEST_F(CEndpoint, AMessageThatIsPutBackAfterAShutdownCountsAsUnread) {
  ASSERT_EQ(rdmad_send_to(front, "cache", "x", 1, kPatience), RDMAD_OK);
  ASSERT_EQ(rdmad_shutdown(cache, kPatience), RDMAD_OK);
  ASSERT_EQ(rdmad_recv(cache, &message, 0), RDMAD_OK);
  ASSERT_EQ(rdmad_flush(front, 0), RDMAD_OK);
  daemon.Status();  // A close that the receive had asked for would be done by now.
  ASSERT_EQ(rdmad_message_put_back(cache, &message), RDMAD_OK);
  rdmad_free(cache);
  EXPECT_TRUE(Eventually([&] { return rdmad_flush(front, 0) != RDMAD_OK; }));
  EXPECT_EQ(rdmad_last_unread(), 1);
}

TEST_F(CEndpoint, SendsThatOutlastTheLingerEachNameTheirOwnPeer) {
  rdmad_options options;
  rdmad_options_init(&options, sizeof options);
  options.flags = RDMAD_CONFIRM_RECEIVES;
  std::map<std::string, uint64_t> tickets{{"x", 0}, {"y", 0}};
  for (auto& [name, ticket] : tickets) {
    ASSERT_EQ(TryOpen(("g/" + name).c_str(), &options), RDMAD_OK);
    const rdmad_peer peer{name.c_str()};
    ASSERT_EQ(rdmad_submit(front, &peer, "x", 1, &ticket, 0, kPatience), RDMAD_OK);
  }
  EXPECT_EQ(rdmad_shutdown(front, 0), RDMAD_OK);
  for (const auto& [name, ticket] : tickets) {
    EXPECT_EQ(rdmad_await(front, ticket, 0), RDMAD_CLOSED);
    EXPECT_TRUE(Says(('"' + name + '"').c_str())) << rdmad_last_error();
    EXPECT_EQ(rdmad_last_maybe_delivered(), 1);
  }
}

TEST_F(CEndpoint, AReceiverThatDiesWithUnreadMessagesIsReported) {
  if (!kChildrenCanOpen) GTEST_SKIP();
  ASSERT_TRUE(InChild([&] {
    rdmad_endpoint* child = Open("g/child");
    rdmad_endpoint* sender = Open("g");
    for (int i = 0; i < 3; ++i) rdmad_send_to(sender, "child", "x", 1, kPatience);
    return rdmad_recv(cache, &message, 0) == RDMAD_FORKED && rdmad_recv(child, &message, 0) == 0;
  }));
  EXPECT_TRUE(Eventually([&] { return daemon.Status().counters().at("messages_unread") == 2; }));
}

TEST_F(CEndpoint, AProcessOutOfDescriptorsGetsAnErrorAtEveryStepOfOpening) {
  if (!kChildrenCanOpen) GTEST_SKIP();
  EXPECT_TRUE(InChild([&] {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    int refusals = 0;
    for (limit.rlim_cur = 0; setrlimit(RLIMIT_NOFILE, &limit) == 0; ++limit.rlim_cur) {
      const int status = TryOpen("g");
      if (status == RDMAD_OK) break;
      if (status != RDMAD_NO_RESOURCES || !Says("ulimit")) {
        std::fprintf(stderr, "%s\n", rdmad_last_error());
        return false;
      }
      ++refusals;
    }
    return refusals > 4 && rdmad_send_to(opened_.back(), "cache", "x", 1, kPatience) == RDMAD_OK;
  }));
}

TEST_F(CEndpoint, AStoppedOrMissingDaemonIsNamed) {
  rdmad_options options;
  rdmad_options_init(&options, sizeof options);
  options.open_timeout_ns = 50'000'000;
  daemon.Suspend();
  EXPECT_EQ(TryOpen("g/late", &options), RDMAD_TIMED_OUT);
  EXPECT_TRUE(Says("suspended"));
  daemon.Continue();
  // The daemon opens the first after all, and the library closes it.
  EXPECT_TRUE(Eventually([&] { return TryOpen("g/late") == RDMAD_OK; }));

  pollfd readable{rdmad_descriptor(cache), POLLIN};
  daemon.Stop(SIGKILL);
  EXPECT_EQ(poll(&readable, 1, 30'000), 1);
  EXPECT_EQ(rdmad_recv(cache, &message, 0), RDMAD_DAEMON_GONE);
  EXPECT_EQ(TryOpen("g/other"), RDMAD_NOT_RUNNING);
}

}  // namespace
}  // namespace rdmad
