#include "rdmad/groups.h"
#include "tests/unit/sdk/two_daemons.h"

namespace rdmad {
namespace {

using Upgrade = TwoDaemons;

TEST_F(Upgrade, AWatchSeesNoOutageAndNobodyLeave) {
  const auto first = On(alpha, "g/first");
  const auto watch = GroupWatch::Open(alpha.Connect(), "g").value();
  ASSERT_EQ(watch->Next(Patiently())->member.name(), "first");
  ASSERT_EQ(watch->Next(Patiently())->kind, GroupEvent::Kind::kSynced);
  alpha.HandOver();
  beta.HandOver();
  const auto second = On(beta, "g/second");
  EXPECT_EQ(watch->Next(Patiently())->member.name(), "second");
  EXPECT_EQ(second->Send("first", "hello", Patiently()), ok);
}

TEST_F(Upgrade, WithReconnectAnEndpointOutlivesACrash) {
  const auto steady = On(alpha, "g/steady");
  const auto returning = On(beta, "g/returning", {.reconnect = true});
  ASSERT_EQ(steady->Send("returning", "kept", Patiently()), ok);
  beta.Stop(SIGKILL);
  EXPECT_EQ(Take(*returning).data, "kept");
  EXPECT_TRUE(absl::IsDeadlineExceeded(returning->Receive(Briefly()).status()));
  beta.Start();
  ASSERT_EQ(returning->Send("steady", "back", Patiently()), ok);
  EXPECT_EQ(Take(*steady).peer.name, "returning");
}

}  // namespace
}  // namespace rdmad
