// An Endpoint across Close, fork() and the death of its daemon.
#include <gmock/gmock.h>
#include <poll.h>

#include <future>

#include "rdmad/endpoint.h"
#include "tests/unit/sdk/test_daemon.h"

namespace rdmad {
namespace {

class Lifetime : public testing::Test {
 protected:
  std::unique_ptr<Endpoint> Open(const std::string& name, const EndpointOptions& options = {}) {
    return *Endpoint::Open(client_, "g/" + name, options);
  }

  static bool Says(const absl::Status& status, absl::StatusCode code, const char* words) {
    return status.code() == code && status.message().find(words) != absl::string_view::npos;
  }

  TestDaemon daemon_{"alpha"};
  const Client client_ = daemon_.Connect();
  std::unique_ptr<Endpoint> ann_ = Open("ann");
  std::unique_ptr<Endpoint> bob_ = Open("bob");
};

TEST_F(Lifetime, CloseDeliversWhatWasPostedAndThenRefusesCalls) {
  ASSERT_TRUE(ann_->Post("bob", "last").ok());
  EXPECT_EQ(ann_->Close(), absl::OkStatus());
  ASSERT_TRUE(Eventually([&] { return absl::IsNotFound(bob_->Send("ann", "")); }));
  const Message last = *bob_->Receive(Patiently());
  EXPECT_EQ(last.data, "last");
  EXPECT_EQ(last.peer.name, "ann");
  EXPECT_EQ(ann_->totals().succeeded, 1);
  for (const absl::Status& status :
       {ann_->Send("bob", "x"), ann_->Receive().status(), ann_->Flush(), ann_->Confirm()}) {
    EXPECT_TRUE(Says(status, absl::StatusCode::kFailedPrecondition, "is closed")) << status;
  }
  EXPECT_EQ(ann_->descriptor(), -1);
  EXPECT_EQ(ann_->Close(), absl::OkStatus());
  EXPECT_EQ(ann_->Reopen(), absl::OkStatus());
  EXPECT_EQ(ann_->Send("bob", "again"), absl::OkStatus());
}

TEST_F(Lifetime, PendingCallsFailWithTheDaemonAndReopenLosesNothing) {
  const auto slow = Open("slow", {.confirm_receives = true});
  const auto idle = Open("idle");
  const auto poster = Open("poster");
  ASSERT_EQ(ann_->Send("bob", "small"), absl::OkStatus());
  ASSERT_EQ(ann_->Send("bob", std::string(100'000, 'l')), absl::OkStatus());
  ASSERT_EQ(poster->Post("slow", "posted"), absl::OkStatus());
  auto receiving = std::async([&] { return idle->Receive().status(); });
  auto sending = std::async([&] { return ann_->Send("slow", "never confirmed"); });
  ASSERT_TRUE(slow->Receive(Patiently()).ok() && slow->Receive(Patiently()).ok());

  daemon_.Stop(SIGKILL);
  EXPECT_TRUE(Says(receiving.get(), absl::StatusCode::kUnavailable, "has stopped"));
  EXPECT_TRUE(Says(sending.get(), absl::StatusCode::kUnavailable, "unknown whether"));
  EXPECT_TRUE(Says(bob_->Reopen(kNoWait), absl::StatusCode::kUnavailable, "not running"));
  auto reopening = std::async([&] { return bob_->Reopen(Patiently()); });
  daemon_.Start();
  ASSERT_EQ(reopening.get(), absl::OkStatus());
  ASSERT_EQ(poster->Reopen(), absl::OkStatus());
  EXPECT_TRUE(Says(poster->Flush(), absl::StatusCode::kUnavailable, "unknown whether"));

  ASSERT_EQ(poster->Send("bob", "new"), absl::OkStatus());
  EXPECT_EQ(bob_->Receive(Patiently())->data, "small");
  EXPECT_EQ(bob_->Receive(Patiently())->data.size(), 100'000);
  EXPECT_EQ(bob_->Receive(Patiently())->data, "new");
}

TEST_F(Lifetime, AnInterruptEndsAReopen) {
  daemon_.Stop(SIGKILL);
  ASSERT_EQ(ann_->Close(), absl::OkStatus());
  auto reopening = std::async([&] { return ann_->Reopen(kNoDeadline); });
  ann_->Interrupt();
  EXPECT_TRUE(absl::IsCancelled(reopening.get()));
}

TEST_F(Lifetime, AChildGetsErrorsAndLeavesItsParentAlone) {
  ASSERT_EQ(ann_->Send("bob", "the parent's"), absl::OkStatus());
  EXPECT_TRUE(InChild([&] {
    bool refused = true;
    for (const absl::Status& status :
         {ann_->Send("bob", "x"), bob_->Receive().status(), bob_->Close(), bob_->Reopen(),
          Endpoint::Open(client_, "g/c").status(),
          client_.Call(&v1::Admin::Stub::GetStatus, v1::GetStatusRequest()).status()}) {
      refused &= Says(status, absl::StatusCode::kFailedPrecondition, "forked");
    }
    ann_.reset();
    bob_.reset();
    return refused;
  }));
  EXPECT_EQ(bob_->Receive(Patiently())->data, "the parent's");
  EXPECT_EQ(bob_->Send("ann", "still here"), absl::OkStatus());
}

TEST_F(Lifetime, AChildOpensEndpointsOfItsOwn) {
  if (!kChildrenCanOpen) GTEST_SKIP();
  EXPECT_TRUE(InChild([&] {
    const auto own = Endpoint::Open(daemon_.Connect(), "g/child");
    return own.ok() && (*own)->Send("bob", std::string(100'000, 'x'), Patiently()).ok();
  }));
  EXPECT_EQ(bob_->Receive(Patiently())->peer.name, "child");
}

TEST_F(Lifetime, TheDescriptorOutlastsAReopen) {
  pollfd readable{bob_->descriptor(), POLLIN};
  daemon_.Stop(SIGKILL);
  daemon_.Start();
  ASSERT_EQ(ann_->Reopen(), absl::OkStatus());
  ASSERT_EQ(bob_->Reopen(), absl::OkStatus());
  EXPECT_EQ(bob_->descriptor(), readable.fd);
  ASSERT_TRUE(absl::IsDeadlineExceeded(bob_->Receive(kNoWait).status()));
  ASSERT_EQ(ann_->Send("bob", "x"), absl::OkStatus());
  EXPECT_EQ(poll(&readable, 1, 30'000), 1);
}

TEST_F(Lifetime, TheDescriptorIsReadableOnlyWhenThereIsWork) {
  pollfd readable{bob_->descriptor(), POLLIN};
  for (const size_t size : {1, 100'000}) {
    ASSERT_TRUE(absl::IsDeadlineExceeded(bob_->Receive(kNoWait).status()));
    EXPECT_EQ(poll(&readable, 1, 0), 0);
    ASSERT_EQ(ann_->Post("bob", std::string(size, 'x')), absl::OkStatus());
    absl::StatusOr<Message> message;
    do {
      ASSERT_EQ(poll(&readable, 1, 30'000), 1);
      message = bob_->Receive(kNoWait);
    } while (absl::IsDeadlineExceeded(message.status()));
    EXPECT_EQ(message->data.size(), size);
  }
}

}  // namespace
}  // namespace rdmad
