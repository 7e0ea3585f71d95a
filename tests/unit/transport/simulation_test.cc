// Thousands of random worlds. App checks the contract in each. RDMAD_SEED=N replays one, and
// RDMAD_SEEDS=N runs that many of each kind.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "tests/unit/transport/app.h"
#include "tests/unit/transport/seeds.h"

namespace rdmad::transport::sim {
namespace {

constexpr uint64_t kSeedsOfEachKind = 500;
constexpr Time kTimeout = Config().timeout;

struct Kind {
  const char* name;
  bool huge_messages = false;
  bool partitions = false;
  bool deaths = false;
  bool rc = false;
  bool moves = false;
  bool rails = false;
};

void PrintTo(const Kind& kind, std::ostream* out) { *out << kind.name; }

// What the seeds of one kind have met, to show that they reach what they are meant to test.
struct Coverage {
  std::map<Result, uint64_t> verdicts;
  uint64_t unknown_outcomes = 0;
  uint64_t packets_lost = 0;
  uint64_t flow_pool_stalls = 0;
  uint64_t stash_drops = 0;
  uint64_t rc_bytes = 0;
  uint64_t unclaimed = 0;
};

class Scenario {
 public:
  Scenario(const Kind& kind, uint64_t seed) : kind_(kind), cluster_(seed) {}

  // False if a check failed.
  bool Run(Coverage& coverage) {
    ChooseWeather();
    end_of_plans_ = cluster_.now() + horizon_;
    AddHosts();
    for (uint32_t i = random_.Between(2, 12); i > 0; --i) Sometime([this] { SendBurst(); });
    if (kind_.huge_messages) Sometime([this] { SendHuge(); });
    if (kind_.partitions) PlanPartitions();
    if (kind_.rails) PlanRailFaults();
    if (kind_.deaths) {
      for (uint32_t i = random_.Between(1, 4); i > 0; --i) Sometime([this] { Kill(); });
    }
    for (uint32_t i = kind_.moves ? random_.Between(1, 3) : 0; i > 0; --i) {
      Sometime([this] { Disturb(live_[PickPair().first]->machine()); });
    }
    cluster_.RunFor(horizon_);
    // Thousands of chunks crawl at 30% loss and a round trip of 0.2 s.
    cluster_.Settle((kind_.huge_messages ? 300 : 60) * kTimeout +
                    4 * messages_ * slowest_receiver_);
    cluster_.RunUntil([this] { return cuts_to_come_ == 0; }, 10 * kTimeout);

    // Whatever has happened, those who are left can talk again.
    cluster_.weather = {};
    cluster_.RunFor(random_.OneOf<Time>({0s, kTimeout / 2, 3 * kTimeout}));
    const auto [from, to] = PickPair();
    const Record& last = live_[from]->Send(*live_[to], 0);
    cluster_.Finish(60 * kTimeout);
    cluster_.Check(last.succeeded(), "a message failed after the trouble was over");
    Tally(coverage);
    return !cluster_.failed();
  }

 private:
  void ChooseWeather() {
    Weather& weather = cluster_.weather;
    weather.latency = random_.OneOf<Time>({2us, 20us, 300us, 20ms});
    weather.jitter = weather.latency * random_.OneOf({0, 0, 1, 8});
    weather.path_skew = weather.latency * random_.OneOf({0, 0, 1});
    weather.loss = random_.OneOf({0.0, 0.0, 0.01, 0.05, 0.15, 0.3});
    weather.bursts = weather.loss < 0.1 ? random_.OneOf({0.0, 0.01}) : 0;
    weather.duplicates = random_.OneOf({0.0, 0.0, 0.02, 0.3});
    weather.stragglers = random_.OneOf({0.0, 0.0, 0.005, 0.05});
    weather.straggle = random_.OneOf<Time>({5ms, 200ms, kTimeout / 2});
    weather.no_room = random_.OneOf({0.0, 0.0, 0.05, 0.5});
    weather.link_delay = random_.OneOf<Time>({0us, 50us, 10ms, 1s});
    weather.scarce_paths = random_.Chance(0.3);
    weather.poll_delay = random_.OneOf<Time>({1us, 1us, 30us, 1ms});
    if (kind_.rc) weather.rc_failures = random_.OneOf({0.0, 0.02, 0.3});
    horizon_ = random_.OneOf<Time>(
        {10 * weather.latency, 300 * weather.latency, kTimeout / 4, 3 * kTimeout, 15 * kTimeout});
  }

  void AddHosts() {
    const uint32_t before_wrap = random_.OneOf({0U, 0U, random_.Between(1, 4), 40U, 700U});
    for (uint32_t i = random_.Between(2, 4); i > 0; --i) {
      Machine& machine = cluster_.AddMachine({
          .mtu = kind_.huge_messages ? random_.OneOf({kMinMtu, 300U})
                                     : random_.OneOf({kMinMtu, 512U, 1024U, 4096U}),
          .eager_bytes = random_.OneOf({200U, 3000U, kMaxEagerBytes, kMaxEagerBytes}),
          .flow_slots = random_.OneOf({1U, 2U, 32U}),
          .stash_slots = random_.OneOf({1U, 4U, 64U}),
          .receive_queue = random_.OneOf({8U, 256U, 2048U}),
          .min_rc_bytes = kind_.rc && random_.Chance(0.9) ? 1000 : Config().min_rc_bytes,
          .before_wrap = before_wrap,
      });
      for (uint32_t j = random_.Between(1, 2); j > 0; --j) live_.push_back(&AddApp(machine));
    }
  }

