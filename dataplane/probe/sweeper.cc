#include "dataplane/probe/sweeper.h"

#include <algorithm>
#include <bit>

namespace rdmad::probe {
namespace {

// The last rounds, which find every address handle and neighbour ready.
constexpr uint32_t kTimedRounds = 8;

// A sweep's Header::sequence.
struct Mark {
  enum Class : uint8_t { kSmall, kFull, kGreeting };

  uint8_t slot;  // Of the link, at the receiver.
  uint8_t path;
  uint8_t size_class;
  uint8_t timing;  // From 1, if it wants an answer.

  uint32_t cell() const { return path * 2U + size_class; }
  uint32_t timing_index() const { return cell() * kTimedRounds + timing - 1; }
};

void SendMark(Station& station, uint64_t peer, uint32_t length, Type type, uint16_t run,
              Mark mark) {
  station.Send(peer, length, {type, run, std::bit_cast<uint32_t>(mark)});
}

}  // namespace

void Sweeper::Begin(SweepPlan plan) {
  plan_ = std::move(plan);
  paths_ = plan_.links.empty() ? 0 : plan_.links.front().peers.size();
  const size_t cells = size_t{paths_} * 2;
  states_.assign(plan_.links.size(), {.unreachable = std::vector<bool>(paths_),
                                      .arrived = std::vector<uint32_t>(cells),
                                      .timings = std::vector<Timing>(cells * kTimedRounds)});
  missing_ = states_.size() * cells * plan_.count;
}

void Sweeper::Allow(uint32_t probes) {
  // Two in a row on one path could be merged by an offload, and then share their fate.
  for (LinkState& state : states_) {
    state.allowance = std::min({probes, paths_, sends_per_link() - state.next});
  }
  allowed_ = true;
}

bool Sweeper::Poll() {
  const auto received = [this](const rings::Completion& completion, Header header, const auto*) {
    OnProbe(completion, header);
  };
  bool worked = station_.Poll(received, [this](const auto& failure) { OnFailure(failure); }) != 0;
  if (!worked) backlog_ = 0;
  if (!allowed_) return worked;
  allowed_ = false;
  for (size_t i = 0; i < states_.size(); ++i) {
    LinkState& state = states_[i];
    for (; state.allowance != 0 && station_.send_room() != 0; --state.allowance) {
      SendNext(plan_.links[i], state);
      worked = true;
    }
    allowed_ |= state.allowance != 0;
  }
  station_.rings().RingDoorbells();
  return worked;
}

// A pass takes each path once. The first is not counted. Then the two sizes alternate, also within
// a pass, so that no burst is all of full size.
void Sweeper::SendNext(const SweepPlan::Link& link, LinkState& state) {
  const uint32_t pass = state.next / paths_;
  const uint32_t path = state.next++ % paths_;
  if (state.unreachable[path]) return;  // Each further try could hold up the queue for a second.
  Mark mark{static_cast<uint8_t>(link.peer_slot), static_cast<uint8_t>(path), Mark::kGreeting, 0};
  if (pass != 0) {
    mark.size_class = (pass + path) % 2;
    const uint32_t rounds_left = plan_.count - (pass - 1) / 2;
    if (rounds_left <= kTimedRounds) {
      mark.timing = rounds_left;
      state.timings[mark.timing_index()].sent = std::chrono::steady_clock::now();
      ++missing_;
    }
  }
  SendMark(station_, link.peers[path],
           mark.size_class == Mark::kFull ? link.full_size : plan_.small_size, Type::kSweep,
           plan_.run, mark);
}

void Sweeper::OnProbe(const rings::Completion& completion, Header header) {
  fell_behind_ |= ++backlog_ >= station_.layout().receive_depth * 3 / 4;
  auto mark = std::bit_cast<Mark>(header.sequence);
  if (header.run != plan_.run || mark.slot >= states_.size() || mark.path >= paths_ ||
      mark.size_class > Mark::kFull || mark.timing > kTimedRounds) {
    return;
  }
  const SweepPlan::Link& link = plan_.links[mark.slot];
  LinkState& state = states_[mark.slot];
  if (header.type == Type::kSweepReply && mark.timing != 0) {
    Timing& timing = state.timings[mark.timing_index()];
    if (timing.sent == Time() || timing.round_trip_ns != 0) return;  // Unasked, or a duplicate.
    --missing_;
    const std::chrono::nanoseconds time = std::chrono::steady_clock::now() - timing.sent;
    timing.round_trip_ns = std::clamp<int64_t>(time.count(), 1, UINT32_MAX);
  }
  const uint32_t size = mark.size_class == Mark::kFull ? link.full_size : plan_.small_size;
  uint32_t& arrived = state.arrived[mark.cell()];
  if (header.type != Type::kSweep || completion.length != size || arrived == plan_.count) return;
  ++arrived;
  --missing_;
  if (mark.timing == 0 || state.unreachable[mark.path]) return;
  mark.slot = link.peer_slot;
  SendMark(station_, link.peers[mark.path], kMinSize, Type::kSweepReply, plan_.run, mark);
}

void Sweeper::OnFailure(const rings::Completion& failure) {
  for (size_t i = 0; i < states_.size(); ++i) {
    const std::vector<uint64_t>& peers = plan_.links[i].peers;
    const auto found = std::find(peers.begin(), peers.end(), failure.peer);
    if (found == peers.end()) continue;
    states_[i].failure = failure;
    if (failure.cause == rings::Cause::kUnreachable || failure.cause == rings::Cause::kTimedOut) {
      states_[i].unreachable[found - peers.begin()] = true;
    }
    return;
  }
}

bool Sweeper::sent_all() const {
  return station_.send_room() == station_.layout().send_slots &&
         std::all_of(states_.begin(), states_.end(),
                     [this](const LinkState& state) { return state.next == sends_per_link(); });
}

Sweeper::Outcome Sweeper::OutcomeOf(size_t link) const {
  const LinkState& state = states_[link];
  Outcome outcome{.arrived = state.arrived, .failure = state.failure};
  std::vector<uint32_t> times;
  for (size_t first = 0; first < state.timings.size(); first += kTimedRounds) {
    times.clear();
    for (const Timing& timing : std::span(state.timings).subspan(first, kTimedRounds)) {
      if (timing.round_trip_ns != 0) times.push_back(timing.round_trip_ns);
    }
    std::sort(times.begin(), times.end());
    outcome.round_trip_ns.push_back(times.empty() ? 0 : times[(times.size() - 1) / 2]);
  }
  return outcome;
}

}  // namespace rdmad::probe
