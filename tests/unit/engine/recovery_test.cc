// Stalls, parking, device errors, corrupt rings and removal.
#include <functional>
#include <map>
#include <random>
#include <set>

#include "tests/unit/engine/rig.h"

namespace rdmad::engine {
namespace {

using ::testing::Pair;

using Parking = EngineTest;
using DeviceErrors = EngineTest;
using CorruptRings = EngineTest;
using Removal = EngineTest;

TEST_F(Parking, IdleQueuesLeaveTheListAndADoorbellBringsOneBack) {
  Queue &a = Open(), &b = Open();
  const uint64_t peer = Connect(a, b);
  for (int round = 0; round < 100; ++round) loops_[0].KeepHouse();
  EXPECT_EQ(loops_[0].active_queue_pairs(), 0U);

  a.Send(peer);
  EXPECT_EQ(loops_[0].Turn(), 0U);
  loops_[0].Sleep();  // Only the doorbell's wake-up ends this.
  EXPECT_EQ(loops_[0].active_queue_pairs(), 1U);
  EXPECT_THAT(Drain(a), ElementsAre(Succeeded(1)));
}

TEST_F(Parking, QueueWithAnUnreadDoorbellStays) {
  Queue& a = Open();
  a.Receive();
  Doze();
  EXPECT_EQ(loops_[0].active_queue_pairs(), 1U);
  EXPECT_EQ(Count(Counter::kEngineSleeps), 0U);
}

TEST_F(Parking, PacketWakesTheEngineAndThenAnArmedClientOnce) {
  Queue& a = Open();
  a.Receive(2);
  Settle();
  Doze();
  ASSERT_TRUE(a.rings().Arm());
  for (int packet = 0; packet < 2; ++packet) {
    device_.InjectPacket({far_gid_, gid_, 9, a.spec.address.qpn});
    Settle();
  }
  EXPECT_TRUE(testing::Readable(a.parts().wake_socket));
  EXPECT_EQ(Count(Counter::kClientWakeups), 1U);
  EXPECT_EQ(a.Poll().size(), 2U);
}

TEST_F(Parking, FullCompletionRingStallsUntilTheClientPolls) {
  for (const uint32_t depth : {1, 2, 8}) {
    Queue& a = Open({.completion_depth = depth});
    const uint64_t peer = Connect(a, Open());
    for (int i = 0; i < 16; ++i) a.Send(peer);
    for (uint64_t done = 0; done < 16; done += depth) {
      Settle();
      Doze();
      EXPECT_EQ(loops_[0].active_queue_pairs(), 0U);
      const std::vector<Done> got = a.Poll();
      ASSERT_EQ(got.size(), depth);
      EXPECT_THAT(got.back(), Succeeded(done + depth));
    }
  }
  EXPECT_EQ(Count(Counter::kStallCompletionQueueFull), 15U + 7 + 1);
}

TEST_F(DeviceErrors, StaleCompletionsAreCountedAndChangeNothing) {
  Queue &a = Open(), &other = Open();
  device_.HoldSends();
  a.Send(Connect(a, other));
  a.Receive();
  other.Receive();
  Settle();
  const uint64_t first = FirstRequestId(a.spec.handle);
  const std::vector<uint64_t> ids = {first + kRequestStep,
                                     first - kRequestStep,
                                     (first + kRequestStep) | kReceiveBit,
                                     FirstRequestId(a.spec.handle - kSlots),
                                     FirstRequestId(other.spec.handle) | kReceiveBit,
                                     UINT64_MAX};
  for (const uint64_t id : ids) {
    device_.InjectCompletion(a.spec.address.qpn, {id, 0, device::kFlushed, /*halted=*/true});
  }
  EXPECT_THAT(Drain(a), IsEmpty());
  EXPECT_THAT(other.Poll(), IsEmpty());
  EXPECT_THAT(halted_, IsEmpty());
  EXPECT_EQ(Count(Counter::kStaleCompletions), ids.size());
  device_.ReleaseSends();
  EXPECT_THAT(Drain(a), ElementsAre(Succeeded(1)));
}

TEST_F(DeviceErrors, HaltFlushesEveryRequestOnceAndResetKeepsTheQueuePair) {
  Queue &a = Open(), &b = Open();
  const uint64_t to_b = Connect(a, b), to_a = Connect(b, a);
  device_.HoldSends();
  a.Receive();
  a.Send(to_b, "x", kUnsignalled);
  a.Send(AddPeer(a, {.gid = far_gid_, .qpn = 9}), "x", kUnsignalled);
  a.Send(to_b);
  Settle();
  device_.HaltQueuePair(a.spec.address.qpn);
  device_.ReleaseSends();
  EXPECT_THAT(Drain(a), ElementsAre(Failed(1, Cause::kFlushed), Failed(2, Cause::kFlushed)));

  b.Receive();
  a.Receive();
  a.Send(to_b, "posted during the reset");
  EXPECT_THAT(Drain(b), IsEmpty());
  Reset(a);
  EXPECT_THAT(Drain(a),
              ElementsAre(Failed(3, Cause::kFlushed), Failed(4, Cause::kFlushed), Succeeded(6)));
  b.Send(to_a, "answer");
  EXPECT_THAT(Texts(Drain(b)), ElementsAre("posted during the reset"));
  EXPECT_THAT(Texts(a.Poll()), ElementsAre("answer"));
  EXPECT_EQ(Count(Counter::kQueueResets), 1U);
  EXPECT_EQ(Count(Counter::kRequestsFlushed), 4U);
}

TEST_F(DeviceErrors, WorkThatAResetDiscardsIsFlushedWithinTheBudget) {
  Queue& a = Open({.send_depth = 256, .receive_depth = 256});
  const uint64_t waiting = AddPeer(a, {.gid = far_gid_, .qpn = 9});
  a.Receive(200);
  for (int i = 0; i < 200; ++i) a.Send(waiting, "x", kUnsignalled);
  Settle();
  // As on hardware that reports the first error and nothing after it.
  device_.InjectCompletion(a.spec.address.qpn, {FirstRequestId(a.spec.handle) | kReceiveBit, 0x51,
                                                device::kGeneralError, /*halted=*/true});
  EXPECT_THAT(Drain(a), ElementsAre(Failed(1, Cause::kDevice)));
  Reset(a);

  std::set<uint64_t> flushed;
  while (loops_[0].Turn() != 0) {
    const std::vector<Done> got = a.Poll();
    EXPECT_LE(got.size(), 2 * kBudget);
    for (const Done& done : got) {
      EXPECT_EQ(done.cause, Cause::kFlushed);
      EXPECT_TRUE(flushed.insert(done.user_data).second);
    }
  }
  EXPECT_EQ(flushed.size(), 399U);
  EXPECT_EQ(a.rings().send_room(), 256U);
}

TEST_F(DeviceErrors, FailedSendHasTheDevicesStatusAndSparesThoseBefore) {
  Queue &a = Open(), &b = Open();
  const uint64_t peer = Connect(a, b);
  device::PortState shrunk = Must(device_.QueryPort());
  shrunk.mtu = 8;
  device_.SetPort(shrunk);
  for (const char* text : {"fits", "does not fit", "fits"}) a.Send(peer, text);
  const std::vector<Done> got = Drain(a);
  ASSERT_THAT(got,
              ElementsAre(Succeeded(1), Failed(2, Cause::kDevice), Failed(3, Cause::kFlushed)));
  EXPECT_EQ(got[1].status, device::kLocalLengthError);
  EXPECT_NE(got[1].detail, 0U);
  EXPECT_THAT(halted_, ElementsAre(a.spec.handle));
}

TEST_F(DeviceErrors, BatchThatIsPartlyRefusedCompletesOnce) {
  Queue& a = Open();
  const uint64_t peer = Connect(a, Open());
  device_.RefuseSendsAfter(a.spec.address.qpn, 1);
  for (int i = 0; i < 3; ++i) a.Send(peer);
  Settle();
  Reset(a);
  a.Send(peer);
  EXPECT_THAT(Drain(a), ElementsAre(Failed(1, Cause::kFlushed), Failed(2, Cause::kFlushed),
                                    Failed(3, Cause::kFlushed), Succeeded(4)));
}

TEST_F(DeviceErrors, FailedResetOrBrokenCompletionQueueIsFatal) {
  Queue &a = Open(), &b = Open();
  a.Receive();
  device_.HaltQueuePair(a.spec.address.qpn);
  Settle();
  device_.FailNext(testing::FakeCall::kReset, absl::InternalError("no"));
  Reset(a);
  device_.BreakCompletionQueue(b.spec.address.qpn);
  Settle();
  EXPECT_THAT(failed_, ElementsAre(Pair(a.spec.handle, Failure::kDevice),
                                   Pair(b.spec.handle, Failure::kDevice)));
  EXPECT_EQ(a.rings().failure(), Failure::kDevice);
  EXPECT_EQ(b.rings().failure(), Failure::kDevice);
  EXPECT_EQ(Count(Counter::kRingViolations), 0U);
}

TEST_F(CorruptRings, FailThatQueueAndNoOther) {
  const std::vector<std::pair<std::function<void(Queue&)>, Failure>> cases = {
      {[](Queue& queue) { queue.header().send_doorbell += uint64_t{17} << 32; },
       Failure::kBadDoorbell},
      {[](Queue& queue) { queue.header().receive_doorbell ^= 1; }, Failure::kBadDoorbell},
      {[](Queue& queue) { queue.Post(rings::SendEntry{.opcode = rings::Opcode::kReceive}); },
       Failure::kBadEntry},
      {[](Queue& queue) { queue.Post(rings::SendEntry{.flags = 0x80}); }, Failure::kBadEntry},
      {[](Queue& queue) {
         queue.completion_header().doorbell += uint64_t{5} << 32;
         queue.Send(rings::kNoPeer);
       },
       Failure::kBadCompletionDoorbell}};
  Queue& healthy = Open();
  for (const auto& [corrupt, failure] : cases) {
    Queue& victim = Open();
    corrupt(victim);
    Settle();
    EXPECT_EQ(victim.rings().failure(), failure);
    EXPECT_TRUE(testing::Readable(victim.parts().wake_socket));
    const uint64_t request = healthy.Send(ConnectLocally(healthy, victim));
    EXPECT_THAT(Drain(healthy), ElementsAre(Succeeded(request)));
    EXPECT_THAT(std::exchange(failed_, {}), ElementsAre(Pair(victim.spec.handle, failure)));
  }
  EXPECT_EQ(Count(Counter::kRingViolations), cases.size());
  Doze();
  EXPECT_EQ(loops_[0].active_queue_pairs(), 0U);
}

TEST_F(Removal, WhatTheDeviceStillReadsIsKeptAlive) {
  Queue& a = Open();
  const uint64_t peer = Connect(a, a);
  device_.HoldSends();
  a.Send(peer);
  a.Send(AddPeer(a, {.gid = far_gid_, .qpn = 9}));
  a.Receive();
  Settle();
  EXPECT_THAT(loops_[0].UsersOf(a.parts().region), ElementsAre(a.spec.handle));

  KeepAlive keep_alive = loops_[0].RemoveQueuePair(a.spec.handle);
  loops_[0].RemoveRegion(a.parts().region);
  PeersOf(a).Remove(peer);
  EXPECT_EQ(a.rings().failure(), Failure::kDeleted);
  device_.ReleaseSends();
  EXPECT_THAT(Drain(a), IsEmpty());
  EXPECT_EQ(Count(Counter::kStaleCompletions), 2U);
  EXPECT_EQ(device_.counts().address_handles + device_.counts().memory_regions, 2U);

  a.spec.device = nullptr;
  keep_alive.clear();
  EXPECT_EQ(device_.counts().address_handles + device_.counts().memory_regions, 0U);
}

TEST_F(Removal, SendersMemoryLastsUntilTheOtherEngineHasCopiedIt) {
  Queue &a = Open(), &b = Open({.engine = 1});
  b.Receive();
  a.Send(ConnectLocally(a, b), "last words");
  loops_[0].Turn();
  loops_[0].RemoveRegion(a.parts().region);
  Remove(a);
  EXPECT_EQ(device_.counts().memory_regions, 2U);
  EXPECT_THAT(Texts(Drain(b)), ElementsAre("last words"));
  EXPECT_EQ(device_.counts().memory_regions, 1U);
}

// --gtest_shuffle --gtest_random_seed=N chooses other seeds.
class RandomOperations : public EngineTest, public ::testing::WithParamInterface<uint32_t> {
 protected:
  struct Link {
    size_t to;
    uint64_t peer;
    bool local;
  };
  struct Client {
    Queue* queue;
    std::vector<Link> links;
    std::set<uint64_t> owed;  // Receives and signalled sends.
    uint64_t last_send = 0;
  };

