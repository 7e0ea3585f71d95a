#include "tests/unit/transport/lanes.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "tests/unit/transport/world.h"

namespace rdmad::transport::sim {

bool SimulatedLanes::Touches(std::span<const std::byte> memory) const {
  return std::any_of(posted_.begin(), posted_.end(), [&](const auto& entry) {
    const std::byte* data = entry.second.transfer.data;
    return !std::less<>()(data, memory.data()) &&
           std::less<>()(data, memory.data() + memory.size());
  });
}

void SimulatedLanes::Restart() { posted_.clear(); }

bool SimulatedLanes::Serves(const Host& host) const {
  return machine_.config().min_lane_bytes != Config().min_lane_bytes &&
         World::IndexOf(host) != machine_.index();
}

Lanes::Start SimulatedLanes::Receive(const Host& host, Reach /*senders*/, Transfer& transfer,
                                     Lane& lane) {
  const size_t peer = World::IndexOf(host);
  if (world_.random.Chance(world_.weather.lane_failures)) return Start::kNoLane;
  for (const auto& [number, each] : posted_) {
    if (each.peer != peer || each.transfer.id.sending) continue;
    if (each.transfer.id.stream != transfer.id.stream) return Start::kBusy;
  }
  transfer.bytes = std::min(transfer.bytes, world_.random.OneOf({2000U, 100'000U}));
  lane = {.link = world_.random.Next(), .stripes = 1};
  posted_[next_number_++] = {transfer, peer, lane.link};
  return Start::kStarted;
}

bool SimulatedLanes::Send(const Host& host, const Lane& lane, const Transfer& transfer) {
  if (world_.random.Chance(world_.weather.lane_failures)) return false;
  const uint64_t number = next_number_++;
  posted_[number] = {transfer, World::IndexOf(host), lane.link};
  world_.After(world_.random.UpTo(4 * world_.weather.latency), [this, number] { Carry(number); });
  return true;
}

void SimulatedLanes::Carry(uint64_t number) {
  const auto send = posted_.find(number);
  if (send == posted_.end() || send->second.ending) return;
  SimulatedLanes& other = world_.machine(send->second.peer).lanes();
  const auto receive = std::find_if(other.posted_.begin(), other.posted_.end(), [&](auto& entry) {
    return entry.second.link == send->second.link && !entry.second.ending;
  });
  if (receive == other.posted_.end()) return EndLater(number, false);
  const Transfer& from = send->second.transfer;
  const Transfer& to = receive->second.transfer;
  world_.Check(from.bytes == to.bytes && from.id.grant == to.id.grant, "the ends do not agree");
  const bool whole = !world_.random.Chance(world_.weather.lane_failures);
  std::copy_n(from.data, whole ? to.bytes : to.bytes / 2, to.data);
  other.bytes_received_ += whole ? to.bytes : 0;
  other.EndLater(receive->first, whole);
  // The last acknowledgement may be lost too.
  EndLater(number, whole && !world_.random.Chance(world_.weather.lane_failures));
}

void SimulatedLanes::Cancel(const TransferId& id) {
  for (const auto& [number, each] : posted_) {
    if (each.transfer.id == id) EndLater(number, false);
  }
}

void SimulatedLanes::EndLater(uint64_t number, bool whole) {
  if (std::exchange(posted_.at(number).ending, true)) return;
  world_.After(world_.random.UpTo(8 * world_.weather.latency), [this, number, whole] {
    if (const auto ended = posted_.extract(number)) {
      machine_.Use().EndTransfer(ended.mapped().transfer.id, whole, world_.now());
    }
  });
}

}  // namespace rdmad::transport::sim
