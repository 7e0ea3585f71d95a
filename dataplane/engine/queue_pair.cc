#include "dataplane/engine/queue_pair.h"

#include "common/address/packed.h"

namespace rdmad::engine {

using rings::Failure;

QueuePair::QueuePair(Context& context, CompletionQueue& completions, PeerTable& peers,
                     QueuePairSpec spec)
    : context_(context),
      header_(*spec.shape.header(spec.rings.get())),
      completions_(completions),
      peers_(peers),
      spec_(std::move(spec)),
      active_list_(context.active.Add(spec_.owner)) {
  completions_.queue_pairs().push_back(this);
  if (!spec_.inherited) Activate();
}

void QueuePair::Carry(const transport::HandOver& hand_over) {
  hand_over.archive(traffic_, described_sender_, last_error_);
  CarryRequests(hand_over);
  loaded_ = true;
}

void QueuePair::TakeOver() {
  // It failed in the predecessor while the hand-over went on.
  if (!loaded_) return Fail(Failure::kDevice);
  Activate();
  OnTakenOver();
}

QueuePairState QueuePair::state() noexcept {
  const auto [sends, receives] = ring_states();
  return {sends, receives, !active_, last_error_};
}

[[gnu::noinline]] void QueuePair::NoteError(rings::Completion failed) noexcept {
  failed.queue = spec_.shape.id;
  completions_.last_error() = last_error_ = failed;
}

void QueuePair::ShowRetired() noexcept {
  const auto [sends, receives] = ring_states();
  header_.sends_retired.store(sends.retired, std::memory_order_relaxed);
  header_.receives_retired.store(receives.retired, std::memory_order_relaxed);
}

void QueuePair::Resume() noexcept {
  auto [sends, receives] = ring_states();
  rings::CompletionWriter& ring = completions_.ring();
  // Each completion sets the client's count, which must never go back.
  ring.ForEachSince(
      ring.state().read, [&, &sends = sends, &receives = receives](const auto& entry) {
        uint32_t& retired = (entry.opcode == rings::Opcode::kReceive ? receives : sends).retired;
        if (entry.queue == spec_.shape.id && static_cast<int32_t>(entry.retired - retired) <= 0)
          retired = entry.retired - 1;
      });
  header_.sends_retired.store(sends.retired, std::memory_order_relaxed);
  header_.receives_retired.store(receives.retired, std::memory_order_relaxed);
  Activate();
}

void QueuePair::Unpark() noexcept {
  active_ = true;
  header_.parked.store(0, std::memory_order_relaxed);  // Seen late, it costs a spare wake-up.
  context_.active.Activate(active_list_, this);
}

bool QueuePair::TryPark() noexcept {
  if (!failed_ && !TryParkRings()) return false;
  if (std::exchange(active_, false)) context_.counters.Add(Counter::kQueueParks);
  return true;
}

[[gnu::noinline]] void QueuePair::DescribeSender(const rings::Completion& receive,
                                                 uint64_t user_data,
                                                 std::string_view name) noexcept {
  described_sender_ = receive.peer;
  const bool stranger = (receive.flags & rings::kStranger) != 0;
  const Peer* peer = stranger ? nullptr : peers_.Find(receive.peer);
  rings::PeerRecord& record = spec_.shape.sender(spec_.rings.get(), user_data);
  record.name.Set(peer != nullptr && !peer->name.empty() ? peer->name : name);
  record.address = Pack(peer != nullptr ? peer->address()
                                        : Address{.gid = {receive.source_gid},
                                                  .lid = receive.source_lid,
                                                  .qpn = receive.source_qpn,
                                                  .qkey = spec_.address.qkey,
                                                  .incarnation = receive.peer});
}

[[gnu::noinline]] void QueuePair::Fail(Failure failure) noexcept {
  if (std::exchange(failed_, true)) return;
  untold_ = failure;
  if (OnFailed()) TellClient();
  if (failure == Failure::kDeleted) return;
  if (failure != Failure::kDevice && failure < Failure::kNameTaken)
    context_.counters.Add(Counter::kRingViolations);
  context_.events->QueueFailed(spec_.handle, failure);
}

void QueuePair::CountDirect(const Traffic& more) noexcept {
  const auto add = [&](uint64_t Traffic::*field, Counter counter) {
    traffic_.*field += more.*field;
    context_.counters.Add(counter, more.*field);
  };
  add(&Traffic::sent, Counter::kMessagesSent);
  add(&Traffic::received, Counter::kMessagesReceived);
  add(&Traffic::bytes_sent, Counter::kBytesSent);
  add(&Traffic::bytes_received, Counter::kBytesReceived);
}

void QueuePair::TellClient() noexcept {
  if (untold_ == Failure::kNone) return;
  header_.failure.store(std::exchange(untold_, Failure::kNone));
  completions_.WakeClient();
}

bool QueuePair::Stop() noexcept {
  Fail(Failure::kDeleted);
  return untold_ != Failure::kNone;
}

bool QueuePair::Uses(uint64_t region) const {
  bool found = false;
  ForEachRegion([&](uint64_t used) { found |= used == region; });
  return found;
}

std::vector<std::shared_ptr<const void>> QueuePair::Detach() {
  Stop();
  TellClient();
  std::vector<std::shared_ptr<const void>> needed = Abandon();
  std::erase(completions_.queue_pairs(), this);
  context_.active.Remove(spec_.owner, this);
  return needed;
}

}  // namespace rdmad::engine