  RandomOperations() {
    SetPeerLimit(3);
    for (const QueueOptions& options :
         {QueueOptions{128, 128}, QueueOptions{4, 2, 0, 8}, QueueOptions{16, 16, 1}}) {
      clients_.push_back({&Open(options)});
    }
    for (Client& client : clients_) {
      for (size_t i = 0; i < 2 * clients_.size(); ++i) {
        const uint64_t peer = AddPeer(*client.queue, clients_[i / 2].queue->spec.address);
        client.links.push_back({i / 2, peer, i % 2 == 0});
      }
    }
  }

  uint32_t Below(size_t limit) { return random_() % limit; }

  void Step() {
    Client& client = clients_[Below(clients_.size())];
    Queue& queue = *client.queue;
    const Link& link = client.links[Below(client.links.size())];
    const uint32_t dice = Below(200);
    if (dice < 40) {
      const uint32_t count = std::min(1U << Below(7), queue.rings().send_room());
      for (uint32_t i = 0; i < count; ++i) Send(client, client.links[Below(client.links.size())]);
    } else if (dice < 60) {
      for (size_t n = Below(queue.free_buffers() + 1); n != 0; --n) {
        queue.Receive();
        client.owed.insert(++posted_[&queue]);
      }
    } else if (dice < 90) {
      Poll(client);
    } else if (dice < 150) {
      LoopOf(queue).Turn();
    } else if (dice < 160) {
      LoopOf(queue).KeepHouse();
    } else if (dice < 166) {
      Doze(queue.engine);
    } else if (dice < 184) {
      Answer();
    } else if (dice < 190) {
      device_.ReleaseSends();
    } else if (dice < 192) {
      device_.HoldSends();
    } else if (dice < 195) {
      PeersOf(queue).SetRoute(link.peer,
                              dice < 194 ? PeerRoute{} : UnreachableFor(std::chrono::hours(1)));
    } else if (dice < 198) {
      device_.InjectPacket({far_gid_, far_gid_, 9, queue.spec.address.qpn});
    } else if (dice < 199) {
      device_.HaltQueuePair(queue.spec.address.qpn);
    } else {
      device_.RefuseSendsAfter(queue.spec.address.qpn, Below(8));
    }
  }

