// The client library against real daemons.
#include <gmock/gmock.h>
#include <poll.h>

#include <set>

#include "rdmad/addresses.h"
#include "rdmad/endpoint.h"
#include "rdmad/raw_endpoint.h"
#include "tests/unit/sdk/test_daemon.h"

namespace rdmad {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

const absl::Status kOk;

std::unique_ptr<Endpoint> Open(const TestDaemon& daemon, const std::string& path,
                               EndpointOptions options = {}) {
  options.service = v1::SERVICE_DATAGRAMS;
  return Endpoint::Open(daemon.Connect(), path, options).value();
}

std::unique_ptr<RawEndpoint> OpenRaw(const TestDaemon& daemon,
                                     os::Clock::duration spin = os::kDefaultSpin) {
  v1::OpenEndpointRequest request;
  request.set_group("g");
  request.set_name("raw");
  request.set_join_later(true);
  request.set_service(v1::SERVICE_DATAGRAMS);
  return RawEndpoint::Open(daemon.Connect(), request, spin).value();
}

Message Next(Endpoint& endpoint) { return endpoint.Receive(Patiently()).value(); }

Address AddressOf(const v1::Endpoint& endpoint) {
  return FromMessage(endpoint.queue_pair().address());
}

uint64_t VectorSize(const TestDaemon& daemon, const Endpoint& endpoint) {
  v1::ObjectRef vector;
  vector.set_handle(endpoint.description().address_vector().handle());
  return daemon.Connect().Call(&v1::Resources::Stub::GetAddressVector, vector).value().size();
}

class Sdk : public testing::Test {
 protected:
  TestDaemon alpha{"alpha"};
  TestDaemon beta{"beta", &alpha};
};

TEST(Client, AMissingDaemonGivesTheRemedy) {
  EXPECT_THAT(Client::Connect({.run_directory = "/no/such"}).status().ToString(),
              AllOf(HasSubstr("not running in \"/no/such\""), HasSubstr("start `rdmad`")));
}

TEST_F(Sdk, AnEndpointNeedsASession) {
  const Client client =
      Client::Connect({.run_directory = alpha.run_directory(), .session = false}).value();
  EXPECT_THAT(Endpoint::Open(client, "g/a", {.service = v1::SERVICE_DATAGRAMS}).status().ToString(),
              HasSubstr("needs a session"));
}

TEST_F(Sdk, AMemberCanBeReachedTheMomentItHasJoined) {
  const auto front = Open(beta, "g/front");
  for (int i = 0; i < 30; ++i) {
    const std::string name = "cache" + std::to_string(i);
    const auto cache = Open(alpha, "g/" + name);
    ASSERT_EQ(front->Send(name, name), kOk);
    const Message message = Next(*cache);
    EXPECT_EQ(message.data, name);
    EXPECT_EQ(message.peer.name, "front");
  }
}

TEST_F(Sdk, ClosingFreesTheNameAndTheObjectsWhileTheSessionLasts) {
  const Client client = alpha.Connect();
  const uint64_t queue_pairs = alpha.Status().engines(0).queue_pairs();
  const EndpointOptions options{.service = v1::SERVICE_DATAGRAMS};
  auto first = Endpoint::Open(client, "g/a", options).value();
  EXPECT_TRUE(absl::IsAlreadyExists(Endpoint::Open(client, "g/a", options).status()));
  first.reset();
  EXPECT_EQ(Endpoint::Open(client, "g/a", options).status(), kOk);
  EXPECT_TRUE(Eventually([&] { return alpha.Status().engines(0).queue_pairs() == queue_pairs; }));
}

TEST_F(Sdk, AnUnknownSenderCanBeAnswered) {
  const auto server = Open(alpha, "g/server");
  for (const TestDaemon* daemon : {&alpha, &beta}) {
    const auto stranger = Open(*daemon, "g");
    for (int round = 0; round < 2; ++round) {
      ASSERT_EQ(stranger->Send("server", "ask"), kOk);
      const Peer peer = Next(*server).peer;
      EXPECT_EQ(peer.name, "");
      EXPECT_EQ(peer.address.gid, AddressOf(stranger->description()).gid);
      EXPECT_EQ(peer.address.qpn, AddressOf(stranger->description()).qpn);
      ASSERT_EQ(server->Send(peer, "answer"), kOk);
      EXPECT_EQ(Next(*stranger).data, "answer");
    }
  }
}

TEST_F(Sdk, AnsweringStrangersDoesNotFillTheVector) {
  const auto server = Open(alpha, "");
  Peer peer{.address = AddressOf(Open(beta, "")->description())};
  for (peer.address.qpn = 0x100000; peer.address.qpn < 0x100000 + 4200; ++peer.address.qpn) {
    ASSERT_EQ(server->Post(peer, ""), kOk);
  }
  EXPECT_EQ(server->Flush(), kOk);
  EXPECT_EQ(VectorSize(alpha, *server), 4096);
}

TEST_F(Sdk, ARestartedPeerIsFoundAgain) {
  const auto front = Open(beta, "g/front");
  auto cache = Open(alpha, "g/cache");
  ASSERT_EQ(front->Send("cache", "first"), kOk);
  EXPECT_EQ(Next(*cache).data, "first");

  cache.reset();
  ASSERT_TRUE(Eventually([&] { return VectorSize(beta, *front) == 1; }));
  cache = Open(alpha, "g/cache");
  for (int i = 0; i < 10; ++i) ASSERT_EQ(front->Post("cache", std::to_string(i)), kOk);
  EXPECT_EQ(front->Flush(), kOk);
  std::set<std::string> received;
  for (int i = 0; i < 10; ++i) received.insert(Next(*cache).data);
  EXPECT_EQ(received.size(), 10);
}

TEST_F(Sdk, FlushReportsFailuresOnceEvenIfReceiveSawThemFirst) {
  const auto front = Open(alpha, "g/front");
  auto cache = Open(alpha, "g/cache");
  ASSERT_EQ(front->Send("cache", "x"), kOk);
  cache.reset();
  ASSERT_TRUE(Eventually([&] { return VectorSize(alpha, *front) == 1; }));

  alpha.Suspend();  // Or the second post could already hear that the name has gone.
  for (int i = 0; i < 3; ++i) ASSERT_EQ(front->Post("cache", "lost"), kOk);
  alpha.Continue();
  ASSERT_EQ(front->Post("front", "to myself"), kOk);
  EXPECT_EQ(Next(*front).data, "to myself");
  const absl::Status status = front->Flush();
  EXPECT_TRUE(absl::IsNotFound(status));
  EXPECT_THAT(status.ToString(), AllOf(HasSubstr("cache"), HasSubstr("3 sends failed")));
  EXPECT_EQ(front->Flush(), kOk);
}

TEST_F(Sdk, DatagramsWaitWhileTheCallerSendsAndNoMoreThanTheDepth) {
  const auto busy = Open(alpha, "g/busy", {.send_depth = 4, .receive_depth = 16});
  const auto other = Open(alpha, "g/other");
  for (int i = 0; i < 40; ++i) {
    ASSERT_EQ(other->Send("busy", std::to_string(i)), kOk);
    ASSERT_EQ(busy->Send("other", "noise"), kOk);
  }
  for (int i = 0; i < 16; ++i) EXPECT_EQ(Next(*busy).data, std::to_string(i));
  EXPECT_TRUE(absl::IsDeadlineExceeded(busy->Receive(Deadline()).status()));
  EXPECT_EQ(alpha.Status().counters().at("drop_no_receive_buffer"), 24);

  ASSERT_EQ(other->Send("busy", "again"), kOk);
  EXPECT_EQ(Next(*busy).data, "again");
}

TEST_F(Sdk, ADatagramAboveTheMtuIsRefusedWithBothSizes) {
  const auto self = Open(alpha, "g/self");
  const uint32_t mtu = self->MtuTowards("self").value();
  EXPECT_THAT(self->Send("self", std::string(mtu + 1, 'x')).ToString(),
              AllOf(HasSubstr(std::to_string(mtu + 1)), HasSubstr(std::to_string(mtu))));
  ASSERT_EQ(self->Send("self", std::string(mtu, 'y')), kOk);
  EXPECT_EQ(Next(*self).data, std::string(mtu, 'y'));
}

TEST_F(Sdk, AnUnreachablePeerIsExplained) {
  const auto endpoint = Open(alpha, "");
  const Peer peer{.address = ParseAddress("::1,qpn=5").value()};
  const absl::Status status = endpoint->Send(peer, "x");
  EXPECT_THAT(status.ToString(), HasSubstr("IPv6"));
}

TEST_F(Sdk, TheDaemonsDeathEndsEveryWait) {
  for (const auto& [daemon, signal] : {std::pair(&beta, SIGTERM), std::pair(&alpha, SIGKILL)}) {
    const auto sleeping = Open(*daemon, "g/a");
    const auto spinning = OpenRaw(*daemon, os::Clock::duration::max());
    ASSERT_EQ(sleeping->MtuTowards("a").status(), kOk);
    std::jthread stopper([daemon = daemon, signal = signal] { daemon->Stop(signal); });
    EXPECT_THAT(sleeping->Receive().status().ToString(), HasSubstr("has stopped"));
    EXPECT_THAT(spinning->Wait(kNoDeadline).ToString(), HasSubstr("has stopped"));
    stopper.join();
    EXPECT_THAT(sleeping->Send("a", "x").ToString(), HasSubstr("has stopped"));
    EXPECT_THAT(sleeping->Send("b", "x").ToString(), HasSubstr("has stopped"));
  }
}

TEST_F(Sdk, InterruptEndsOneWait) {
  const auto endpoint = Open(alpha, "g/a");
  const std::jthread other([&] { endpoint->Interrupt(); });
  EXPECT_TRUE(absl::IsCancelled(endpoint->Receive().status()));
  EXPECT_TRUE(absl::IsDeadlineExceeded(endpoint->Receive(Deadline()).status()));
}

TEST_F(Sdk, TheWakeDescriptorServesAnEventLoop) {
  const auto raw = OpenRaw(alpha);
  ASSERT_TRUE(
      raw->rings().Post(rings::ReceiveEntry{.region = raw->region(), .length = raw->mtu()}));
  raw->rings().RingDoorbells();
  ASSERT_EQ(raw->Join(), kOk);
  ASSERT_TRUE(absl::IsDeadlineExceeded(raw->Wait(Deadline())));
  pollfd wake{raw->wake_descriptor(), POLLIN};
  EXPECT_EQ(poll(&wake, 1, 0), 0);

  ASSERT_EQ(Open(beta, "g")->Send("raw", "!"), kOk);
  EXPECT_EQ(poll(&wake, 1, 30'000), 1);
  EXPECT_EQ(raw->Wait(Deadline()), kOk);
  EXPECT_EQ(raw->memory()[0], std::byte{'!'});
}

TEST_F(Sdk, FailedRequestsAreExplained) {
  const auto raw = OpenRaw(alpha);
  const uint64_t self = raw->InsertPeer(AddressOf(raw->description())).value().peer_id();
  const auto outcome = [&](const auto& entry) {
    EXPECT_TRUE(raw->rings().Post(entry));
    raw->rings().RingDoorbells();
    EXPECT_EQ(raw->Wait(Patiently()), kOk);
    rings::Completion completion;
    EXPECT_EQ(raw->rings().Poll({&completion, 1}), 1);
    return raw->Explain(completion).ToString();
  };
  using rings::SendEntry;
  const uint64_t region = raw->region();
  EXPECT_EQ(outcome(SendEntry{.region = region, .peer = self, .length = 1}), "OK");
  EXPECT_THAT(outcome(SendEntry{.region = region, .length = 1}), HasSubstr("look it up again"));
  EXPECT_THAT(outcome(SendEntry{.peer = self, .length = 1}), HasSubstr("region()"));
  EXPECT_THAT(outcome(SendEntry{.region = region, .offset = ~0U, .peer = self, .length = 1}),
              HasSubstr("outside"));
  EXPECT_THAT(outcome(SendEntry{.region = region, .peer = self, .length = 9999}),
              AllOf(HasSubstr("9999"), HasSubstr(std::to_string(raw->mtu()))));
  EXPECT_THAT(outcome(rings::ReceiveEntry{.region = region, .length = 1}),
              HasSubstr("at least " + std::to_string(raw->mtu())));
}

TEST_F(Sdk, ARingFailureEndsTheWaitAndFreesTheName) {
  const auto raw = OpenRaw(alpha);
  ASSERT_EQ(raw->Join(), kOk);
  ASSERT_TRUE(raw->rings().Post(rings::SendEntry{.opcode = rings::Opcode::kConfirm}));
  raw->rings().RingDoorbells();
  absl::Status status;
  rings::Completion flushed;
  while ((status = raw->Wait(Patiently())).ok()) raw->rings().Poll({&flushed, 1});
  EXPECT_EQ(status, absl::AbortedError(rings::Describe(rings::Failure::kBadEntry)));
  const auto successor = OpenRaw(alpha);
  const Deadline deadline = Patiently();
  while (absl::IsAlreadyExists(status = successor->Join()) && After({}) < deadline) {
  }
  EXPECT_EQ(status, kOk);
}

}  // namespace
}  // namespace rdmad
