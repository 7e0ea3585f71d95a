// What every device with UD promises. RDMAD_TEST_VERBS_DEVICE=NAME adds port 1 of a verbs device.
#include <cstdlib>
#include <optional>
#include <thread>

#include "dataplane/device/grh.h"
#include "dataplane/device/soft/soft_device.h"
#include "dataplane/device/verbs/verbs_device.h"
#include "tests/support/fake_device.h"
#include "tests/unit/device/harness.h"

namespace rdmad::testing {
namespace {

using device::Completion;
using device::SendRequest;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<std::string> Backends() {
  std::vector<std::string> names = {"FakeRoce", "FakeInfiniBand", "FakeEfa", "SoftIpv4",
                                    "SoftIpv6"};
  if (VerbsDeviceHas(&device::Info::has_ud)) names.emplace_back("Verbs");
  return names;
}

class Conformance : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam().starts_with("Soft")) network_.emplace();
    host_ = std::make_unique<Host>([&](const auto& counters) { return Open(counters); }, 2);
    self_ = host_->Reach(host_->address(), {.global = true});
    a_ = std::make_unique<Endpoint>(*host_);
    b_ = std::make_unique<Endpoint>(*host_);
  }

  void TearDown() override {
    b_.reset();
    a_.reset();
    self_.reset();
    host_.reset();
    EXPECT_THAT(fabric_.violations(), IsEmpty());
  }

  absl::StatusOr<std::unique_ptr<device::Device>> Open(const device::EngineCounters& counters) {
    if (GetParam() == "SoftIpv4") return device::OpenSoftDevice(RandomLoopback(), counters);
    if (GetParam() == "SoftIpv6") return device::OpenSoftDevice("::1", counters);
    if (GetParam() == "Verbs") {
      return device::OpenVerbsDevice(std::getenv("RDMAD_TEST_VERBS_DEVICE"), 1, counters);
    }
    if (GetParam() == "FakeEfa") {
      return std::make_unique<FakeDevice>(fabric_, FakeOptions{.profile = Profile::kEfa},
                                          counters.size());
    }
    const FakeOptions infiniband{.port = 2,
                                 .link_layer = LinkLayer::kInfiniBand,
                                 .gid = MakeGid("fe80::200:5eef:1000:1"),
                                 .lid = 7,
                                 .returns_receives = true};
    return std::make_unique<FakeDevice>(
        fabric_, GetParam() == "FakeRoce" ? FakeOptions{} : infiniband, counters.size());
  }

  SendRequest ToB(const std::string& payload) { return a_->MakeSend(*self_, b_->qpn(), payload); }

  // A datagram to a third queue pair has arrived, so those sent before it have too.
  void AwaitEarlierSends() {
    Endpoint witness(*host_, 1);
    witness.PostReceives(1);
    a_->Send(a_->MakeSend(*self_, witness.qpn(), "last"));
    ASSERT_THAT(witness.AwaitPayloads(1), ElementsAre("last"));
  }

  // The soft device checks no keys, and halts only when it is overfilled.
  void HaltA() {
    if (host_->device->info().kind == "soft") {
      const device::ReceiveRequest request = a_->MakeReceive();
      ASSERT_TRUE(Eventually([&] { return a_->pair->PostReceives({&request, 1}) == 0; }));
      return;
    }
    SendRequest request = ToB(Pattern(a_->mtu, 0));  // Too long to go inline, unchecked.
    request.key ^= 0x5a5a00;
    a_->Send(request);
    const auto sent = a_->AwaitSent(1);
    ASSERT_EQ(sent.size(), 1u);
    EXPECT_EQ(sent[0].id, request.id);
    EXPECT_NE(sent[0].status, device::kSuccess);
    EXPECT_TRUE(sent[0].halted);
  }

  std::optional<PrivateNetwork> network_;
  FakeFabric fabric_;
  std::unique_ptr<Host> host_;
  std::unique_ptr<device::AddressHandle> self_;
  std::unique_ptr<Endpoint> a_;
  std::unique_ptr<Endpoint> b_;
};

