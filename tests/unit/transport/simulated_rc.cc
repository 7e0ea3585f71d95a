#include "tests/unit/transport/simulated_rc.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "tests/unit/transport/world.h"

namespace rdmad::transport::sim {

bool SimulatedRc::Touches(std::span<const std::byte> memory) const {
  return std::any_of(posted_.begin(), posted_.end(), [&](const auto& entry) {
    return std::ranges::any_of(entry.second.pieces, [&](std::span<const std::byte> piece) {
      return std::less<>()(memory.data(), piece.data() + piece.size()) &&
             std::less<>()(piece.data(), memory.data() + memory.size());
    });
  });
}

void SimulatedRc::Restart() { posted_.clear(); }

bool SimulatedRc::Serves(const Host& host) const {
  return machine_.config().min_rc_bytes != Config().min_rc_bytes &&
         World::IndexOf(host) != machine_.index();
}

RcTransfers::Start SimulatedRc::Receive(const Host& host, Reach /*senders*/, Transfer& transfer,
                                        RcTarget& rc_target) {
  const size_t peer = World::IndexOf(host);
  if (world_.random.Chance(world_.weather.rc_failures)) return Start::kNoLink;
  for (const auto& [number, each] : posted_) {
    if (each.transfer.id.link != transfer.id.link || each.transfer.id.sending) continue;
    if (each.transfer.id.stream != transfer.id.stream) return Start::kBusy;
  }
  transfer.bytes = std::min(transfer.bytes, world_.random.OneOf({2000U, 100'000U}));
  rc_target = {.link = world_.random.Next(), .queue_pairs = 1};
  Post(transfer, peer, rc_target.link);
  return Start::kStarted;
}

bool SimulatedRc::Send(const Host& host, const RcTarget& rc_target, const Transfer& transfer) {
  if (world_.random.Chance(world_.weather.rc_failures)) return false;
  const uint64_t number = Post(transfer, World::IndexOf(host), rc_target.link);
  world_.After(world_.random.UpTo(4 * world_.weather.latency), [this, number, rail = host.port] {
    if (!world_.cut_rails.contains(rail)) Carry(number);
  });
  return true;
}

uint64_t SimulatedRc::Post(const Transfer& transfer, size_t peer, uint64_t link) {
  Posted& posted = posted_[next_number_] = {transfer, peer, link};
  transfer.ForEach(0, transfer.bytes, [&](std::byte* data, uint32_t length) {
    posted.pieces.emplace_back(data, length);
  });
  return next_number_++;
}

void SimulatedRc::Carry(uint64_t number) {
  const auto send = posted_.find(number);
  if (send == posted_.end() || send->second.ending) return;
  SimulatedRc& other = world_.machine(send->second.peer).rc();
  const auto receive = std::find_if(other.posted_.begin(), other.posted_.end(), [&](auto& entry) {
    return entry.second.link == send->second.link && !entry.second.ending;
  });
  if (receive == other.posted_.end()) return EndLater(number, false);
  const Transfer& from = send->second.transfer;
  const Transfer& to = receive->second.transfer;
  world_.Check(from.bytes == to.bytes && from.id.grant == to.id.grant, "the ends do not agree");
  const bool whole = !world_.random.Chance(world_.weather.rc_failures);
  std::vector<std::byte> bytes;
  for (const auto piece : send->second.pieces)
    bytes.insert(bytes.end(), piece.begin(), piece.end());
  std::span rest = std::span(bytes).first(whole ? bytes.size() : bytes.size() / 2);
  for (const auto piece : receive->second.pieces) {
    const size_t count = std::min(piece.size(), rest.size());
    std::ranges::copy(rest.first(count), piece.begin());
    rest = rest.subspan(count);
  }
  other.bytes_received_ += whole ? to.bytes : 0;
  other.EndLater(receive->first, whole);
  // The last acknowledgement may be lost too.
  EndLater(number, whole && !world_.random.Chance(world_.weather.rc_failures));
}

void SimulatedRc::Cancel(const TransferId& id) {
  for (const auto& [number, each] : posted_) {
    if (each.transfer.id == id) EndLater(number, false);
  }
}

void SimulatedRc::EndLater(uint64_t number, bool whole) {
  if (std::exchange(posted_.at(number).ending, true)) return;
  world_.After(world_.random.UpTo(8 * world_.weather.latency), [this, number, whole] {
    if (const auto ended = posted_.extract(number)) {
      machine_.Use().EndTransfer(ended.mapped().transfer.id, whole, world_.now());
    }
  });
}

}  // namespace rdmad::transport::sim
