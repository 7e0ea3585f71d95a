// Daemons' directories as main puts them together, over real sockets.

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <optional>

#include "server/directory/embedded/store.h"
#include "server/directory/remote/remote_registry.h"
#include "server/rpc/directory_host.h"
#include "server/rpc/feed_call.h"
#include "server/rpc/registry_service.h"
#include "tests/unit/directory/helpers.h"
#include "tests/unit/directory/test_server.h"

namespace rdmad::directory {
namespace {

using rpc::DirectoryHost;
using testing::AllOf;
using testing::HasSubstr;

std::unique_ptr<DirectoryHost> NewHost(const std::string& where,
                                       std::chrono::milliseconds lease = kDefaultLeasePeriod) {
  return DirectoryHost::Create(where, "node", lease).value();
}

struct Daemon {
  explicit Daemon(const ScratchSocket& socket, const std::string& where = "")
      : host(NewHost(where)), server(socket, host->registry_service()) {}

  std::unique_ptr<DirectoryHost> host;
  TestServer server;
};

std::string Health(DirectoryHost& host) { return std::string(host.directory().health().message()); }

TEST(DirectoryHost, RefusesWhatItCannotUse) {
  for (const std::string& where :
       {std::string("localhost:7000"), std::string("http://localhost:2379"), std::string("unix:"),
        "unix:/" + std::string(200, 'x')}) {
    const auto host = DirectoryHost::Create(where, "node", kDefaultLeasePeriod);
    EXPECT_THAT(std::string(host.status().message()), HasSubstr("--directory")) << where;
  }
  EXPECT_FALSE(DirectoryHost::Create("", "bad name", kDefaultLeasePeriod).ok());
  EXPECT_FALSE(DirectoryHost::Create("", "node", std::chrono::milliseconds(1)).ok());
}

TEST(DirectoryHost, MayStartBeforeTheDirectory) {
  const ScratchSocket socket;
  const auto early = NewHost(socket.uri());
  EXPECT_THAT(Health(*early), AllOf(HasSubstr(socket.path()), HasSubstr("No such file"),
                                    HasSubstr("start the rdmad")));
  EXPECT_TRUE(absl::IsUnavailable(JoinOne(early->directory(), NewMember("a"))));
  EXPECT_TRUE(absl::IsUnavailable(early->directory().Resolve("g", "a").status()));
  Recorder recorder(early->directory());

  const Daemon holder(socket);
  EXPECT_EQ(recorder.Next(), "[]");
  EXPECT_TRUE(JoinOne(early->directory(), NewMember("a")).ok());
  EXPECT_EQ(recorder.Next(), "+a");
  EXPECT_EQ(Health(*early), "");
}

TEST(DirectoryHost, ADaemonThatDoesNotHoldItSaysWhereItIs) {
  const ScratchSocket first;
  const ScratchSocket second;
  const Daemon holder(first);
  const Daemon user(second, first.uri());
  EXPECT_THAT(Health(*NewHost(second.uri())),
              AllOf(HasSubstr("does not hold"), HasSubstr(first.path())));
}

TEST(DirectoryHost, ARestartLosesOnlyTheMembersThatDoNotReturn) {
  const ScratchSocket socket;
  std::optional<Daemon> holder(std::in_place, socket);
  const auto survivor = NewHost(socket.uri(), std::chrono::seconds(2));
  ASSERT_TRUE(JoinOne(holder->host->directory(), NewMember("dies")).ok());
  ASSERT_TRUE(JoinOne(survivor->directory(), NewMember("lives")).ok());
  Recorder recorder(survivor->directory());
  const std::shared_ptr<const Update> before = recorder.NextUpdate();
  ASSERT_EQ(Describe(before), "[dies lives]");

  holder.reset();
  ASSERT_TRUE(Eventually([&] { return !survivor->directory().health().ok(); }));
  EXPECT_EQ(Recorder(survivor->directory()).Next(), "[dies lives]");

  const TimePoint restarted = std::chrono::steady_clock::now();
  holder.emplace(socket);
  const std::shared_ptr<const Update> after = recorder.NextUpdate();
  ASSERT_EQ(Describe(after), "-dies");
  EXPECT_GE(std::chrono::steady_clock::now() - restarted, std::chrono::seconds(2));
  EXPECT_NE(after->cursor.epoch, before->cursor.epoch);
  EXPECT_TRUE(holder->host->directory().Resolve("g", "lives").ok());
}

TEST(DirectoryHost, StartsAndStopsThoughTheDirectoryNeverAnswers) {
  const ScratchSocket socket;
  sockaddr_un address{.sun_family = AF_UNIX};
  socket.path().copy(address.sun_path, sizeof address.sun_path - 1);
  const int listener = ::socket(AF_UNIX, SOCK_STREAM, 0);
  ASSERT_EQ(bind(listener, reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  ASSERT_EQ(listen(listener, 16), 0);
  {
    const auto host = NewHost(socket.uri());
    const Recorder recorder(host->directory());
    EXPECT_THAT(Health(*host), HasSubstr("no answer"));
  }
  close(listener);
}

TEST(RegistryFeed, RefusesAWatchTooManyAndGoesOn) {
  Store store;
  const auto service = rpc::NewRegistryService(store);
  const ScratchSocket socket;
  const TestServer server(socket, *service);
  const auto remote = rpc::NewRemoteRegistry(socket.path());
  const std::unique_ptr<Feed> feed = remote->OpenFeed();
  for (uint64_t watch = 0; watch < rpc::kMaxFeedWatches; ++watch) feed->Add(watch, "g");
  for (uint64_t watch = 0; watch < rpc::kMaxFeedWatches; ++watch) {
    ASSERT_TRUE(feed->Next().value().update->refusal.ok());
  }
  feed->Add(rpc::kMaxFeedWatches, "g");
  const Feed::Event refused = feed->Next().value();
  EXPECT_EQ(refused.watch, rpc::kMaxFeedWatches);
  EXPECT_TRUE(refused.update->snapshot);
  EXPECT_TRUE(absl::IsResourceExhausted(refused.update->refusal));

  feed->Remove(0);
  feed->Add(rpc::kMaxFeedWatches + 1, "g");
  EXPECT_TRUE(feed->Next().value().update->refusal.ok());
}

TEST(RegistryFeed, OneTooManyEndsAtOnceUntilAnotherHasGone) {
  Store store;
  const auto service = rpc::NewRegistryService(store, {}, /*max_feeds=*/1);
  const ScratchSocket socket;
  const TestServer server(socket, *service);
  const auto remote = rpc::NewRemoteRegistry(socket.path());
  const auto open = [&] {
    std::unique_ptr<Feed> feed = remote->OpenFeed();
    feed->Add(1, "g");
    return feed->Next().ok() ? std::move(feed) : nullptr;
  };
  std::unique_ptr<Feed> first = open();
  ASSERT_NE(first, nullptr);
  EXPECT_EQ(open(), nullptr);
  first.reset();
  EXPECT_TRUE(Eventually([&] { return open() != nullptr; }));
}

}  // namespace
}  // namespace rdmad::directory
