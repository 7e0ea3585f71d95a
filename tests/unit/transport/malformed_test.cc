// Packets are untrusted.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <vector>

#include "dataplane/transport/wire.h"
#include "tests/unit/transport/app.h"

namespace rdmad::transport::sim {
namespace {

// Each test spoils copies of the packets of a live exchange, which must not notice.
class MalformedTest : public testing::Test {
 protected:
  template <typename Spoil>
  void Exchange(Spoil spoil) {
    int packets_left = 60;
    cluster_.intercept = [&](const Packet& packet) {
      // Spoilt packets get answers, which must not be spoilt in turn for ever.
      if (--packets_left >= 0) cluster_.After(0s, [&, packet] { spoil(packet); });
      return false;
    };
    for (const uint32_t length : {0, 10, 200, 3000, 9000, 5}) sender_.Send(receiver_, length);
    cluster_.Finish(1s);
    for (const Record* record : sender_.sent()) EXPECT_TRUE(record->succeeded());
  }

  void Inject(const Packet& like, const std::vector<std::byte>& bytes) {
    cluster_.machine(like.to).Receive(World::HostOf(like.from), bytes);
    ++injected_;
  }

  uint64_t Total(uint64_t Statistics::*counter) const {
    return sender_.machine().statistics().*counter + receiver_.machine().statistics().*counter;
  }

  Cluster cluster_;
  App& sender_ = cluster_.AddApp({}, {.mtu = 512, .eager_bytes = 4000});
  App& receiver_ = cluster_.AddApp({}, {.mtu = 512, .eager_bytes = 4000});
  uint64_t injected_ = 0;
};

TEST_F(MalformedTest, OtherWireVersionsAreCountedAndDropped) {
  Exchange([this](Packet packet) {
    for (const int version : {0, wire::kVersion + 1, 255}) {
      packet.bytes[0] = static_cast<std::byte>(version);
      Inject(packet, packet.bytes);
    }
  });
  EXPECT_EQ(Total(&Statistics::drop_wire_version), injected_);
  EXPECT_EQ(Total(&Statistics::drop_duplicate), 0);
}

TEST_F(MalformedTest, TruncatedPacketsAreCountedAndDropped) {
  Exchange([this](const Packet& packet) {
    for (size_t size = 0; size < packet.bytes.size(); ++size) {
      Inject(packet, {packet.bytes.begin(), packet.bytes.begin() + size});
    }
  });
  // The few that end between two frames are sound.
  EXPECT_GT(Total(&Statistics::drop_malformed), injected_ * 99 / 100);
}

TEST_F(MalformedTest, RandomPacketsAreCountedAndDropped) {
  Exchange([this](const Packet& packet) {
    Random& random = cluster_.random;
    for (int i = 0; i < 300; ++i) {
      std::vector<std::byte> bytes(random.Between(sizeof(wire::Header) + 1, 700));
      for (std::byte& byte : bytes) byte = static_cast<std::byte>(random.Next());
      bytes[0] = std::byte{wire::kVersion};
      bytes[sizeof(wire::Header)] = static_cast<std::byte>(random.Between(0, 9));  // A frame type.
      Inject(packet, bytes);
    }
  });
  EXPECT_GT(Total(&Statistics::drop_malformed) + Total(&Statistics::drop_stale_stream),
            injected_ * 99 / 100);
}

// Only Opens are proven, so a changed packet that still makes sense is believed, and App's
// checks do not apply. This client asks only for one verdict a message and for its buffers' bounds.
class Credulous final : public Client {
 public:
  Credulous(World& world, Machine& machine, uint64_t incarnation)
      : world_(world),
        machine_(machine),
        endpoint_(machine.Use().Open(incarnation, *this, {.confirms = world.random.Chance(0.3)})) {
    for (int i = 0; i < 4; ++i) machine_.Use().Post(endpoint_, {{Lend(1000)}});
  }

  size_t outstanding() const { return messages_.size(); }

  void Send(const Remote& to, uint32_t length) {
    const auto& memory = messages_[++serial_] = std::vector<std::byte>(length);
    const Message message{.data = memory.data(), .length = length, .user_data = serial_};
    machine_.Use().Send(endpoint_, to, {&message, 1}, machine_.shared_hint());
  }