TEST_P(Conformance, DescribesItself) {
  const device::Info& info = host_->device->info();
  EXPECT_THAT(info.kind, ::testing::AnyOf("verbs", "soft"));
  EXPECT_THAT(host_->port.gids.port_name, ::testing::StartsWith(info.name));
  EXPECT_GT(info.max_address_handles, 0u);
  EXPECT_GT(info.max_sends_per_peer, 0u);
  EXPECT_TRUE(host_->port.active);
  EXPECT_THAT(host_->port.mtu, ::testing::AnyOf(256u, 512u, 1024u, 2048u, 4096u));
  EXPECT_EQ(host_->port.pkey, kDefaultPkey);
  EXPECT_TRUE(host_->device->QueryPort().value() == host_->port);
  EXPECT_NE(a_->qpn(), b_->qpn());
  EXPECT_GE(a_->qpn(), 2u);
  EXPECT_LE(a_->qpn(), kMaxQpn);
}

TEST_P(Conformance, DeliversADatagramWithItsSender) {
  b_->PostReceives(1);
  const SendRequest request = ToB("hello");
  a_->Send(request);

  const auto sent = a_->AwaitSent(1);
  ASSERT_EQ(sent.size(), 1u);
  EXPECT_EQ(sent[0].id, request.id);
  EXPECT_EQ(sent[0].status, device::kSuccess);
  EXPECT_FALSE(sent[0].halted);

  const auto received = b_->AwaitReceived(1);
  ASSERT_EQ(received.size(), 1u);
  EXPECT_EQ(b_->Payload(received[0]), "hello");
  EXPECT_EQ(received[0].source_qpn, a_->qpn());
  EXPECT_EQ(received[0].source_lid, host_->port.lid);
  EXPECT_FALSE(received[0].has_immediate);
  ASSERT_EQ(received[0].grh == nullptr, host_->device->info().hides_senders);
  if (received[0].grh == nullptr) return;
  EXPECT_EQ(ToString(device::ParseGrh(received[0].grh).source), ToString(host_->address().gid));
  EXPECT_EQ(ToString(device::ParseGrh(received[0].grh).destination),
            ToString(host_->address().gid));
}

TEST_P(Conformance, CarriesEverySizeWithAndWithoutAnImmediate) {
  for (const uint32_t size : {0u, 1u, 2u, 3u, 4u, 64u, 65u, 128u, 129u, a_->mtu - 1, a_->mtu}) {
    for (const bool has_immediate : {false, true}) {
      SCOPED_TRACE(::testing::Message() << size << " bytes, immediate " << has_immediate);
      b_->PostReceives(1);
      SendRequest request = ToB(Pattern(size, size));
      request.has_immediate = has_immediate;
      request.immediate = 0x01020304 + size;
      a_->Send(request);
      const auto received = b_->AwaitReceived(1);
      ASSERT_EQ(received.size(), 1u);
      EXPECT_EQ(b_->Payload(received[0]), Pattern(size, size));
      ASSERT_EQ(received[0].has_immediate, has_immediate);
      if (has_immediate) {
        EXPECT_EQ(received[0].immediate, request.immediate);
      }
    }
  }
}

TEST_P(Conformance, KeepsOrderOverManyLapsOfUnsignalledBursts) {
  const bool unordered = host_->device->info().unordered_sends;
  b_->PostReceives(b_->depth);
  for (uint32_t round = 0; round < 12; ++round) {
    std::vector<SendRequest> burst;
    std::vector<std::string> payloads;
    for (uint32_t i = 0; i < device::kMaxBurst - round; ++i) {
      // Equal sizes, runs with a shorter end, and no order at all.
      const std::array<uint32_t, 3> sizes = {64, i % 7 == 6 ? 9u : 300u, i * 37 % 200};
      payloads.push_back(Pattern(sizes[round % 3], round * 100 + i));
      burst.push_back(ToB(payloads.back()));
      burst.back().signalled = unordered;
    }
    burst.back().signalled = true;
    a_->SendAll(burst);
    ASSERT_EQ(b_->AwaitPayloads(burst.size()), payloads);
    ASSERT_TRUE(Eventually([&] {
      a_->Turn();
      return std::ranges::count(a_->sent, burst.back().id, &Completion::id) == 1;
    }));
    b_->PostReceives(burst.size());
  }
  EXPECT_TRUE(unordered || std::ranges::is_sorted(a_->sent, {}, &Completion::id));
}

