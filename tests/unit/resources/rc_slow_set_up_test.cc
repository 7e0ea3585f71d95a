// Links without UD whose set-up is slow, as with a far directory or a busy host.
#include <thread>

#include "tests/unit/resources/rc_fabric.h"

namespace rdmad::resources {
namespace {

// A signal that `passes` refuses is lost. It may block.
class FilteredRelay final : public directory::Relay {
 public:
  FilteredRelay(Daemon& daemon, std::function<bool(const RcSignal&)> passes)
      : daemon_(daemon), passes_(std::move(passes)) {
    daemon.host->rc().SetRelay(this);
  }
  ~FilteredRelay() override { daemon_.host->rc().SetRelay(nullptr); }

  absl::Status Send(std::span<const directory::RelayMessage> messages) override {
    if (!passes_(*RcSignal::Parse(std::as_bytes(std::span(messages[0].payload)))))
      return absl::OkStatus();
    return daemon_.directory->relay().Send(messages);
  }
  std::unique_ptr<directory::Subscription> Listen(const std::string& channel,
                                                  Listener listener) override {
    return daemon_.directory->relay().Listen(channel, std::move(listener));
  }

 private:
  Daemon& daemon_;
  const std::function<bool(const RcSignal&)> passes_;
};

class SlowSetUp : public RcFabric {
 protected:
  void FilterSignals(Daemon& from, const std::function<bool(const RcSignal&)>& passes) {
    relays_.emplace_back(from, passes);
  }

 private:
  std::list<FilteredRelay> relays_;
};

TEST_F(SlowSetUp, TheEndThatAcceptsSendsNothingUntilTheOtherHasConnected) {
  Daemon& near = Start(Profile::kMana);
  Daemon& far = Start(Profile::kMana);
  const auto open = std::make_shared<std::atomic<bool>>(false);
  FilterSignals(far, [open](const RcSignal&) { return open->load(); });
  LargeClient ann(near, "ann");
  LargeClient bob(far, "bob");
  ann.ReceiveBytes(1);
  bob.ReceiveBytes(1);
  ann.SendBytes(near.Find(ann, "bob").id, 1);
  ASSERT_TRUE(Eventually([&] { return far.host.Count("rc_links_opened") == 1; }));
  bob.SendBytes(far.Find(bob, "ann").id, 1);
  ASSERT_TRUE(Eventually([&] { return far.host.Count("packets_sent") >= 2; }));
  *open = true;
  for (LargeClient* client : {&ann, &bob}) {
    for (const Done& done : client->Await(2)) EXPECT_EQ(done.status, 0);
  }
  EXPECT_EQ(far.host.Count("rc_links_failed"), 0U);
  EXPECT_EQ(far.host.Count("drop_malformed"), 0U);
}

TEST_F(SlowSetUp, BothEndsMayAskAtTheSameMoment) {
  Daemon& near = Start(Profile::kMana);
  Daemon& far = Start(Profile::kMana);
  // Neither's request leaves until both have one.
  const auto signals = std::make_shared<std::atomic<int>>(0);
  for (Daemon& each : daemons_) {
    FilterSignals(each, [signals](const RcSignal&) {
      ++*signals;
      return Eventually([&] { return *signals >= 2; });
    });
  }
  LargeClient ann(near, "ann");
  LargeClient bob(far, "bob");
  ann.ReceiveBytes(100'000);
  bob.ReceiveBytes(100'000);
  ann.SendBytes(near.Find(ann, "bob").id, 100'000);
  bob.SendBytes(far.Find(bob, "ann").id, 100'000);
  for (LargeClient* client : {&ann, &bob}) {
    for (const Done& done : client->Await(2)) EXPECT_EQ(done.status, 0);
  }
  EXPECT_TRUE(ann.Holds(bob, 100'000) && bob.Holds(ann, 100'000));
  for (Daemon& each : daemons_) {
    EXPECT_TRUE(Eventually([&] { return each.host.Count("open_rc_links") == 1; }));
  }
}

TEST_F(SlowSetUp, ALinkThatTheOtherEndNeverConnectsIsGivenUp) {
  Daemon& near = Start(Profile::kMana);
  Daemon& far = Start(Profile::kMana);
  FilterSignals(near, [](const RcSignal& signal) {
    return signal.kind == RcSignal::Kind::kRequest && signal.serial == 1;
  });
  FilterSignals(far, [](const RcSignal&) { return false; });
  LargeClient ann(near, "ann");
  const LargeClient bob(far, "bob");
  ann.SendBytes(near.Find(ann, "bob").id, 1);
  ASSERT_TRUE(Eventually([&] { return far.host.Count("rc_links_opened") == 1; }));
  EXPECT_TRUE(Eventually([&] { return far.devices[0]->counts().queue_pairs == 0; }));
}

TEST_F(SlowSetUp, AFullPoolServesEveryPeerThoughSignalsTakeLongerThanATurn) {
  Daemon& hub = Start(Profile::kMana, {.rc_links = 2});
  FilterSignals(hub, [](const RcSignal&) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
    return true;
  });
  LargeClient centre(hub, "centre");
  std::deque<LargeClient> peers;
  for (size_t i = 0; i < 6; ++i) peers.emplace_back(Start(Profile::kMana), "p" + std::to_string(i));
  for (size_t i = 0; i < peers.size(); ++i) {
    centre.ReceiveBytes(1, i);
    peers[i].SendBytes(daemons_[i + 1].Find(peers[i], "centre").id, 1);
  }
  for (LargeClient& peer : peers) EXPECT_EQ(peer.Await(1)[0].status, 0);
}

TEST_F(SlowSetUp, APeerThatIsToldToWaitKeepsItsPlace) {
  Daemon& near = Start(Profile::kMana);
  Daemon& far = Start(Profile::kMana);
  const auto requests = std::make_shared<std::atomic<int>>(0);
  FilterSignals(near, [requests](const RcSignal& signal) {
    EXPECT_EQ(signal.serial, 1U);
    ++*requests;
    return true;
  });
  LargeClient ann(near, "ann");
  LargeClient bob(far, "bob");
  far.devices[0]->SetNeighbour(ann.address().gid, Neighbour::kBlocked);
  bob.ReceiveBytes(1);
  ann.SendBytes(near.Find(ann, "bob").id, 1);
  // They are a second apart, and a silent peer is given four.
  EXPECT_TRUE(Eventually([&] { return *requests >= 6; }));
  far.devices[0]->SetNeighbour(ann.address().gid, Neighbour::kReachable);
  EXPECT_EQ(ann.Await(1)[0].status, 0);
}

}  // namespace
}  // namespace rdmad::resources