  void Send(Client& client, const Link& link) {
    Queue& queue = *client.queue;
    const bool signalled = queue.rings().send_room() == 1 || Below(4) == 0;
    const uint64_t number = ++posted_[&queue];
    queue.Send(link.peer, std::to_string(link.peer) + " " + std::to_string(number),
               signalled ? rings::kSignalled : kUnsignalled);
    if (signalled) client.owed.insert(number);
  }

  void Poll(Client& client) {
    for (const Done& done : client.queue->Poll()) {
      const bool owed = client.owed.erase(done.user_data) == 1;
      if (done.opcode == rings::Opcode::kSend) {
        EXPECT_TRUE(owed || done.status != device::kSuccess);
        EXPECT_GT(done.user_data, std::exchange(client.last_send, done.user_data));
        continue;
      }
      EXPECT_TRUE(owed);
      if (done.status != device::kSuccess) continue;
      const size_t space = done.text.find(' ');
      const uint64_t number = std::stoull(done.text.substr(space + 1));
      EXPECT_GT(number, std::exchange(last_heard_[done.text.substr(0, space)], number));
    }
  }

  // Does what the engines have asked of the control plane.
  void Answer() {
    for (const Client& client : clients_) {
      if (std::ranges::count(halted_, client.queue->spec.handle) != 0) Reset(*client.queue);
      for (const Link& link : client.links) {
        if (std::erase(wanted_, link.peer) == 0) continue;
        const Queue& to = *clients_[link.to].queue;
        PeersOf(*client.queue).SetRoute(link.peer, link.local ? LocalRoute(to) : DeviceRoute(to));
      }
    }
  }

