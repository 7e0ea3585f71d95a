// What the soft device does with the packets that reach it.
#include <sys/socket.h>

#include <thread>

#include "dataplane/device/soft/icrc.h"
#include "dataplane/device/soft/sockets.h"
#include "tests/support/fake_device.h"
#include "tests/unit/device/soft_harness.h"

namespace rdmad::testing {
namespace {

namespace soft = device::soft;
using Bytes = std::vector<uint8_t>;
using ::testing::ElementsAre;

constexpr std::array kDrops = {Counter::kDropBadIcrc,         Counter::kDropBadQkey,
                               Counter::kDropBadPkey,         Counter::kDropBadQpn,
                               Counter::kDropBadLength,       Counter::kDropBadOpcode,
                               Counter::kDropNoReceiveBuffer, Counter::kDropSocketOverflow};

// A soft device, and a plain UDP socket on its address that sends it handmade packets.
class SoftReceive : public ::testing::TestWithParam<bool> {
 protected:
  SoftReceive()
      : host_(Soft(GetParam() ? "::1" : RandomLoopback())),
        endpoint_(host_),
        socket_(socket(GetParam() ? AF_INET6 : AF_INET, SOCK_DGRAM, 0)),
        flow_{host_.address().gid, host_.address().gid} {
    auto address = soft::SocketAddress::From(flow_.source, 0, 0);
    socklen_t size = address.size();
    EXPECT_EQ(bind(socket_.get(), &address.any, size), 0);
    EXPECT_EQ(getsockname(socket_.get(), &address.any, &size), 0);
    flow_.source_port = address.port();
  }

  // Carries "good", once it is sealed.
  Bytes Packet() const {
    Bytes packet = {0x64, 0,    0xff, 0xff, 0, 0, 0,   0,   0,   0,   0, 1, 0x11, 0x11,
                    0x11, 0x11, 0,    0,    0, 9, 'g', 'o', 'o', 'd', 0, 0, 0,    0};
    soft::StoreBig32(&packet[4], endpoint_.qpn());
    return packet;
  }
  Bytes Sealed(Bytes packet, uint8_t id = 0) const {
    soft::Icrc(flow_, packet.size()).Seal(packet.data(), id);
    return packet;
  }
  Bytes With(size_t offset, uint8_t value) const {
    Bytes packet = Packet();
    packet[offset] = value;
    return Sealed(packet);
  }
  Bytes Resized(size_t bytes) const {
    Bytes packet = Packet();
    packet.resize(bytes);
    return packet;
  }

  void Inject(const Bytes& packet) {
    const auto to = soft::SocketAddress::From(flow_.destination, soft::kRocePort, 0);
    ASSERT_EQ(sendto(socket_.get(), packet.data(), packet.size(), 0, &to.any, to.size()),
              static_cast<ssize_t>(packet.size()));
  }

  uint64_t AllDrops() const {
    uint64_t total = 0;
    for (const Counter drop : kDrops) total += host_.Count(drop);
    return total;
  }

  // The packet counts for `reason` alone, and leaves its buffer to the next one.
  void ExpectDrop(const Bytes& packet, Counter reason) {
    SCOPED_TRACE(::testing::PrintToString(packet));
    const uint64_t before = host_.Count(reason);
    const uint64_t all_before = AllDrops();
    endpoint_.PostReceives(1);
    Inject(packet);
    Inject(With(20, 'f'));
    EXPECT_THAT(endpoint_.AwaitPayloads(1), ElementsAre("food"));
    EXPECT_EQ(host_.Count(reason), before + 1);
    EXPECT_EQ(AllDrops(), all_before + 1);
  }