  App& AddApp(Machine& machine) {
    const auto delay = [this] {
      const Time chosen =
          random_.Chance(0.03) ? 3 * kTimeout : random_.OneOf<Time>({0s, 0s, 50us, 5ms, 200ms});
      slowest_receiver_ = std::max(slowest_receiver_, chosen);
      return chosen;
    };
    const uint32_t largest = random_.OneOf({100U, 5000U, 20'000U});
    return cluster_.AddApp(machine, {.buffers = random_.OneOf({1U, 2U, 8U, 40U}),
                                     .smallest_buffer = random_.OneOf({0U, largest, largest}),
                                     .largest_buffer = largest,
                                     .announces = random_.OneOf({0.0, 0.7, 1.0, 1.0}),
                                     .short_claims = random_.OneOf({0.0, 0.0, 0.2}),
                                     .unclaims = random_.OneOf({0.0, 0.3}),
                                     .slow_writes = random_.OneOf({0.0, 0.7}),
                                     .tags = random_.OneOf({0.0, 0.5, 1.0}),
                                     .confirms = random_.Chance(0.3),
                                     .area_pages = random_.OneOf({0U, 3U, 64U}),
                                     .repost_delay = delay(),
                                     .claim_delay = delay(),
                                     .confirm_delay = delay()});
  }

  void Sometime(std::function<void()> action) {
    cluster_.After(random_.UpTo(horizon_), std::move(action));
  }

  // Indices into live_. Now and then both are on one host, whose packets come back to it.
  std::pair<size_t, size_t> PickPair() {
    if (random_.Chance(0.4)) return {0, live_.size() - 1};
    const size_t from = random_.Between(0, live_.size() - 1);
    return {from, (from + random_.Between(1, live_.size() - 1)) % live_.size()};
  }

  uint32_t PickLength(const App& from, const App& to) {
    const uint32_t mtu = std::min(from.machine().config().mtu, to.machine().config().mtu);
    return random_.OneOf({random_.Between(0, 4), random_.Between(0, 100), random_.Between(0, 100),
                          random_.Between(0, mtu), random_.Between(mtu - 128, mtu + 8),
                          random_.Between(mtu, 12 * mtu),
                          random_.Chance(0.05) ? kMaxEagerBytes + random_.Between(0, 1) : 2 * mtu});
  }

  void SendBurst() {
    const auto [from_index, to_index] = PickPair();
    App& from = *live_[from_index];
    App& to = random_.Chance(0.2) ? *cluster_.apps()[to_index] : *live_[to_index];  // Maybe dead.
    const bool tiny = random_.Chance(0.1);
    for (uint32_t i = tiny ? random_.Between(50, 300) : random_.Between(1, 12); i > 0; --i) {
      from.Send(to, tiny ? random_.Between(0, 40) : PickLength(from, to), random_.Chance(0.3));
      ++messages_;
    }
    // Left to chance alone, trouble would seldom strike while packets are in flight.
    if (!random_.Chance(0.25)) return;
    const Time soon = random_.UpTo(12 * cluster_.weather.latency);
    if (kind_.deaths && cluster_.now() + soon < end_of_plans_) {
      cluster_.After(soon, [this, index = random_.OneOf({from_index, to_index})] { Kill(index); });
    }
    if (kind_.moves && cluster_.now() + soon < end_of_plans_) {
      cluster_.After(soon, [this, app = random_.OneOf({&from, &to})] { Disturb(app->machine()); });
    }
    if (kind_.partitions) PlanCut(soon, from.machine().index(), to.machine().index());
  }

  void SendHuge() {
    const auto [from, to] = PickPair();
    live_[from]->Send(*live_[to], random_.Between(500, 2600) * kMinMtu, random_.Chance(0.3));
    live_[from]->Send(*live_[to], 10);
    messages_ += 2;
  }

  void PlanPartitions() {
    cluster_.intercept = [this](const Packet& packet) { return cuts_[packet.from][packet.to] > 0; };
    for (uint32_t i = random_.Between(1, 3); i > 0; --i) {
      const auto [from, to] = PickPair();
      PlanCut(random_.UpTo(horizon_), live_[from]->machine().index(), live_[to]->machine().index());
    }
  }

  // One of three rails is dead at any time.
  void PlanRailFaults() {
    cluster_.rails = 3;
    const auto cut = [this] { cluster_.cut_rails = {random_.OneOf<uint16_t>({0, 0, 1, 2})}; };
    cut();
    for (uint32_t i = random_.Between(1, 6); i > 0; --i) Sometime(cut);
  }

  void PlanCut(Time delay, size_t a, size_t b) {
    const Time length = random_.UpTo(
        random_.OneOf<Time>({20ms, kTimeout / 2, 2 * kTimeout, 2 * kTimeout, 8 * kTimeout}));
    const uint32_t directions = random_.Between(1, 3);
    const auto change = [=, this](int step) {
      if ((directions & 1) != 0) cuts_[a][b] += step;
      if ((directions & 2) != 0) cuts_[b][a] += step;
    };
    ++cuts_to_come_;
    cluster_.After(delay, [=] { change(1); });
    cluster_.After(delay + length, [=, this] {
      change(-1);
      --cuts_to_come_;
    });
  }

  // A new MTU, or a new address that the directory spreads a little later.
  void Disturb(Machine& machine) {
    if (random_.Chance(0.5)) return machine.SetMtu(random_.Between(kMinMtu, machine.config().mtu));
    machine.Move();
    cluster_.After(random_.UpTo(std::min<Time>(1s, horizon_)), [this, &machine] {
      for (const auto& app : cluster_.apps()) {
        if (&app->machine() == &machine) app->Publish(cluster_.apps());
      }
    });
  }

  void Kill() { Kill(random_.Between(0, live_.size() - 1)); }

  void Kill(size_t index) {
    if (random_.Chance(0.4)) {
      cluster_.Restart(live_[index]->machine());
    } else {
      live_[index]->Close();
    }
    for (App*& app : live_) {
      if (!app->open()) app = &AddApp(app->machine());
    }
  }

  void Tally(Coverage& coverage) {
    for (const auto& app : cluster_.apps()) {
      coverage.unclaimed += app->unclaimed();
      for (const Record* record : app->sent()) {
        if (!record->judged()) continue;
        const Result result = record->verdict.result;
        ++coverage.verdicts[result];
        if (result == Result::kOk || result == Result::kRefused) continue;
        coverage.unknown_outcomes += record->verdict.maybe_delivered ? 1 : 0;
        if (!kind_.partitions && !kind_.deaths) {
          cluster_.Fail("a message failed for no reason at " +
                        std::to_string(record->judged_at.count()) + " ns, with result " +
                        std::to_string(static_cast<int>(result)));
        }
      }
    }
    for (size_t i = 0; i < cluster_.machine_count(); ++i) {
      const Statistics& statistics = cluster_.machine(i).statistics();
      coverage.packets_lost += statistics.packets_lost;
      coverage.flow_pool_stalls += statistics.stall_flow_pool;
      coverage.rc_bytes += cluster_.machine(i).rc().bytes_received();
      coverage.stash_drops += statistics.drop_stash_full;
      cluster_.Check(statistics.drop_malformed == 0, "a transport sent a malformed packet");
    }
  }

  Kind kind_;
  Cluster cluster_;
  Random& random_ = cluster_.random;
  Time horizon_{};  // Sends and trouble start within it.
  Time end_of_plans_{};
  Time slowest_receiver_{};
  int64_t messages_ = 0;
  std::vector<App*> live_;
  int cuts_[4][4] = {};
  int cuts_to_come_ = 0;
};

class SimulationTest : public testing::TestWithParam<Kind> {};

TEST_P(SimulationTest, EveryMessageArrivesOnceInOrderOrItsSenderIsTold) {
  const Kind& kind = GetParam();
  Coverage coverage;
  const uint64_t seeds =
      RunSeeds(kSeedsOfEachKind, std::string("*/") + kind.name,
               [&](uint64_t seed) { return Scenario(kind, seed).Run(coverage); });
  if (seeds == 0) return;

  EXPECT_GT(coverage.verdicts[Result::kOk], 20 * seeds);
  EXPECT_GT(coverage.verdicts[Result::kRefused], 0);
  EXPECT_TRUE(coverage.verdicts[Result::kClosed] > 0 || !kind.deaths);
  EXPECT_TRUE(coverage.verdicts[Result::kTimedOut] > 0 || !kind.partitions);
  EXPECT_EQ(coverage.unknown_outcomes > 0, kind.deaths || kind.partitions);
  EXPECT_GT(coverage.packets_lost, 0);
  EXPECT_GT(coverage.flow_pool_stalls, 0);
  EXPECT_GT(coverage.stash_drops, 0);
  EXPECT_GT(coverage.unclaimed, 0);
  EXPECT_EQ(coverage.rc_bytes > 0, kind.rc);
}

INSTANTIATE_TEST_SUITE_P(
    Seeds, SimulationTest,
    testing::Values(Kind{.name = "BadWeather"}, Kind{.name = "HugeMessages", .huge_messages = true},
                    Kind{.name = "Partitions", .partitions = true},
                    Kind{.name = "ClosesAndRestarts", .deaths = true},
                    Kind{.name = "RcTransfers", .huge_messages = true, .rc = true},
                    Kind{.name = "MovesAndMtus", .rc = true, .moves = true},
                    Kind{.name = "DeadRails", .rc = true, .rails = true},
                    Kind{.name = "Everything",
                         .huge_messages = true,
                         .partitions = true,
                         .deaths = true,
                         .rc = true}),
    [](const testing::TestParamInfo<Kind>& info) { return info.param.name; });

}  // namespace
}  // namespace rdmad::transport::sim
