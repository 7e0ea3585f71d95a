// What every device with RC promises. RDMAD_TEST_VERBS_DEVICE=NAME adds port 1 of a verbs device.
#include <cstdlib>

#include "dataplane/device/soft/soft_device.h"
#include "dataplane/device/vendor_errors.h"
#include "dataplane/device/verbs/verbs_device.h"
#include "tests/support/fake_device.h"
#include "tests/unit/device/harness.h"

namespace rdmad::testing {
namespace {

constexpr uint32_t kReliableBufferBytes = 1 << 20;

std::vector<std::string> ReliableBackends() {
  std::vector<std::string> names = {"FakeRoce", "FakeMana", "Soft"};
  if (VerbsDeviceHas(&device::Info::has_rc)) names.emplace_back("Verbs");
  return names;
}

class Reliable : public ::testing::TestWithParam<std::string> {
 protected:
  // One end of a connection, with one buffer.
  struct End {
    explicit End(Host& host)
        : channel(host.device->channel(0)),
          memory(kReliableBufferBytes),
          region(host.domain->Register(memory).value()),
          queue(host.device->CreateCompletionQueue(0, 8, 1).value()),
          pair(host.domain->CreateQueuePair(*queue, {4, 4, kDefaultQkey, true}).value()) {}
    ~End() { Close(); }

    void Close() {
      if (pair != nullptr) std::exchange(pair, nullptr)->Stop();
    }
    void Send(const std::string& payload) {
      payload.copy(reinterpret_cast<char*>(memory.data()), payload.size());
      const device::SendRequest request{.id = 7,
                                        .data = memory.data(),
                                        .length = static_cast<uint32_t>(payload.size()),
                                        .key = region->key(),
                                        .immediate = 0x01020304,
                                        .has_immediate = true,
                                        .signalled = true};
      ASSERT_EQ(pair->PostSends({&request, 1}), 1U);
    }
    void Receive(uint32_t bytes = kReliableBufferBytes) {
      const device::ReceiveRequest request{8, memory.data(), bytes, region->key()};
      ASSERT_EQ(pair->PostReceives({&request, 1}), 1U);
    }
    device::Completion Await() const {
      device::Completion completion{};
      EXPECT_TRUE(Eventually([&] {
        channel.Progress(true, [](uint64_t) {});
        return queue->Poll({&completion, 1}) == 1;
      }));
      return completion;
    }
    std::string Text(size_t bytes) const {
      return {reinterpret_cast<const char*>(memory.data()), bytes};
    }

    device::Channel& channel;
    std::vector<std::byte> memory;
    std::unique_ptr<device::MemoryRegion> region;
    std::unique_ptr<device::CompletionQueue> queue;
    std::unique_ptr<device::QueuePair> pair;
  };

  Reliable() {
    for (const auto& [from, to] : {std::pair(&a_, &b_), std::pair(&b_, &a_)}) {
      EXPECT_EQ(from->pair->Connect({host_.RouteTo(host_.address()), to->pair->number(),
                                     host_.port.mtu, 0xfffffe, 42, from == &b_}),
                absl::OkStatus());
      from->pair->Start();
    }
  }
  ~Reliable() override { EXPECT_THAT(fabric_.violations(), ::testing::IsEmpty()); }

  absl::StatusOr<std::unique_ptr<device::Device>> Open(const device::EngineCounters& counters) {
    if (GetParam() == "Verbs") {
      return device::OpenVerbsDevice(std::getenv("RDMAD_TEST_VERBS_DEVICE"), 1, counters,
                                     {device::LinkMode::kRc});
    }
    if (GetParam() == "Soft") return device::OpenSoftDevice(RandomLoopback(), counters);
    const Profile profile = GetParam() == "FakeMana" ? Profile::kMana : Profile::kUdAndRc;
    return std::make_unique<FakeDevice>(fabric_, FakeOptions{.profile = profile});
  }