  const uint32_t seed_ =
      GetParam() +
      (GTEST_FLAG_GET(shuffle) ? ::testing::UnitTest::GetInstance()->random_seed() : 0);
  std::mt19937 random_{seed_};
  std::vector<Client> clients_;
  std::map<const Queue*, uint64_t> posted_;
  std::map<std::string, uint64_t> last_heard_;  // By peer id.
};

TEST_P(RandomOperations, CompleteEveryRequestOnceAndKeepEachPeersOrder) {
  SCOPED_TRACE("seed " + std::to_string(seed_));
  for (int step = 0; step < 10'000 && !HasFailure(); ++step) Step();

  device_.ReleaseSends();
  for (int round = 0; round < 200; ++round) {
    Answer();
    Settle();
    for (Client& client : clients_) {
      Poll(client);
      if (round > 150) device_.HaltQueuePair(client.queue->spec.address.qpn);  // Ends receives.
    }
  }
  uint64_t posted = 0;
  for (const Client& client : clients_) {
    EXPECT_THAT(client.owed, IsEmpty());
    posted += posted_[client.queue];
  }
  EXPECT_EQ(Count(Counter::kDatagramsSent) + Count(Counter::kDatagramsReceived) +
                Count(Counter::kRequestsRefused) + Count(Counter::kRequestsFlushed),
            posted);
  EXPECT_THAT(failed_, IsEmpty());
  EXPECT_GT(Count(Counter::kDatagramsLocal), 0U);
  EXPECT_GT(Count(Counter::kDatagramsReceived), Count(Counter::kDatagramsLocal));
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomOperations, ::testing::Range(1U, 9U));

}  // namespace
}  // namespace rdmad::engine
