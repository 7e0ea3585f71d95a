// Random worlds in which transfers race with all that can end them. Party checks the contract in
// each. RDMAD_SEED=N replays one, and RDMAD_SEEDS=N runs that many of each kind.
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "tests/unit/transport/party.h"
#include "tests/unit/transport/seeds.h"

namespace rdmad::one_sided {
namespace {

using namespace std::chrono_literals;
using transport::Result;

constexpr uint64_t kSeedsOfEachRace = 150;
constexpr Time kPatience = transport::Config().timeout;

struct Trouble {
  const char* name;
  bool revokes = false;  // And expiry, and requests that a grant does not allow.
  bool cancels = false;
  bool rails = false;
  bool deaths = false;
  bool partitions = false;
};

void PrintTo(const Trouble& trouble, std::ostream* out) { *out << trouble.name; }

// What the seeds of one kind have met, to show that they reach what they are meant to test.
struct Reached {
  std::map<Result, uint64_t> verdicts;
  std::map<Signal, uint64_t> refusals;
  uint64_t revokes_that_waited = 0;
  uint64_t rc_bytes = 0;
  uint64_t packets_lost = 0;
  uint64_t failovers = 0;
};

class Race {
 public:
  Race(const Trouble& trouble, uint64_t seed) : trouble_(trouble), world_(seed) {}

  // False if a check failed.
  bool Run(Reached& reached) {
    ChooseWeather();
    AddHosts();
    for (uint32_t i = random_.Between(1, 6); i > 0; --i)
      world_.After(random_.UpTo(horizon_), [this] { StartBurst(); });
    if (trouble_.rails && random_.Chance(0.3)) CutRail();
    world_.RunFor(horizon_);
    Settle();

    // Whatever has happened, those who are left can transfer again.
    world_.weather.loss = world_.weather.bursts = world_.weather.rc_failures = 0;
    world_.RunFor(trouble_.partitions ? 3 * kPatience : 0s);
    Shared& grant = live_.back()->Share(6000);
    const Job& write = live_.front()->Start(grant, rings::kWrite, {3, 1000});
    const Job& read = live_.front()->Start(grant, rings::kRead, {3, 1000});
    Settle();
    world_.Check(write.succeeded() && read.succeeded(), "a transfer failed after the trouble");

    world_.CheckAllIsForgotten();
    for (Party& party : parties_) {
      party.CheckMemory();
      party.CheckNothingIsLeft();
      for (const Job& job : party.jobs()) Judge(job, reached);
    }
    Tally(reached);
    return !world_.failed();
  }

 private:
  void ChooseWeather() {
    sim::Weather& weather = world_.weather;
    // With longer round trips and such loss, a window of requests outlasts a transfer's patience.
    weather.latency = random_.OneOf<Time>({2us, 20us, 300us, 1ms});
    weather.jitter = weather.latency * random_.OneOf({0, 0, 1, 8});
    weather.loss = random_.OneOf({0.0, 0.0, 0.01, 0.05, 0.2});
    weather.bursts = weather.loss < 0.1 ? random_.OneOf({0.0, 0.01}) : 0;
    weather.duplicates = random_.OneOf({0.0, 0.0, 0.02, 0.3});
    weather.stragglers = random_.OneOf({0.0, 0.0, 0.005, 0.05});
    weather.straggle = random_.OneOf<Time>({5ms, 200ms, kPatience / 2});
    weather.no_room = random_.OneOf({0.0, 0.0, 0.3});
    weather.link_delay = random_.OneOf<Time>({0us, 50us, 10ms});
    weather.poll_delay = random_.OneOf<Time>({1us, 1us, 30us, 1ms});
    weather.rc_failures = random_.OneOf({0.0, 0.02, 0.3});
    horizon_ = random_.OneOf<Time>({10 * weather.latency, 300 * weather.latency, 3 * kPatience});
    world_.rails = trouble_.rails ? 3 : 1;
    world_.intercept = [this](const sim::Packet& packet) {
      return world_.now() < cut_until_[{packet.from, packet.to}];
    };
  }

  void AddHosts() {
    const bool rc = random_.Chance(0.6);
    for (uint32_t i = random_.Between(2, 3); i > 0; --i) {
      sim::Machine& machine = world_.AddMachine({
          .mtu = random_.OneOf({transport::kMinMtu, 1024U, 4096U, 4096U}),
          .flow_slots = random_.OneOf({1U, 2U, 32U}),
          .stash_slots = random_.OneOf({4U, 64U}),
          .receive_queue = random_.OneOf({8U, 256U}),
          .min_rc_bytes = rc && random_.Chance(0.9) ? 1000 : transport::Config().min_rc_bytes,
          .before_wrap = random_.OneOf({0U, 5U}),
      });
      for (uint32_t j = random_.Between(1, 2); j > 0; --j) live_.push_back(&AddParty(machine));
    }
  }