  PrivateNetwork network_;
  Host host_;
  Endpoint endpoint_;
  os::Descriptor socket_;
  soft::Flow flow_;
};

TEST_P(SoftReceive, CountsEachBadFieldByItsReason) {
  Bytes corrupt = Sealed(Packet());
  corrupt[21] ^= 1;
  ExpectDrop(corrupt, Counter::kDropBadIcrc);
  ExpectDrop(With(0, 0x04), Counter::kDropBadOpcode);
  ExpectDrop(With(0, 0x81), Counter::kDropBadOpcode);
  ExpectDrop(With(1, 0x01), Counter::kDropBadOpcode);
  ExpectDrop(With(3, 0x01), Counter::kDropBadPkey);
  ExpectDrop(With(7, Packet()[7] ^ 1), Counter::kDropBadQpn);
  ExpectDrop(With(15, 0x12), Counter::kDropBadQkey);
}

TEST_P(SoftReceive, CountsEveryImpossibleLength) {
  for (const size_t bytes : {0, 1, 12, 27, 4128, 60000}) {
    ExpectDrop(Resized(bytes), Counter::kDropBadLength);
  }
  // Cut inside the DETH, and four bytes above the MTU.
  for (const size_t bytes : {16, 20, 4124}) {
    ExpectDrop(Sealed(Resized(bytes)), Counter::kDropBadLength);
  }
  Bytes pad_without_payload = Resized(24);
  pad_without_payload[1] = 0x30;
  ExpectDrop(Sealed(pad_without_payload), Counter::kDropBadLength);
  Bytes missing_immediate = Resized(24);
  missing_immediate[0] = 0x65;
  ExpectDrop(Sealed(missing_immediate), Counter::kDropBadLength);
}

TEST_P(SoftReceive, NeverWritesPastAShortBuffer) {
  device::ReceiveRequest request = endpoint_.MakeReceive();
  request.length = 4;
  ASSERT_EQ(endpoint_.pair->PostReceives({&request, 1}), 1u);
  Bytes longer = Resized(32);
  longer[24] = 'x';
  ExpectDrop(Sealed(longer), Counter::kDropBadLength);
  EXPECT_EQ(request.data[4], std::byte{0});
}

TEST_P(SoftReceive, AcceptsWhatHardwareMayVary) {
  Bytes marked = Sealed(Packet());
  marked[4] = 0xc0;  // By a switch, after the ICRC was made.
  const Bytes limited_member = With(2, 0x7f);
  const Bytes solicited_and_migrated = With(1, 0xc0);
  endpoint_.PostReceives(4);
  for (const Bytes& packet :
       {marked, limited_member, solicited_and_migrated, Sealed(Packet(), 200)}) {
    Inject(packet);
  }
  EXPECT_THAT(endpoint_.AwaitPayloads(4), ElementsAre("good", "good", "good", "good"));
}

TEST_P(SoftReceive, AccountsForEveryPacketOfAFloodAndTakesItInSmallTurns) {
  const Bytes packet = Sealed(Resized(4120));
  constexpr uint64_t kPackets = 6000;  // More than any receive buffer that the device asks for.
  for (uint64_t i = 0; i < kPackets; ++i) Inject(packet);
  EXPECT_TRUE(Eventually([&] {
    const uint64_t before = host_.Count(Counter::kDropNoReceiveBuffer);
    endpoint_.Turn();
    EXPECT_LE(host_.Count(Counter::kDropNoReceiveBuffer) - before, 200u);
    return AllDrops() == kPackets;
  }));
  EXPECT_GT(host_.Count(Counter::kDropNoReceiveBuffer), 0u);
  EXPECT_GT(host_.Count(Counter::kDropSocketOverflow), 0u);
}

INSTANTIATE_TEST_SUITE_P(Family, SoftReceive, ::testing::Bool(),
                         [](const auto& ipv6) { return ipv6.param ? "Ipv6" : "Ipv4"; });

TEST_F(SoftTest, AnIpv4GrhStartsWithJunkAndSurvivesAReclaim) {
  Host receiving(Soft(RandomLoopback()));
  Endpoint receiver(receiving, 2);
  Host first(Soft(RandomLoopback()));
  Host second(Soft(RandomLoopback()));
  const auto send_from = [&](Host& host) {
    const auto handle = host.Reach(receiving.address());
    Endpoint sender(host, 1);
    sender.Send(sender.MakeSend(*handle, receiver.qpn(), "x"));
    ASSERT_TRUE(IsReadable(receiver.channel.descriptor(), 20'000));
    receiver.channel.Progress(true, [](uint64_t) {});
  };
  receiver.PostReceives(2);
  send_from(first);
  ASSERT_TRUE(receiver.pair->ReclaimReceive(1));
  receiver.PostReceives(1);
  send_from(second);

  const auto received = receiver.AwaitReceived(2);
  ASSERT_EQ(received.size(), 2u);
  EXPECT_TRUE(device::ParseGrh(received[0].grh).source == first.address().gid);
  EXPECT_TRUE(device::ParseGrh(received[1].grh).source == second.address().gid);
  EXPECT_THAT(Bytes(received[0].grh, received[0].grh + 20), ::testing::Each(::testing::Ne(0)));
}

// Each burst is one datagram to the kernel, which gives all of it to the first packet's engine.
TEST_F(SoftTest, MergedPacketsReachEveryEngineWhileItSleeps) {
  constexpr size_t kEngines = 3;
  constexpr size_t kRounds = 30;
  constexpr size_t kEach = 20;
  Host receiving(Soft(RandomLoopback()), kEngines);
  Host sending(Soft(RandomLoopback()));
  const auto handle = sending.Reach(receiving.address());
  Endpoint sender(sending);
  std::deque<Endpoint> receivers;
  std::vector<std::jthread> engines;
  for (size_t engine = 0; engine < kEngines; ++engine) {
    Endpoint& receiver = receivers.emplace_back(receiving, kRounds * kEach, engine);
    receiver.PostReceives(receiver.depth);
    engines.emplace_back([&receiver, engine] {
      // Every engine gets a share of each burst, so none ends with another's packets unread.
      while (receiver.received.size() < receiver.depth) {
        ASSERT_TRUE(IsReadable(receiver.channel.descriptor(), 20'000));
        for (size_t before = -1; before != receiver.received.size();) {
          before = receiver.received.size();
          receiver.Turn();
        }
      }
      EXPECT_THAT(receiver.AwaitPayloads(0), ::testing::Each(Pattern(64, engine)));
    });
  }
  for (size_t round = 0; round < kRounds; ++round) {
    std::vector<device::SendRequest> burst;
    for (size_t i = 0; i < kEngines * kEach; ++i) {
      const size_t engine = (round + i) % kEngines;
      burst.push_back(sender.MakeSend(*handle, receivers[engine].qpn(), Pattern(64, engine)));
    }
    sender.SendAll(burst);
    sender.AwaitSent(burst.size());
  }
  engines.clear();
  for (const Counter drop : kDrops) EXPECT_EQ(receiving.Count(drop), 0u);
}

TEST_F(SoftTest, AnEngineThatFallsBehindCostsOnlyItsOwnPackets) {
  Host receiving(Soft(RandomLoopback()), 2);
  const auto handle = receiving.Reach(receiving.address());
  Endpoint awake(receiving, 4, 0);
  Endpoint behind(receiving, 4, 1);
  constexpr uint64_t kRounds = 400;
  const std::string payload = Pattern(4096, 0);
  for (uint64_t round = 0; round < kRounds; ++round) {
    awake.PostReceives(1);
    awake.SendAll({awake.MakeSend(*handle, awake.qpn(), payload),
                   awake.MakeSend(*handle, behind.qpn(), payload)});
    ASSERT_THAT(awake.AwaitPayloads(1), ElementsAre(payload));
  }
  const uint64_t dropped = receiving.Count(Counter::kDropSocketOverflow);
  EXPECT_GT(dropped, 0u);
  EXPECT_TRUE(Eventually([&] { return behind.Turn(), !IsReadable(behind.channel.descriptor()); }));
  EXPECT_EQ(receiving.Count(Counter::kDropNoReceiveBuffer), kRounds - dropped);
}

}  // namespace
}  // namespace rdmad::testing
