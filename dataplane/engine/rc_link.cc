#include "dataplane/engine/rc_link.h"

#include <algorithm>
#include <bit>

namespace rdmad::engine {
namespace {

using Start = transport::RcTransfers::Start;

// Smaller pieces would only add requests. Larger ones would hide a stalled link for longer.
constexpr uint32_t kMinPieceBytes = 256 << 10;
constexpr uint32_t kMaxPieceBytes = 1 << 20;
constexpr int kQueuePairBits = 8;  // A piece's id is its transfer's slot, above its queue pair.
// The id of a rail's trial is this, above the rail.
constexpr uint64_t kTrialSlot = 1 << 20;
constexpr transport::Time kBetweenTrials = std::chrono::seconds(10);
constexpr transport::Time kLongestStall = std::chrono::milliseconds(300);
constexpr transport::Time kLongestTurn = std::chrono::seconds(1);

// Reported when the fault is seen here, and not by the device.
constexpr device::Completion kRefusedWork{.status = device::kLocalOperationError};
constexpr device::Completion kWrongPiece{.status = device::kLocalLengthError};
constexpr device::Completion kSilentRail{.status = device::kRetriesExceeded};
constexpr device::Completion kBrokenQueue{.status = device::kGeneralError};

}  // namespace

RcLink::RcLink(Owner owner, RcLinkSpec spec, std::deque<Port>& ports, transport::Time now)
    : owner_(owner), spec_(std::move(spec)), usable_at_(now), used_at_(now) {
  for (const RcRailSpec& rail : spec_.rails) {
    ports_.push_back(&ports[rail.port]);
    max_segments_ = std::min(max_segments_, rail.segments);
    for (const auto& queue : rail.queue_pairs) queue->Start();
  }
  active_.reserve(2 * kQueuePairReceives * queue_pairs());
  if (std::ranges::count(spec_.rails, 0U, &RcRailSpec::speed) != 0) {
    for (RcRailSpec& rail : spec_.rails) rail.speed = 1;
  }
  TryRails();
  if (spec_.packets.queue == nullptr) return;
  awaits_greeting_ = spec_.accepted;
  if (!packets_.emplace(std::move(spec_.packets)).Start()) Close(kRefusedWork);
}

// A further rail is granted only once an empty send has crossed it, from the end that connected
// last.
void RcLink::TryRails() noexcept {
  for (size_t rail = 1; rail < rails(); ++rail) {
    if (!spec_.rails[rail].connected) continue;
    device::QueuePair& queue = *spec_.rails[rail].queue_pairs.front();
    const uint64_t id = kTrialSlot << kQueuePairBits | rail;
    if (spec_.accepted) {
      const device::ReceiveRequest receive{.id = id};
      queue.PostReceives({&receive, 1});
    } else {
      const device::SendRequest send{.id = id, .signalled = true};
      queue.PostSends({&send, 1});
      ++queue_pairs_[rail].sends;
    }
  }
}

bool RcLink::ShouldRetryRails(transport::Time now) const noexcept {
  // A link that carries the transport's packets too is not worth the gap.
  return std::cmp_less(std::popcount(proven_rails_), rails()) && !packets_ &&
         now - usable_at_ >= kBetweenTrials;
}

void RcLink::CloseIfStalled(transport::Time now) noexcept {
  PollDevice();  // It may be we who have not run.
  for (size_t rail = 1; rail < rails() && !closed_; ++rail) {
    bool waits = false;
    for (size_t qp = rail; qp < queue_pairs(); qp += rails()) waits |= queue_pairs_[qp].sends != 0;
    std::optional<transport::Time>& since = stalled_since_[rail];
    if (!waits || (proven_rails_ >> rail & 1) == 0) continue;
    if (!since) since = now;
    if (now - *since >= kLongestStall) Close(kSilentRail);
  }
}

RcLink::Spread RcLink::SpreadOf(uint64_t queue_pairs) const noexcept {
  Spread spread;
  for (uint64_t rest = queue_pairs; rest != 0; rest &= rest - 1) {
    const size_t rail = std::countr_zero(rest) % rails();
    if (spread.pieces[rail]++ == 0) spread.total_speed += spec_.rails[rail].speed;
  }
  return spread;
}

void RcLink::Choose(uint32_t rail_bits, uint64_t stream, int wanted,
                    uint64_t& chosen) const noexcept {
  int missing = wanted - std::popcount(chosen);
  const size_t count = queue_pairs();
  for (uint32_t receives = 0; receives < kQueuePairReceives; ++receives) {
    for (size_t qp = 0; qp < count; ++qp) {
      if (missing == 0) return;
      const QueuePairUse& state = queue_pairs_[qp];
      if (state.receives != receives || (receives != 0 && state.stream != stream) ||
          (rail_bits >> qp % rails() & 1) == 0 || (chosen >> qp & 1) != 0) {
        continue;
      }
      chosen |= uint64_t{1} << qp;
      --missing;
    }
  }
}

bool RcLink::Carries(const transport::TransferId& id) const noexcept {
  return std::any_of(active_.begin(), active_.end(),
                     [&](const Active& each) { return each.pieces != 0 && each.id == id; });
}

Start RcLink::Receive(size_t rails, transport::Transfer& transfer,
                      transport::RcTarget& rc_target) noexcept {
  if (closed_ || retiring_) return Start::kNoLink;
  const uint32_t usable = proven_rails_ & ((1U << rails) - 1);
  uint32_t top_speed = 0;
  uint32_t fastest = 0;
  for (size_t rail = 0; rail < rails; ++rail) {
    const uint32_t speed = spec_.rails[rail].speed;
    if ((usable >> rail & 1) == 0 || speed < top_speed) continue;
    fastest = (std::exchange(top_speed, speed) == speed ? fastest : 0) | 1U << rail;
  }
  rc_target = {spec_.id, 0};
  if (transfer.scatter != nullptr) {
    transfer.bytes =
        std::min(transfer.bytes, transfer.scatter->BytesWithin(transfer.offset, max_segments_));
  }
  // With a fastest rail among them, slower ones can only shorten the transfer.
  const int wanted = std::max<int>(transfer.bytes / kMinPieceBytes, 1);
  Choose(fastest, transfer.id.stream, fastest == usable ? wanted : 1, rc_target.queue_pairs);
  if (rc_target.queue_pairs == 0) return Start::kBusy;
  if (fastest != usable) Choose(usable, transfer.id.stream, wanted, rc_target.queue_pairs);
  const Spread spread = SpreadOf(rc_target.queue_pairs);
  for (size_t rail = 0; rail < rails; ++rail) {
    if (spread.pieces[rail] == 0) continue;
    transfer.bytes =
        std::min<uint64_t>(transfer.bytes, spread.total_speed * spread.pieces[rail] *
                                               kMaxPieceBytes / spec_.rails[rail].speed);
  }
  return Post(rc_target.queue_pairs, transfer) ? Start::kStarted : Start::kNoLink;
}

bool RcLink::Send(uint64_t queue_pairs, const transport::Transfer& transfer) noexcept {
  if (retiring_) return false;
  const uint32_t pieces = std::popcount(queue_pairs);
  bool possible = queue_pairs >> this->queue_pairs() == 0 && transfer.bytes >= pieces &&
                  transfer.bytes <= pieces * kMaxPieceBytes &&
                  (transfer.scatter == nullptr ||
                   transfer.bytes <= transfer.scatter->BytesWithin(transfer.offset, max_segments_));
  for (uint64_t rest = queue_pairs; possible && rest != 0; rest &= rest - 1) {
    const size_t qp = std::countr_zero(rest);
    possible = queue_pairs_[qp].sends < kQueuePairSends && spec_.rails[qp % rails()].connected;
  }
  if (possible && Post(queue_pairs, transfer)) return true;
  Close();  // Receives wait at the other end, and nothing else takes them back.
  return false;
}

// Once this gives true the transfer is active, even if the device has refused a piece.
bool RcLink::Post(uint64_t queue_pairs, const transport::Transfer& transfer) noexcept {
  Active active{.id = transfer.id,
                .pieces = static_cast<uint32_t>(std::popcount(queue_pairs)),
                .last_queue_pair = static_cast<size_t>(63 - std::countl_zero(queue_pairs)),
                .remainder = transfer.bytes};
  const Spread spread = SpreadOf(queue_pairs);
  std::array<uint32_t, kMaxRails> keys{};
  for (size_t rail = 0; rail < rails(); ++rail) {
    const uint32_t pieces = spread.pieces[rail];
    if (pieces == 0) continue;
    const RcKey* key = owner_.context.regions.FindRcKey(transfer.region, port_of(rail));
    if (key == nullptr || key->registration == nullptr) return false;
    keys[rail] = key->key;
    active.registrations[rail] = key->registration;
    active.piece_bytes[rail] =
        uint64_t{transfer.bytes} * spec_.rails[rail].speed / (spread.total_speed * pieces);
    active.remainder -= active.piece_bytes[rail] * pieces;
  }
  const size_t slot = std::ranges::find(active_, 0U, &Active::pieces) - active_.begin();
  if (slot == active_.size()) active_.emplace_back();
  segments_.resize(active_.size());
  active_[slot] = std::move(active);
  ++transfers_;

  // The device keeps pointers into the list, so it must not grow meanwhile.
  std::vector<device::Segment>& segments = segments_[slot];
  segments.clear();
  segments.reserve(kMaxQueuePairsPerLink + (transfer.scatter != nullptr ? max_segments_ : 0));
  uint32_t start = 0;
  for (uint64_t rest = queue_pairs; rest != 0; rest &= rest - 1) {
    const size_t qp = std::countr_zero(rest);
    const uint32_t bytes = BytesOn(active_[slot], qp);
    const size_t before = segments.size();
    transfer.ForEach(std::exchange(start, start + bytes), bytes,
                     [&](std::byte* data, uint32_t length) {
                       segments.push_back({data, length});
                     });
    const std::span<const device::Segment> memory = std::span(segments).subspan(before);
    const uint64_t id = slot << kQueuePairBits | qp;
    const uint32_t key = keys[qp % rails()];
    device::QueuePair& queue = *spec_.rails[qp % rails()].queue_pairs[qp / rails()];
    bool taken = false;
    if (transfer.id.sending) {
      const device::SendRequest send{.id = id,
                                     .length = bytes,
                                     .key = key,
                                     .immediate = transfer.id.grant,
                                     .has_immediate = true,
                                     .signalled = true};
      ++queue_pairs_[qp].sends;
      owner_.context.counters.Add(Counter::kDeviceDoorbells);
      taken = queue.PostScattered(send, memory);
    } else {
      const device::ReceiveRequest receive{id, nullptr, bytes, key};
      ++queue_pairs_[qp].receives;
      queue_pairs_[qp].stream = transfer.id.stream;
      taken = queue.PostScattered(receive, memory);
    }
    if (!taken) {
      Close(kRefusedWork);
      break;
    }
  }
  return true;
}

void RcLink::FlushPackets() noexcept {
  if (closed_ || !packets_->has_unflushed()) return;
  owner_.context.counters.Add(Counter::kDeviceDoorbells);
  if (!packets_->Flush()) Close(kRefusedWork);
}

void RcLink::Greet() noexcept {
  if (packets() == nullptr) return;
  packets_->Next().front() = {};
  packets_->Send(1);
  SendWaiting();
}

void RcLink::OnGreeting(transport::Time now) noexcept {
  awaits_greeting_ = false;
  spec_.set_up += now - std::exchange(usable_at_, now);
  SendWaiting();
}

void RcLink::SendWaiting() noexcept {
  for (const std::vector<std::byte>& packet : waiting_.Take()) {
    std::ranges::copy(packet, packets_->Next().begin());
    packets_->Send(packet.size());
  }
  FlushPackets();
}

bool RcLink::HadItsTurn(transport::Time now, transport::Time shortest) const noexcept {
  return !awaits_greeting_ &&
         now - usable_at_ >= std::max(shortest, std::min(spec_.set_up, kLongestTurn));
}

size_t RcLink::PollDevice() noexcept {
  size_t moved = 0;
  std::array<device::Completion, kBudget> completions;
  // The transport may close this very link while it handles a completion.
  for (size_t rail = 0; rail < rails() && !closed_; ++rail) {
    const int count = spec_.rails[rail].completions->Poll(completions);
    if (count < 0) Close(kBrokenQueue);
    if (count <= 0) continue;
    moved += count;
    idle_.Reset();
    used_at_ = TransportNow();
    for (int i = 0; i < count && !closed_; ++i) OnCompletion(completions[i], used_at_);
    if (!closed_ && packets_ && !packets_->Repost()) Close(kRefusedWork);
  }
  if (retiring_ && transfers_ == 0) Close();
  return moved;
}

void RcLink::OnCompletion(const device::Completion& completion, transport::Time now) noexcept {
  if (completion.id >> kQueuePairBits == kTrialSlot) [[unlikely]] {
    const size_t rail = completion.id & ((1 << kQueuePairBits) - 1);
    if (completion.status == device::kSuccess) proven_rails_ |= 1U << rail;
    if (!spec_.accepted) --queue_pairs_[rail].sends;
    return;
  }
  if (completion.status != device::kSuccess) return Close(completion);
  if ((completion.id & RcPackets::kSendBit) != 0) return packets_->OnSent(completion.id);
  if ((completion.id & RcPackets::kReceiveBit) == 0) return OnPiece(completion, now);
  const std::span<const std::byte> packet = packets_->OnReceived(completion.length);
  if (awaits_greeting_) return OnGreeting(now);
  owner_.transport.Receive(spec_.host, packet, now);
}

void RcLink::OnPiece(const device::Completion& completion, transport::Time now) noexcept {
  Active& active = active_[completion.id >> kQueuePairBits];
  const size_t index = completion.id & ((1 << kQueuePairBits) - 1);
  QueuePairUse& qp = queue_pairs_[index];
  if (active.id.sending) {
    --qp.sends;
    stalled_since_[index % rails()].reset();
  } else if (completion.length == BytesOn(active, index) && completion.has_immediate &&
             completion.immediate == active.id.grant) {
    --qp.receives;
    owner_.context.counters.Add(Counter::kRcBytesReceived, completion.length);
  } else {
    return Close(kWrongPiece);
  }
  if (--active.pieces != 0) return;
  --transfers_;
  owner_.transport.EndTransfer(std::exchange(active, {}).id, true, now);
}

void RcLink::Retire() noexcept {
  retiring_ = true;
  if (transfers_ == 0) Close();
}

void RcLink::Close(std::optional<device::Completion> failure) noexcept {
  if (std::exchange(closed_, true)) return;
  StopPolling();
  if (failure) owner_.context.counters.Add(Counter::kRcLinksFailed);
  owner_.events.RcClosed(owner_.port, spec_.host, spec_.id, failure);
  for (Active& active : active_) {
    for (auto& registration : active.registrations) {
      spec_.keep_alive->push_back(std::move(registration));
    }
  }
  if (packets_) packets_->Stop();
  for (RcRailSpec& rail : spec_.rails) {
    for (auto& queue : rail.queue_pairs) std::exchange(queue, nullptr)->Stop();
    rail.completions = nullptr;
  }
  spec_.keep_alive = nullptr;
}

void RcLink::FailTransfers(transport::Time now) noexcept {
  for (const Active& active : std::exchange(active_, {})) {
    if (active.pieces != 0) owner_.transport.EndTransfer(active.id, false, now);
  }
}

bool RcLink::StartPolling() noexcept {
  idle_.Reset();
  if (closed_ || std::exchange(polled_, true)) return false;
  for (Port* port : ports_) ++port->polled_queues;
  return true;
}

void RcLink::StopPolling() noexcept {
  if (!std::exchange(polled_, false)) return;
  for (Port* port : ports_) --port->polled_queues;
}

bool RcLink::TryArmDevice() noexcept {
  for (size_t rail = 0; rail < rails() && !closed_; ++rail) {
    if (!spec_.rails[rail].completions->Arm()) Close(kBrokenQueue);
  }
  if (PollDevice() != 0) return false;
  StopPolling();
  return true;
}

}  // namespace rdmad::engine