  Party& AddParty(sim::Machine& machine) {
    Party& party = parties_.emplace_back(world_, machine);
    party.serve_delay = random_.OneOf<Time>({0us, 1us, 50us, 2ms});
    return party;
  }

  Party& Anybody() { return *live_[random_.Between(0, live_.size() - 1)]; }

  // Left to chance alone, trouble would seldom strike while data is in flight.
  Time Shortly() {
    return random_.UpTo(random_.OneOf({4, 15, 60, 300}) * world_.weather.latency +
                        random_.OneOf<Time>({0ms, 0ms, 5ms}));
  }
  void Soon(double chance, std::function<void()> action) {
    if (!random_.Chance(chance)) return;
    ++planned_;
    world_.After(Shortly(), [this, action = std::move(action)] {
      --planned_;
      action();
    });
  }

  Shape PickShape() {
    return random_.OneOf<Shape>({{0, 1},
                                 {1, random_.Between(1, 100)},
                                 {1, random_.Between(1, 150'000)},
                                 {random_.Between(2, 40), 3000},
                                 {random_.Between(250, 600), 300, true},
                                 {random_.Between(1000, 4000), 8}});
  }

  // A few transfers through one new grant, from one initiator or several.
  void StartBurst() {
    Party& target = random_.Chance(0.6) ? *live_.back() : Anybody();
    std::vector<Shape> shapes(random_.OneOf({1, 2, 4, 8}));
    size_t bytes = 0;
    for (Shape& shape : shapes) bytes += (shape = PickShape()).bytes();
    GrantSpec spec{.access = rings::kRead | rings::kWrite};
    if (trouble_.revokes) {
      if (random_.Chance(0.1)) spec.access = random_.OneOf({rings::kRead, rings::kWrite});
      if (random_.Chance(0.1)) spec.peer = live_.front()->incarnation();
      if (random_.Chance(0.2)) spec.expires_at = world_.now() + Shortly();
    }
    Shared& grant = target.Share(bytes, spec);
    for (const Shape& shape : shapes) {
      if (random_.Chance(0.7)) {
        Start(grant, shape);
      } else {
        Soon(1, [this, &grant, shape] { Start(grant, shape); });
      }
    }
    if (trouble_.revokes) Soon(0.5, [&] { grant.owner.Revoke(grant); });
    if (trouble_.rails) Soon(0.6, [this] { CutRail(); });
    if (trouble_.deaths) Soon(0.4, [&] { Kill(random_.Chance(0.5) ? target : *live_.front()); });
    if (trouble_.partitions) Soon(0.4, [&] { Partition(target, *live_.front()); });
  }

  void Start(Shared& grant, const Shape& shape) {
    Party& initiator = random_.Chance(0.6) ? *live_.front() : Anybody();
    if (random_.Chance(0.2)) grant.owner.Learn(initiator);
    Job& job = initiator.Start(grant, random_.OneOf({rings::kRead, rings::kWrite}), shape,
                               trouble_.revokes && random_.Chance(0.05));
    if (trouble_.cancels) Soon(0.4, [&] { job.initiator.Cancel(job); });
  }

  // One of three rails is dead at any time.
  void CutRail() { world_.cut_rails = {random_.OneOf<uint16_t>({0, 0, 1, 2})}; }

  void Partition(const Party& a, const Party& b) {
    const Time end = world_.now() + random_.UpTo(random_.OneOf<Time>({20ms, 3s, 3 * kPatience}));
    const uint32_t directions = random_.Between(1, 3);
    if ((directions & 1) != 0) cut_until_[{a.machine().index(), b.machine().index()}] = end;
    if ((directions & 2) != 0) cut_until_[{b.machine().index(), a.machine().index()}] = end;
  }

  void Kill(Party& victim) {
    if (!victim.open()) return;
    const bool restart = random_.Chance(0.5);
    for (Party* party : live_) {
      if (party == &victim || (restart && &party->machine() == &victim.machine())) party->Close();
    }
    if (restart) victim.machine().Restart();
    for (Party*& party : live_) {
      if (party->open()) continue;
      Soon(0.3, [this, dead = party] { live_.front()->HearOfDeath(*dead); });
      party = &AddParty(party->machine());
    }
  }

  void Settle() {
    const auto done = [this] {
      return planned_ == 0 && std::ranges::all_of(live_, &Party::settled);
    };
    world_.Check(world_.RunUntil(done, 30 * kPatience), "a transfer or a revocation never ended");
  }

  // Trouble for one transfer or grant must not fail another.
  bool HasExcuse(const Job& job) const {
    const Shared& grant = job.grant;
    if (job.outcome->bad_range) return false;
    if (!job.outcome->refusal) {
      if (job.outcome->verdict.result == Result::kCancelled) return job.cancelled;
      return !grant.owner.open() || trouble_.partitions;
    }
    switch (*job.outcome->refusal) {
      case Signal::kBadToken:
        return job.request.grant.secret != grant.key.secret;
      case Signal::kExpired:
        return job.ended_at >= grant.spec.expires_at;
      case Signal::kRevoked:
        return job.ended_at >= grant.revoke_asked_at;
      case Signal::kAccessDenied:
        return (grant.spec.access & job.request.access) == 0;
      case Signal::kWrongPeer:
        return grant.spec.peer != 0 && grant.spec.peer != job.initiator.incarnation();
      default:
        return false;
    }
  }

  void Judge(const Job& job, Reached& reached) {
    if (!job.outcome) return;
    const Outcome& outcome = *job.outcome;
    ++(outcome.refusal ? reached.refusals[*outcome.refusal]
                       : reached.verdicts[outcome.verdict.result]);
    if (outcome.ok() || HasExcuse(job)) return;
    world_.Fail((testing::Message()
                 << (job.request.access == rings::kRead ? "a read" : "a write")
                 << " failed for no reason at " << job.ended_at.count() << " ns, with result "
                 << int(outcome.verdict.result) << " after " << outcome.verdict.detail
                 << " ms and refusal " << int(outcome.refusal.value_or(Signal())))
                    .GetString());
  }

  void Tally(Reached& reached) {
    for (Party& party : parties_) {
      for (const Shared& grant : party.grants())
        reached.revokes_that_waited += grant.revoked_at > grant.revoke_asked_at ? 1 : 0;
    }
    for (size_t i = 0; i < world_.machine_count(); ++i) {
      const transport::Statistics& statistics = world_.machine(i).statistics();
      reached.packets_lost += statistics.packets_lost;
      reached.failovers += statistics.failovers;
      reached.rc_bytes += world_.machine(i).rc().bytes_received();
      world_.Check(statistics.drop_malformed == 0, "a transport sent a malformed packet");
    }
  }

  Trouble trouble_;
  sim::World world_;
  sim::Random& random_ = world_.random;
  Time horizon_{};  // Bursts start within it.
  std::deque<Party> parties_;
  std::vector<Party*> live_;
  std::map<std::pair<size_t, size_t>, Time> cut_until_;
  int planned_ = 0;
};

class OneSidedSimulation : public testing::TestWithParam<Trouble> {};

TEST_P(OneSidedSimulation, BytesMoveOnlyWithinALiveGrantAndEveryTransferEnds) {
  const Trouble& trouble = GetParam();
  Reached reached;
  const uint64_t seeds = RunSeeds(kSeedsOfEachRace, std::string("*OneSided*/") + trouble.name,
                                  [&](uint64_t seed) { return Race(trouble, seed).Run(reached); });
  if (seeds == 0) return;

  EXPECT_GT(reached.verdicts[Result::kOk], 3 * seeds);
  EXPECT_GT(reached.packets_lost, 0);
  EXPECT_GT(reached.rc_bytes, 0);
  EXPECT_EQ(reached.refusals.size(), trouble.revokes ? 5 : 0);
  EXPECT_EQ(reached.revokes_that_waited > 0, trouble.revokes);
  EXPECT_EQ(reached.verdicts[Result::kCancelled] > 0, trouble.cancels);
  EXPECT_EQ(reached.failovers > 0, trouble.rails);
  EXPECT_TRUE(reached.verdicts[Result::kClosed] > 0 || !trouble.deaths);
  EXPECT_TRUE(reached.verdicts[Result::kTimedOut] > 0 || !trouble.partitions);
}

INSTANTIATE_TEST_SUITE_P(Seeds, OneSidedSimulation,
                         testing::Values(Trouble{.name = "BadWeather"},
                                         Trouble{.name = "Revokes", .revokes = true},
                                         Trouble{.name = "Cancels", .cancels = true},
                                         Trouble{.name = "DeadRails", .rails = true},
                                         Trouble{.name = "Restarts", .deaths = true},
                                         Trouble{"AllButPartitions", true, true, true, true},
                                         Trouble{"Everything", true, true, true, true, true}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rdmad::one_sided