  FakeFabric fabric_;
  Host host_{[this](const auto& counters) { return Open(counters); }};
  End a_{host_};
  End b_{host_};
};

TEST_P(Reliable, CarriesEverySizeWithItsImmediate) {
  for (const uint32_t size : {0U, 1U, 64U, host_.port.mtu + 1, kReliableBufferBytes}) {
    b_.Receive();
    a_.Send(Pattern(size, size));
    const device::Completion received = b_.Await();
    EXPECT_EQ(received.id, 8U);
    EXPECT_EQ(received.status, device::kSuccess);
    EXPECT_TRUE(received.has_immediate);
    EXPECT_EQ(received.immediate, 0x01020304U);
    EXPECT_TRUE(b_.Text(received.length) == Pattern(size, size)) << size;
    EXPECT_EQ(a_.Await().status, device::kSuccess);
  }
}

TEST_P(Reliable, ASendWaitsForAReceive) {
  a_.Send("early");
  device::Completion none{};
  EXPECT_EQ(a_.queue->Poll({&none, 1}), 0);
  b_.Receive();
  EXPECT_EQ(b_.Text(b_.Await().length), "early");
  EXPECT_EQ(a_.Await().status, device::kSuccess);
}

TEST_P(Reliable, SendsFillTheReceivesInOrderInBothDirections) {
  for (End* end : {&a_, &b_}) {
    for (uint64_t i = 0; i < 3; ++i) {
      const device::ReceiveRequest receive{i, &end->memory[1000 * (i + 1)], 1000,
                                           end->region->key()};
      ASSERT_EQ(end->pair->PostReceives({&receive, 1}), 1U);
    }
  }
  for (End* end : {&a_, &b_}) {
    for (uint32_t i = 0; i < 3; ++i) {
      const device::SendRequest send{.id = 10,
                                     .data = end->memory.data(),
                                     .length = 100 * i,
                                     .key = end->region->key(),
                                     .signalled = true};
      ASSERT_EQ(end->pair->PostSends({&send, 1}), 1U);
    }
  }
  for (End* end : {&a_, &b_}) {
    std::vector<uint32_t> lengths;
    for (int i = 0; i < 6; ++i) {
      const device::Completion completion = end->Await();
      EXPECT_EQ(completion.status, device::kSuccess);
      if (completion.id == lengths.size()) lengths.push_back(completion.length);
    }
    EXPECT_THAT(lengths, ::testing::ElementsAre(0, 100, 200));
  }
}

TEST_P(Reliable, ASendNeverLandsPastItsReceive) {
  b_.Receive(100);
  a_.Send(std::string(3000, 'x'));
  EXPECT_NE(b_.Await().status, device::kSuccess);
  EXPECT_NE(a_.Await().status, device::kSuccess);
  EXPECT_EQ(b_.Text(3000).find('x', 100), std::string::npos);
}

TEST_P(Reliable, ADestroyedQueuePairWritesNothingAndFailsItsPeer) {
  b_.Receive();
  b_.Close();
  a_.Send("late");
  const device::Completion sent = a_.Await();
  EXPECT_TRUE(sent.halted);
  EXPECT_THAT(device::DescribeFailure(host_.device->info(), sent.status, sent.vendor_error),
              ::testing::HasSubstr("RETRY_EXC_ERR"));
  EXPECT_EQ(b_.Text(4), std::string(4, '\0'));
}

TEST_P(Reliable, WithoutUdThereAreNoDatagramsAndNoAddressHandles) {
  const absl::StatusCode code = GetParam() == "FakeRoce" || GetParam() == "Soft"
                                    ? absl::StatusCode::kOk
                                    : absl::StatusCode::kUnimplemented;
  EXPECT_EQ(host_.domain->CreateQueuePair(*a_.queue, {1, 1}).status().code(), code);
  EXPECT_EQ(host_.domain->CreateAddressHandle(host_.RouteTo(host_.address())).status().code(),
            code);
}

INSTANTIATE_TEST_SUITE_P(Device, Reliable, ::testing::ValuesIn(ReliableBackends()),
                         [](const auto& backend) { return backend.param; });

TEST(VendorErrors, HaveWordsOnManaAndAreNumbersElsewhere) {
  EXPECT_EQ(device::DescribeFailure({.driver = "mana"}, 1, 5),
            "verbs status 1 (LOC_LEN_ERR), vendor error 0x5 (RX_PKT_LEN: a packet had the wrong "
            "length)");
  EXPECT_EQ(device::DescribeFailure({.driver = "mlx5_core"}, 1, 5),
            "verbs status 1 (LOC_LEN_ERR), vendor error 0x5");
  EXPECT_EQ(device::DescribeFailure({.driver = "mana"}, 200, 0xabcd),
            "verbs status 200, vendor error 0xabcd");
}

}  // namespace
}  // namespace rdmad::testing
