// What the verbs device does about particular adapters. In a guest, Soft-RoCE is made to behave as
// each one's driver does.
#include "dataplane/device/verbs/quirks.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "common/os/mapping.h"
#include "dataplane/device/verbs/port_state.h"
#include "dataplane/device/verbs/verbs_device.h"
#include "tests/unit/device/harness.h"

namespace {

// Like irdma, refuse INIT after a RESET.
bool reset_is_final = false;
ibv_qp* was_reset = nullptr;
ibv_context* last_context = nullptr;

}  // namespace

// This takes the place of libibverbs' own.
extern "C" int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  last_context = qp->context;
  if (std::exchange(was_reset, attr->qp_state == IBV_QPS_RESET ? qp : nullptr) == qp &&
      reset_is_final)
    return EINVAL;
  return reinterpret_cast<decltype(&ibv_modify_qp)>(
      dlvsym(RTLD_NEXT, "ibv_modify_qp", "IBVERBS_1.1"))(qp, attr, attr_mask);
}

namespace rdmad::testing {
namespace {

using device::verbs::CheckProvider;

TEST(QuirksTest, ABroadcom57608NeedsARecentProvider) {
  const int release = device::verbs::RdmaCoreRelease("/usr/lib/libibverbs.so.1.14.44.0");
  EXPECT_THAT(CheckProvider("bnxt_re0", 0x14e4, 0x1760, release),
              IsError(absl::StatusCode::kFailedPrecondition, "rdma-core 44", "52 or later"));
  EXPECT_EQ(CheckProvider("bnxt_re0", 0x14e4, 0x1760, 52), absl::OkStatus());
  EXPECT_EQ(CheckProvider("bnxt_re0", 0x14e4, 0x1750, release), absl::OkStatus());
}

TEST(QuirksTest, AFullMembersKeyComesFirst) {
  const auto choose = [](std::vector<uint16_t> table, std::optional<uint16_t> wanted) {
    return device::verbs::ChoosePkey(
        table.size(), [&](uint16_t index) { return table[index]; }, wanted);
  };
  EXPECT_EQ(choose({0xffff, 0x8001}, std::nullopt), 0);
  EXPECT_EQ(choose({0x7fff, 0x8000, 0x8001}, std::nullopt), 2);
  EXPECT_EQ(choose({0, 0x7fff}, std::nullopt), 1);
  EXPECT_EQ(choose({0xffff, 0x0002, 0x8002}, 2), 2);
  EXPECT_EQ(choose({0xffff}, 0x8002), std::nullopt);
}

class VerbsQuirks : public ::testing::TestWithParam<std::string> {
 protected:
  ~VerbsQuirks() override { reset_is_final = false; }

  // Whether a datagram that the endpoint sends to itself arrives.
  bool Works(Endpoint& endpoint) {
    endpoint.received.clear();
    endpoint.PostReceives(1);
    endpoint.Send(endpoint.MakeSend(*handle_, endpoint.qpn(), "alive"));
    return endpoint.AwaitPayloads(1) == std::vector<std::string>{"alive"} &&
           host_.device->QueryPort().ok();
  }

  static inline decltype(ibv_context_ops::poll_cq) real_poll = nullptr;
  Host host_{[](const auto& counters) {
    return device::OpenVerbsDevice(GetParam(), 1, counters, {.relaxed_ordering = true});
  }};
  const std::unique_ptr<device::AddressHandle> handle_ = host_.Reach(host_.address());
};

TEST_P(VerbsQuirks, AQueuePairThatCannotLeaveResetIsMadeAnewAndNoOtherIs) {
  Endpoint faulty(host_), other(host_);
  const uint32_t before = faulty.qpn();
  reset_is_final = true;
  ASSERT_EQ(faulty.pair->Reset(), absl::OkStatus());
  EXPECT_NE(faulty.qpn(), before);
  faulty.pair->Stop();
  faulty.pair->Start();
  EXPECT_TRUE(Works(faulty));
  EXPECT_TRUE(Works(other));
}

TEST_P(VerbsQuirks, LeftoverCompletionsDoNotBreakTheAdapter) {
  Endpoint endpoint(host_);
  static int leftovers;
  leftovers = 50;
  real_poll = std::exchange(last_context->ops.poll_cq, [](ibv_cq* cq, int count, ibv_wc* wc) {
    return leftovers-- > 0 ? -EINVAL : real_poll(cq, count, wc);
  });
  EXPECT_TRUE(Works(endpoint));
}

TEST_P(VerbsQuirks, ReceivesThatCompleteOutOfOrderAreGivenInOrder) {
  const Endpoint finds_the_context(host_);
  ibv_device& adapter = *last_context->device;
  adapter.transport_type = IBV_TRANSPORT_UNSPECIFIED;  // As EFA's is.
  Endpoint endpoint(host_);
  adapter.transport_type = IBV_TRANSPORT_IB;
  // It gathers all the sends and receives, and then gives them newest first.
  static std::vector<ibv_wc> held;
  static bool giving;
  giving = false;
  real_poll = std::exchange(last_context->ops.poll_cq, [](ibv_cq* cq, int, ibv_wc* wc) {
    if (real_poll(cq, 1, wc) == 1) held.push_back(*wc);
    giving |= held.size() == 6;
    if (!giving || held.empty()) return 0;
    *wc = held.back();
    held.pop_back();
    return 1;
  });
  endpoint.PostReceives(3);
  for (const char* text : {"a", "b", "c"})
    endpoint.Send(endpoint.MakeSend(*handle_, endpoint.qpn(), text));
  EXPECT_THAT(endpoint.AwaitPayloads(3), ::testing::ElementsAre("a", "b", "c"));
}

TEST_P(VerbsQuirks, APartitionThatThePortLacksIsRefused) {
  EXPECT_THAT(device::OpenVerbsDevice(GetParam(), 1, {}, {.pkey = 0x8001}).status(),
              IsError(absl::StatusCode::kFailedPrecondition, "0x8001", "subnet manager"));
}

TEST_P(VerbsQuirks, RegisteredMemoryAsksForHugePages) {
  constexpr size_t kBytes = 4 << 20;
  const os::SharedMemory memory = os::SharedMemory::Create("huge-wish", kBytes).value();
  const auto region = host_.domain->Register(memory.mapping.bytes()).value();
  std::ifstream maps("/proc/self/smaps");
  std::string line;
  while (std::getline(maps, line) && line.find("huge-wish") == std::string::npos) {
  }
  while (std::getline(maps, line) && !line.starts_with("VmFlags:")) {
  }
  EXPECT_THAT(line, ::testing::HasSubstr(" hg"));
}

INSTANTIATE_TEST_SUITE_P(Guest, VerbsQuirks,
                         ::testing::ValuesIn(std::getenv("RDMAD_IN_GUEST") != nullptr
                                                 ? std::vector<std::string>{"rxe0"}
                                                 : std::vector<std::string>()));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(VerbsQuirks);

}  // namespace
}  // namespace rdmad::testing
