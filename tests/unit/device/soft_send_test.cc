// What the soft device puts on the wire, and how it copes when the kernel will not take it.
#include <netinet/udp.h>
#include <sys/socket.h>

#include <set>

#include "dataplane/device/soft/icrc.h"
#include "dataplane/device/soft/sockets.h"
#include "tests/support/fake_device.h"
#include "tests/unit/device/soft_harness.h"

namespace rdmad::testing {
namespace {

namespace soft = device::soft;
using Bytes = std::vector<uint8_t>;
using ::testing::ElementsAre;

struct Datagram {
  Bytes bytes;
  uint16_t source_port = 0;
  int traffic_class = -1;
  int hop_limit = -1;
  int segment_bytes = 0;
};

// A plain UDP socket in a peer's place.
class Listener {
 public:
  explicit Listener(const std::string& ip, uint16_t port = soft::kRocePort)
      : gid_(MakeGid(ip)), socket_(socket(gid_.IsIpv4() ? AF_INET : AF_INET6, SOCK_DGRAM, 0)) {
    const int on = 1;
    const int level = gid_.IsIpv4() ? SOL_IP : SOL_IPV6;
    setsockopt(socket_.get(), level, gid_.IsIpv4() ? IP_RECVTOS : IPV6_RECVTCLASS, &on, sizeof on);
    setsockopt(socket_.get(), level, gid_.IsIpv4() ? IP_RECVTTL : IPV6_RECVHOPLIMIT, &on,
               sizeof on);
    setsockopt(socket_.get(), SOL_UDP, UDP_GRO, &on, sizeof on);
    const auto address = soft::SocketAddress::From(gid_, port, 0);
    EXPECT_EQ(bind(socket_.get(), &address.any, address.size()), 0);
  }

  Address address() const { return {.gid = gid_}; }

