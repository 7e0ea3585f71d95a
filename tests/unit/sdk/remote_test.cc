// Endpoints of a client that reaches its daemon over TCP.
#include <gmock/gmock.h>

#include <optional>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/tls/authority.h"
#include "rdmad/endpoint.h"
#include "tests/unit/sdk/test_daemon.h"

namespace rdmad {
namespace {

class Remote : public testing::Test {
 protected:
  Remote() {
    EXPECT_NE(mkdtemp(folder_.data()), nullptr);
    std::random_device random;
    const std::string host =
        absl::StrCat("127.", 2 + random() % 250, ".", 2 + random() % 250, ".", 2 + random() % 250);
    const std::string server = absl::StrCat(host, ":", 10000 + random() % 20000);
    const std::string tls = folder_ + "/tls";
    EXPECT_TRUE(tls::InitAuthority(folder_, absl::Hours(2)).ok());
    EXPECT_TRUE(tls::Issue(folder_, {"far", tls::Role::kAdmin, {host}, absl::Hours(1)}, tls).ok());
    daemon.emplace("far", nullptr, std::vector<std::string>{"--listen", server, "--tls-dir", tls});
    client = Client::Connect({.server = server, .tls_directory = tls}).value();
  }
  ~Remote() override { std::filesystem::remove_all(folder_); }

  std::optional<TestDaemon> daemon;
  std::optional<Client> client;

 private:
  std::string folder_ = testing::TempDir() + "rdmad-remote-XXXXXX";
};

TEST_F(Remote, TalksWithALocalEndpoint) {
  EXPECT_TRUE(client->remote());
  const auto far = Endpoint::Open(*client, "shop/far").value();
  const auto near = Endpoint::Open(daemon->Connect(), "shop").value();
  ASSERT_TRUE(near->Send("far", "ask", Patiently()).ok());
  const Message request = far->Receive(Patiently()).value();
  EXPECT_EQ(request.data, "ask");
  ASSERT_TRUE(far->Send(request.peer, "answer", Patiently()).ok());
  EXPECT_EQ(near->Receive(Patiently()).value().data, "answer");
  EXPECT_TRUE(absl::IsFailedPrecondition(RawEndpoint::Open(*client, {}).status()));
}

TEST_F(Remote, TagsAndCallsCrossTheRelay) {
  const auto far = Endpoint::Open(*client, "shop/far").value();
  const auto near = Endpoint::Open(daemon->Connect(), "shop/near").value();
  const std::string large(3 << 20, 'x');  // Several pieces.
  for (const auto& [from, to, name] :
       {std::tuple(far.get(), near.get(), "near"), std::tuple(near.get(), far.get(), "far")}) {
    ASSERT_TRUE(from->SendTagged(name, 1, "first", Patiently()).ok());
    ASSERT_TRUE(from->SendTagged(name, UINT64_MAX, large, Patiently()).ok());
    EXPECT_TRUE(to->ReceiveMatching({.tag = UINT64_MAX}, Patiently()).value().data == large);
    EXPECT_EQ(to->Receive(Patiently()).value().tag, 1);

    PendingCall call = from->StartCall(name, "ask", Patiently()).value();
    const Message request = to->Receive(Patiently()).value();
    EXPECT_EQ(request.data, "ask");
    ASSERT_TRUE(to->Reply(request, large, Patiently()).ok());
    EXPECT_TRUE(call.Wait(Patiently()).value() == large);
  }
  const std::shared_ptr<char> buffer = far->Allocate(64).value();
  EXPECT_TRUE(absl::IsFailedPrecondition(far->Share({buffer.get(), 64}, {.read = true}).status()));
}

TEST_F(Remote, OutcomesGetPastAFullInbox) {
  const auto self = Endpoint::Open(*client, "shop/self").value();
  const std::string large(33 << 20, 'x');
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(self->Send("self", large, Patiently()).ok());
  ASSERT_TRUE(self->Send("self", "last", Patiently()).ok());
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(self->Receive(Patiently()).value().data == large);
  EXPECT_EQ(self->Receive(Patiently()).value().data, "last");
}

TEST_F(Remote, SuccessWaitsForTheConfirm) {
  const auto receiver = Endpoint::Open(*client, "shop/r", {.confirm_receives = true}).value();
  const auto sender = Endpoint::Open(*client, "shop").value();
  ASSERT_TRUE(sender->Post("r", "one").ok());
  ASSERT_TRUE(receiver->Receive(Patiently()).ok());
  EXPECT_TRUE(absl::IsDeadlineExceeded(sender->Flush(After(std::chrono::milliseconds(50)))));
  sender->Interrupt();
  EXPECT_TRUE(absl::IsCancelled(sender->Flush()));
  ASSERT_TRUE(receiver->Confirm().ok());
  EXPECT_TRUE(sender->Flush(Patiently()).ok());

  ASSERT_TRUE(sender->Post("r", "two").ok());
  daemon->Stop(SIGKILL);
  EXPECT_THAT(sender->Flush(Patiently()).ToString(),
              testing::AllOf(testing::HasSubstr("has stopped"), testing::HasSubstr("unknown")));
  EXPECT_EQ(sender->totals().first_failed, 2);
}

TEST_F(Remote, AFailureStopsTheNextMessageToThatPeer) {
  const auto sender = Endpoint::Open(*client, "shop").value();
  ASSERT_TRUE(sender->Post("late", "one", kNoWait).ok());
  ASSERT_TRUE(Eventually([&] { return sender->totals().failed == 1; }));
  const auto receiver = Endpoint::Open(*client, "shop/late").value();
  EXPECT_TRUE(absl::IsNotFound(sender->Post("late", "two")));
  EXPECT_TRUE(sender->Flush().ok());
  EXPECT_TRUE(sender->Send("late", "again", Patiently()).ok());
  EXPECT_EQ(receiver->Receive(Patiently()).value().data, "again");
}

}  // namespace
}  // namespace rdmad