  void OnSent(const Message& message, const Verdict& /*verdict*/) override {
    world_.Check(messages_.erase(message.user_data) == 1, "a second verdict");
  }

  void OnDelivered(const Remote& sender, std::string_view /*name*/,
                   std::span<const Delivery> deliveries) override {
    for (const Delivery& each : deliveries) OnEmpty(*each.buffer, {&sender, each.length});
  }

  void OnEmpty(const Buffer& buffer, const Arrival& arrival) override {
    const auto held = buffers_.extract(buffer.user_data);
    if (held.empty()) return world_.Fail("a buffer came back twice");
    world_.Check(held.mapped().back() == kScribble, "a buffer was overrun");
    world_.Check(
        arrival.length <= buffer.length || arrival.announcement || arrival.result != Result::kOk,
        "a message is larger than its buffer");
    world_.After(world_.random.UpTo(50us), [this, buffer, arrival] {
      Transport& transport = machine_.Use();
      if (buffer.length == 1000) transport.Post(endpoint_, {{Lend(1000)}});
      if (arrival.announcement) transport.Claim(endpoint_, Lend(std::min(arrival.length, 8000U)));
      transport.Confirm(endpoint_, 1);
    });
  }

 private:
  Buffer Lend(uint32_t length) {
    auto& memory = buffers_[++serial_] = std::vector<std::byte>(length + 1, kScribble);
    return {memory.data(), length, world_.random.Chance(0.8), serial_};
  }

  World& world_;
  Machine& machine_;
  Endpoint& endpoint_;
  uint64_t serial_ = 0;
  std::map<uint64_t, std::vector<std::byte>> messages_;
  std::map<uint64_t, std::vector<std::byte>> buffers_;
};

TEST(MutationTest, ChangedPacketsLeaveTheTransportInServiceAndHoldingNothing) {
  uint64_t malformed = 0;
  for (uint64_t seed = 1; seed <= 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Cluster cluster(seed);
    Random& random = cluster.random;
    cluster.weather = {.jitter = 20us, .loss = 0.05};
    Machine& a = cluster.AddMachine(
        {.mtu = kMinMtu, .eager_bytes = 2000, .flow_slots = 2, .stash_slots = 8});
    Machine& b = cluster.AddMachine(
        {.mtu = kMinMtu, .eager_bytes = 2000, .flow_slots = 2, .stash_slots = 8});
    Credulous first(cluster, a, 1);
    Credulous second(cluster, b, 2);
    int mutations_left = random.Between(1, 100);
    cluster.intercept = [&](Packet packet) {
      if (!random.Chance(0.3) || --mutations_left < 0) return false;
      std::byte& byte = packet.bytes[random.Next() % std::min<size_t>(packet.bytes.size(), 120)];
      const int old = std::to_integer<int>(byte);
      byte = static_cast<std::byte>(random.OneOf({old + 1, old - 1, old ^ 4, old ^ 0x80, 0, 255}));
      cluster.After(random.UpTo(20us), [&cluster, packet] {
        cluster.machine(packet.to).Receive(World::HostOf(packet.from), packet.bytes);
      });
      return random.Chance(0.5);
    };
    for (int i = 0; i < 30; ++i) {
      first.Send({b.host(), 2}, random.Between(0, random.OneOf({50, 300, 9000})));
      second.Send({a.host(), 1}, random.Between(0, random.OneOf({50, 300, 9000})));
    }
    cluster.Check(
        cluster.RunUntil([&] { return first.outstanding() + second.outstanding() == 0; }, 200s),
        "a message got no verdict in time");
    mutations_left = 0;
    cluster.CheckAllIsForgotten();

    const Record& afterwards = cluster.AddApp(a).Send(cluster.AddApp(b), 5000);
    cluster.Settle(10s);
    EXPECT_TRUE(afterwards.succeeded());
    malformed += a.statistics().drop_malformed;
  }
  EXPECT_GT(malformed, 0);
}

}  // namespace
}  // namespace rdmad::transport::sim