  Datagram Read() const {
    Datagram datagram{.bytes = Bytes(65536)};
    soft::SocketAddress sender{};
    iovec data{datagram.bytes.data(), datagram.bytes.size()};
    alignas(cmsghdr) std::array<char, 128> control;
    msghdr message{&sender, sizeof sender, &data, 1, control.data(), control.size()};
    EXPECT_TRUE(IsReadable(socket_.get(), 20'000));
    const ssize_t size = recvmsg(socket_.get(), &message, MSG_DONTWAIT);
    if (size < 0) return {};
    datagram.bytes.resize(size);
    datagram.source_port = sender.port();
    for (cmsghdr* c = CMSG_FIRSTHDR(&message); c != nullptr; c = CMSG_NXTHDR(&message, c)) {
      int value = *CMSG_DATA(c);  // IP_TOS is one byte.
      if (c->cmsg_len == CMSG_LEN(sizeof value)) std::memcpy(&value, CMSG_DATA(c), sizeof value);
      if (c->cmsg_level == SOL_UDP) {
        datagram.segment_bytes = value;
      } else if (c->cmsg_type == IP_TTL || c->cmsg_type == IPV6_HOPLIMIT) {
        datagram.hop_limit = value;
      } else {
        datagram.traffic_class = value;
      }
    }
    return datagram;
  }

 private:
  const Gid gid_;
  const os::Descriptor socket_;
};

std::vector<device::SendRequest> Burst(Endpoint& sender, const device::AddressHandle& handle,
                                       uint32_t qpn, const std::vector<std::string>& payloads) {
  std::vector<device::SendRequest> burst;
  burst.reserve(payloads.size());
  for (const std::string& payload : payloads)
    burst.push_back(sender.MakeSend(handle, qpn, payload));
  return burst;
}

TEST_F(SoftNetworkTest, LaysOutAPacketAsTheStandardSays) {
  Host host(Soft("127.0.0.1"));
  const Listener peer("127.0.0.2");
  const auto handle = host.Reach(peer.address(), {.flow_label = 0x12345});
  Endpoint sender(host);
  device::SendRequest request = sender.MakeSend(*handle, 0xabcdef, "hi");
  request.has_immediate = true;
  request.immediate = 0xdeadbeef;
  sender.Send(request);

  Bytes expected = {0x65, 0x20, 0xff, 0xff, 0,    0xab, 0xcd, 0xef, 0, 0,    0,
                    0,    0x11, 0x11, 0x11, 0x11, 0,    0,    0,    0, 0xde, 0xad,
                    0xbe, 0xef, 'h',  'i',  0,    0,    0,    0,    0, 0};
  soft::StoreBig32(&expected[16], sender.qpn());
  soft::Icrc({host.address().gid, peer.address().gid, 0xe341}, 32).Seal(expected.data(), 0);
  const Datagram datagram = peer.Read();
  EXPECT_EQ(datagram.bytes, expected);
  EXPECT_EQ(datagram.source_port, 0xe341);
  EXPECT_EQ(handle->udp_source_port(), 0xe341);
}

TEST_F(SoftNetworkTest, RoutesThatShareAPortKeepTheirOwnClassAndHopLimit) {
  AddIpv6Address("2001:db8::1", "lo");
  AddIpv6Address("2001:db8::2", "lo");
  for (const auto& [from, to] :
       {std::pair{"127.0.0.1", "127.0.0.2"}, std::pair{"2001:db8::1", "2001:db8::2"}}) {
    Host host(Soft(from));
    const Listener peer(to);
    const auto first =
        host.Reach(peer.address(), {.flow_label = 1, .traffic_class = 0x68, .hop_limit = 9});
    const auto second = host.Reach(peer.address(), {.flow_label = 1, .traffic_class = 0xb8});
    Endpoint sender(host);
    for (const size_t count : {1, 3}) {
      const std::vector<std::string> payloads(count, "x");
      sender.SendAll(Burst(sender, *first, 5, payloads));
      sender.SendAll(Burst(sender, *second, 5, payloads));
      for (const auto& [traffic_class, hop_limit] : {std::pair{0x6a, 9}, std::pair{0xba, 64}}) {
        const Datagram datagram = peer.Read();
        EXPECT_EQ(datagram.source_port, 0xc001) << from;
        EXPECT_EQ(datagram.traffic_class, traffic_class) << from;
        EXPECT_EQ(datagram.hop_limit, hop_limit) << from;
      }
    }
  }
}

TEST_F(SoftTest, SendsABurstInOneCallWithTheIdsThatTheKernelWillGiveIt) {
  Host host(Soft(RandomLoopback()));
  const Listener peer(RandomLoopback());
  const auto handle = host.Reach(peer.address());
  Endpoint sender(host);
  std::vector<std::string> payloads(63, Pattern(64, 0));
  payloads.emplace_back("tail");
  sender.SendAll(Burst(sender, *handle, 5, payloads));

  const Datagram datagram = peer.Read();
  ASSERT_EQ(datagram.segment_bytes, 88);
  ASSERT_EQ(datagram.bytes.size(), 63 * 88 + 28u);
  Bytes resealed = datagram.bytes;
  for (size_t i = 0; i < 64; ++i) {
    EXPECT_EQ(soft::LoadBig32(&resealed[i * 88 + 8]), i) << "the PSN";
    soft::Icrc({host.address().gid, peer.address().gid, datagram.source_port}, i < 63 ? 88 : 28)
        .Seal(&resealed[i * 88], i);
  }
  EXPECT_EQ(datagram.bytes, resealed);
}

// A device that sends to itself.
class SoftSend : public SoftNetworkTest {
 protected:
  void SetUp() override {
    SoftNetworkTest::SetUp();
    if (!IsSkipped()) host_.emplace(Soft("127.0.0.1"));
  }

  void ExpectDelivery(const device::AddressHandle& handle,
                      const std::vector<std::string>& payloads) {
    Endpoint endpoint(*host_, payloads.size());
    endpoint.PostReceives(payloads.size());
    endpoint.SendAll(Burst(endpoint, handle, endpoint.qpn(), payloads));
    EXPECT_EQ(endpoint.AwaitPayloads(payloads.size()), payloads);
  }

  std::optional<Host> host_;
};

TEST_F(SoftSend, SplitsABurstThatOneDatagramCannotHold) {
  std::vector<std::string> payloads(40);
  for (uint32_t i = 0; i < payloads.size(); ++i) payloads[i] = Pattern(4096, i);
  ExpectDelivery(*host_->Reach(host_->address()), payloads);
  EXPECT_EQ(host_->Count(Counter::kRetryWithoutOffload), 0u);
}

TEST_F(SoftSend, UsesAnotherPortWhileItsOwnIsTaken) {
  std::optional<Listener> squatter(std::in_place, "127.0.0.1", 0xc001);
  const auto handle = host_->Reach(host_->address(), {.flow_label = 1});
  EXPECT_NE(handle->udp_source_port(), 0xc001);
  ExpectDelivery(*handle, {"x"});
  squatter.reset();
  EXPECT_EQ(host_->Reach(host_->address(), {.flow_label = 1})->udp_source_port(), 0xc001);
}

TEST_F(SoftSend, BoundsItsSocketsAndGivesThemBack) {
  std::vector<std::unique_ptr<device::AddressHandle>> handles;
  std::set<uint16_t> ports;
  for (uint32_t label = 1; label <= 300; ++label) {
    handles.push_back(host_->Reach(host_->address(), {.flow_label = label}));
    ports.insert(handles.back()->udp_source_port());
  }
  EXPECT_EQ(ports.size(), soft::SendSocketPool::kMaxSockets + 1);
  ExpectDelivery(*handles.back(), {"a", "b"});
  handles.clear();
  EXPECT_EQ(host_->Reach(host_->address(), {.flow_label = 500})->udp_source_port(),
            UdpSourcePort(500));
}

TEST_F(SoftSend, FallsBackOnceWhenSegmentationIsRefused) {
  const auto handle = host_->Reach(host_->address());
  // The kernel does not segment for a socket that sends no checksums.
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    soft::SocketAddress bound{};
    socklen_t size = sizeof bound;
    const int on = 1;
    if (getsockname(descriptor, &bound.any, &size) == 0 && bound.is_ipv4() &&
        bound.port() == handle->udp_source_port()) {
      ASSERT_EQ(setsockopt(descriptor, SOL_SOCKET, SO_NO_CHECK, &on, sizeof on), 0);
    }
  }
  ExpectDelivery(*handle, {"a", "b", "c"});
  ExpectDelivery(*handle, {"d", "e", "f"});
  EXPECT_EQ(host_->Count(Counter::kRetryWithoutOffload), 1u);
}

TEST_F(SoftSend, AFailedSendFailsAlone) {
  Route nowhere = host_->RouteTo(host_->address());
  nowhere.destination = MakeGid("203.0.113.9");
  Shell("ip route add 203.0.113.9 dev lo");
  const auto unroutable = host_->domain->CreateAddressHandle(nowhere).value();
  Shell("ip route delete 203.0.113.9");
  const auto self = host_->Reach(host_->address());
  Endpoint endpoint(*host_, 4);
  endpoint.PostReceives(1);
  std::vector burst = Burst(endpoint, *unroutable, 5, {"a", "b"});
  burst[0].signalled = false;
  burst.push_back(endpoint.MakeSend(*self, endpoint.qpn(), Pattern(4097, 0)));
  burst.push_back(endpoint.MakeSend(*self, endpoint.qpn(), "fine"));
  endpoint.SendAll(burst);

  std::vector<std::tuple<uint8_t, uint32_t, bool>> results;
  for (const auto& sent : endpoint.AwaitSent(4)) {
    results.emplace_back(sent.status, sent.vendor_error, sent.halted);
  }
  EXPECT_THAT(results, ElementsAre(std::tuple(device::kGeneralError, ENETUNREACH, false),
                                   std::tuple(device::kGeneralError, ENETUNREACH, false),
                                   std::tuple(device::kLocalLengthError, EMSGSIZE, false),
                                   std::tuple(device::kSuccess, 0, false)));
  EXPECT_THAT(endpoint.AwaitPayloads(1), ElementsAre("fine"));
}

TEST_F(SoftSend, AFullSocketDelaysSendsAndLosesNone) {
  constexpr uint32_t kPackets = 1500;
  Host receiving(Soft("127.0.0.2"));
  const auto handle = host_->Reach(receiving.address());
  Endpoint sender(*host_, kPackets);
  Endpoint receiver(receiving, kPackets);
  receiver.PostReceives(kPackets);
  // Packets that wait in a slow queue still count against their socket.
  Shell("tc qdisc add dev lo root tbf rate 1mbit burst 128k limit 64m");
  for (uint32_t i = 0; i < kPackets; ++i) {
    sender.Send(sender.MakeSend(*handle, receiver.qpn(), Pattern(4096, i)));
  }
  EXPECT_GT(host_->Count(Counter::kStallSocketFull), 0u);
  {
    Endpoint leaves_while_stalled(*host_, 1);
    leaves_while_stalled.Send(leaves_while_stalled.MakeSend(*handle, 5, "x"));
  }

  Shell("tc qdisc change dev lo root tbf rate 200mbit burst 128k limit 64m");
  // The sender runs only when its descriptor asks.
  ASSERT_TRUE(Eventually([&] {
    if (IsReadable(sender.channel.descriptor())) sender.Turn();
    receiver.Turn();
    const uint64_t overflow = receiving.Count(Counter::kDropSocketOverflow);
    return receiver.received.size() + overflow >= kPackets;
  }));
  const auto sent = sender.AwaitSent(kPackets);
  ASSERT_EQ(sent.size(), kPackets);
  for (uint32_t i = 0; i < kPackets; ++i) {
    ASSERT_EQ(sent[i].id, Endpoint::kFirstSendId + i);
    ASSERT_EQ(sent[i].status, device::kSuccess);
  }
  EXPECT_FALSE(IsReadable(sender.channel.descriptor()));
}

}  // namespace
}  // namespace rdmad::testing