TEST_P(Conformance, DropsWhatHasNoTakerAndCarriesOn) {
  a_->Send(ToB("no buffer"));
  AwaitEarlierSends();
  b_->PostReceives(4);
  SendRequest wrong_key = ToB("wrong Q_Key");
  wrong_key.qkey = 0x2222;
  a_->SendAll({wrong_key, a_->MakeSend(*self_, b_->qpn() ^ 0x800000, "wrong QPN"), ToB("right")});
  EXPECT_THAT(b_->AwaitPayloads(1), ElementsAre("right"));
  for (const Completion& sent : a_->AwaitSent(5)) EXPECT_EQ(sent.status, device::kSuccess);
}

TEST_P(Conformance, UsesTheQueuePairsOwnQkey) {
  Endpoint keyed(*host_, 4, 0, 0x1234);
  keyed.PostReceives(2);
  SendRequest request = a_->MakeSend(*self_, keyed.qpn(), "its key");
  request.qkey = 0x1234;
  a_->SendAll({a_->MakeSend(*self_, keyed.qpn(), "default key"), request});
  EXPECT_THAT(keyed.AwaitPayloads(1), ElementsAre("its key"));
}

TEST_P(Conformance, WakesOnceForEachArming) {
  b_->PostReceives(4);
  for (size_t armings = 1; armings <= 2; ++armings) {
    ASSERT_TRUE(b_->queue->Arm());
    EXPECT_FALSE(IsReadable(b_->channel.descriptor()));
    a_->Send(ToB("wakes"));
    ASSERT_TRUE(IsReadable(b_->channel.descriptor(), 20'000));
    EXPECT_THAT(b_->AwaitPayloads(1), ElementsAre("wakes"));
    a_->Send(ToB("does not"));
    EXPECT_THAT(b_->AwaitPayloads(1), ElementsAre("does not"));
    EXPECT_EQ(b_->woken, std::vector(armings, Endpoint::kCookie));
  }
}

TEST_P(Conformance, ASendCompletionWakesAnArmedQueue) {
  ASSERT_TRUE(a_->queue->Arm());
  Endpoint elsewhere(*host_, 1, 1);
  a_->Send(a_->MakeSend(*self_, elsewhere.qpn(), "x"));
  ASSERT_TRUE(IsReadable(a_->channel.descriptor(), 20'000));
  a_->AwaitSent(1);
  EXPECT_THAT(a_->woken, ElementsAre(Endpoint::kCookie));
  EXPECT_FALSE(IsReadable(a_->channel.descriptor()));
}

TEST_P(Conformance, WakesTheEngineThatOwnsTheQueue) {
  Endpoint other(*host_, 4, 1);
  other.PostReceives(1);
  ASSERT_TRUE(other.queue->Arm());
  a_->Send(a_->MakeSend(*self_, other.qpn(), "across"));
  ASSERT_TRUE(IsReadable(other.channel.descriptor(), 20'000));
  EXPECT_FALSE(IsReadable(a_->channel.descriptor()));
  EXPECT_THAT(other.AwaitPayloads(1), ElementsAre("across"));
  EXPECT_THAT(other.woken, ElementsAre(Endpoint::kCookie));
}

TEST_P(Conformance, SharesACompletionQueueAndOutlivesOneOfItsPairs) {
  auto second = host_->domain->CreateQueuePair(*b_->queue, {4, 4}).value();
  second->Start();
  const std::array requests = {b_->MakeReceive(), b_->MakeReceive()};
  ASSERT_EQ(second->PostReceives(requests), 2u);
  b_->PostReceives(2);
  a_->SendAll({a_->MakeSend(*self_, second->number(), "second"), ToB("first")});
  EXPECT_THAT(b_->AwaitPayloads(2), ::testing::UnorderedElementsAre("first", "second"));

  a_->Send(a_->MakeSend(*self_, second->number(), "never polled"));
  AwaitEarlierSends();
  second->Stop();
  std::thread([&] { second.reset(); }).join();
  b_->Turn();
  b_->received.clear();
  a_->Send(ToB("still here"));
  EXPECT_THAT(b_->AwaitPayloads(1), ElementsAre("still here"));
}

TEST_P(Conformance, ResetKeepsTheNumberAndDiscardsOldWork) {
  a_->PostReceives(3);
  const uint32_t qpn = a_->qpn();
  ASSERT_NO_FATAL_FAILURE(HaltA());
  std::thread worker([&] { EXPECT_EQ(a_->pair->Reset(), absl::OkStatus()); });
  a_->Turn();
  worker.join();
  a_->Turn();
  for (const Completion& flushed : std::exchange(a_->received, {})) {
    EXPECT_EQ(flushed.status, device::kFlushed);
  }
  EXPECT_EQ(a_->qpn(), qpn);

  const device::ReceiveRequest fresh = a_->MakeReceive();
  ASSERT_EQ(a_->pair->PostReceives({&fresh, 1}), 1u);
  b_->PostReceives(1);
  a_->Send(ToB("out"));
  b_->Send(b_->MakeSend(*self_, qpn, "in"));
  EXPECT_THAT(b_->AwaitPayloads(1), ElementsAre("out"));
  const auto received = a_->AwaitReceived(1);
  ASSERT_EQ(received.size(), 1u);
  EXPECT_EQ(received[0].id, fresh.id);
  EXPECT_EQ(a_->Payload(received[0]), "in");
}

TEST_P(Conformance, ReturnsOnlyTheOldestReceiveAndOnlyIfItSaysSo) {
  const bool returns = host_->device->info().returns_receives;
  b_->PostReceives(2);
  EXPECT_FALSE(b_->pair->ReclaimReceive(1));
  EXPECT_EQ(b_->pair->ReclaimReceive(0), returns);
  a_->Send(ToB("x"));
  const auto received = b_->AwaitReceived(1);
  ASSERT_EQ(received.size(), 1u);
  EXPECT_EQ(received[0].id, returns ? 1u : 0u);
  EXPECT_FALSE(b_->pair->ReclaimReceive(received[0].id));
}

TEST_P(Conformance, RefusesDepthsAndEnginesOutOfRange) {
  device::Device& device = *host_->device;
  const device::Info& info = device.info();
  const auto bad_depth = IsError(absl::StatusCode::kInvalidArgument, "depth", "from 1 to");
  EXPECT_THAT(device.CreateCompletionQueue(0, 0, 0).status(), bad_depth);
  EXPECT_THAT(device.CreateCompletionQueue(0, info.max_completion_depth + 1, 0).status(),
              bad_depth);
  EXPECT_THAT(host_->domain->CreateQueuePair(*a_->queue, {0, 1}).status(), bad_depth);
  EXPECT_THAT(host_->domain->CreateQueuePair(*a_->queue, {1, info.max_queue_depth + 1}).status(),
              bad_depth);
  EXPECT_THAT(device.CreateCompletionQueue(2, 1, 0).status(),
              IsError(absl::StatusCode::kInvalidArgument, "engine 2", "below 2"));
}

TEST_P(Conformance, OnlyInfiniBandGoesWithoutAGrh) {
  Route route = host_->RouteTo(host_->address());
  route.global = false;
  auto handle = host_->domain->CreateAddressHandle(route);
  if (host_->port.gids.link_layer == LinkLayer::kEthernet) {
    EXPECT_THAT(handle.status(), IsError(absl::StatusCode::kInvalidArgument, "RoCE", "GRH"));
    return;
  }
  b_->PostReceives(1);
  a_->Send(a_->MakeSend(*handle.value(), b_->qpn(), "local"));
  a_->AwaitSent(1);
  const auto received = b_->AwaitReceived(1);
  ASSERT_EQ(received.size(), 1u);
  EXPECT_EQ(received[0].grh, nullptr);
  EXPECT_EQ(received[0].source_lid, host_->port.lid);
}

INSTANTIATE_TEST_SUITE_P(Device, Conformance, ::testing::ValuesIn(Backends()),
                         [](const auto& backend) { return backend.param; });

}  // namespace
}  // namespace rdmad::testing
