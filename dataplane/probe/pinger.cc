#include "dataplane/probe/pinger.h"

#include <algorithm>
#include <utility>

namespace rdmad::probe {
namespace {

// A Header::sequence is the round's number times kPingsPerRound, plus one of these.
enum Ping : uint8_t { kSmallPing, kFullPing, kGreetingPing, kPingsPerRound };

void AddRoundTrip(std::chrono::nanoseconds time, PingTotals& totals) {
  const auto holds = [&](int bound) { return time <= std::chrono::microseconds(bound); };
  const auto& bounds = PingTotals::kBoundsUs;
  ++totals.round_trips[std::find_if(bounds.begin(), bounds.end(), holds) - bounds.begin()];
  totals.round_trip_sum += time;
}

}  // namespace

uint16_t Pinger::AddLink(std::vector<uint64_t> paths, uint32_t full_size) {
  while (links_.contains(++last_id_)) continue;
  links_[last_id_] = {.paths = std::move(paths), .full_size = full_size};
  return last_id_;
}

void Pinger::NextRound(PingTotals& totals) {
  while (Poll()) continue;
  for (auto& [id, link] : links_) {
    EndRound(link, totals);
    BeginRound(id, link);
  }
  station_.rings().RingDoorbells();
}

void Pinger::EndRound(Link& link, PingTotals& totals) {
  const Round round = std::exchange(link.round, {});
  if (round.tally) {
    link.silent_rounds = 0;
    // A responder ignores a sender until it has admitted it, and forgets its oldest senders in
    // time. Its tally then starts again, and what it ignored is no fault of the fabric.
    const std::optional<uint64_t> before = std::exchange(link.tally, round.tally);
    if (!before || *round.tally < *before) {
      link.doubtful = {};
      return;
    }
  } else if (round.sent[kSmallPing]) {
    ++link.silent_rounds;
  }
  if (round.answered[kSmallPing]) AddRoundTrip(round.round_trip, totals);
  const bool certain = round.tally || link.silent_rounds >= kRoundsToSilence;
  for (const Ping size : {kSmallPing, kFullPing}) {
    if (round.sent[size]) ++(round.answered[size] ? totals.answered : link.doubtful)[size];
    if (certain) link.lost[size] += std::exchange(link.doubtful[size], 0);
  }
}

void Pinger::BeginRound(uint16_t id, Link& link) {
  // Sends to a dead neighbour stay in the ring for a while. What is not sent is not lost.
  if (station_.send_room() < kPingsPerRound) return;
  ++link.number;
  const auto send = [&](Ping ping, Type type, uint32_t path, uint32_t length) {
    const Header header{type, id, link.number * kPingsPerRound + ping};
    station_.Send(link.paths[path % link.paths.size()], length, header);
  };
  if (link.number > 1) {
    link.round = {.sent = {true, true}, .start = std::chrono::steady_clock::now()};
    send(kSmallPing, Type::kDataAndQuery, link.number, kSmallPingBytes);
    send(kFullPing, Type::kDataAndQuery, link.number, link.full_size);
  }
  // This one is not counted. It has the responder admit us, and takes the next round's path, so
  // that making its address handle is not timed.
  send(kGreetingPing, Type::kQuery, link.number + 1, kMinSize);
}

bool Pinger::Poll() {
  const auto received = [this](const rings::Completion& completion, Header header,
                               const std::byte* payload) {
    if (header.type != Type::kTally || completion.length != sizeof(Tally)) return;
    Tally tally;
    std::memcpy(&tally, payload, sizeof tally);
    OnTally(tally);
  };
  return station_.Poll(received, [](const rings::Completion&) { /* It gets no answer. */ }) != 0;
}

void Pinger::OnTally(const Tally& tally) {
  const auto found = links_.find(tally.header.run);
  if (found == links_.end()) return;
  Round& round = found->second.round;
  const uint32_t ping = tally.header.sequence - found->second.number * kPingsPerRound;
  if (ping >= kPingsPerRound) return;
  round.tally = std::max(round.tally.value_or(0), tally.received);
  if (ping == kGreetingPing || !round.sent[ping] || std::exchange(round.answered[ping], true))
    return;
  if (ping == kSmallPing) round.round_trip = std::chrono::steady_clock::now() - round.start;
}

bool Pinger::has_losses() const {
  return std::any_of(links_.begin(), links_.end(),
                     [](const auto& link) { return link.second.lost != CountBySize{}; });
}

Pinger::Losses Pinger::TakeLosses(uint16_t link) {
  Link& found = links_.at(link);
  return {std::exchange(found.lost, {}), found.silent_rounds >= kRoundsToSilence};
}

}  // namespace rdmad::probe
