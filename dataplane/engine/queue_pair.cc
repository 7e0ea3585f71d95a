#include "dataplane/engine/queue_pair.h"

#include "absl/container/flat_hash_set.h"

namespace rdmad::engine {

using rings::Failure;

QueuePair::QueuePair(Context& context, CompletionQueue& completions, PeerTable& peers,
                     QueuePairSpec spec)
    : context_(context),
      completions_(completions),
      peers_(peers),
      spec_(std::move(spec)),
      header_(*spec_.shape.header(spec_.rings.get())),
      sends_(context, *this, spec_),
      receives_(context, *this, spec_) {
  const uint32_t slot = SlotOf(spec_.handle);
  if (slot >= context_.queue_pairs.size()) context_.queue_pairs.resize(slot + 1);
  context_.queue_pairs[slot] = this;
  completions_.queue_pairs().push_back(this);
  spec_.device->Start();
  Activate();
}

size_t QueuePair::Service() noexcept {
  if (!ReadDoorbells()) [[unlikely]]
    return 0;
  size_t work = 0;
  if (receives_.flushing()) [[unlikely]]
    work += receives_.ContinueFlush();
  // Receives go first, so that the answer to a send finds its buffer.
  if (receives_.backlogged() && ready()) work += receives_.Accept();
  if (sends_.has_work()) {
    if (ready()) work += sends_.Transmit();
    work += sends_.Retire();
  } else {
    sends_.ring().Prefetch(1);  // So that the entry travels beside its doorbell, not after it.
  }
  if (work != 0) idle_.Reset();
  return work;
}

bool QueuePair::ReadDoorbells() noexcept {
  if (state_ == State::kFailed) [[unlikely]]
    return false;
  // A client rings for receives first, so reading in this order never shows a send without them.
  if (sends_.ring().Refresh() && receives_.ring().Refresh()) [[likely]]
    return true;
  Fail(Failure::kBadDoorbell);
  return false;
}

bool QueuePair::Complete(const device::Completion& completion) noexcept {
  if (state_ == State::kFailed) [[unlikely]]
    return true;
  const bool matched = (completion.id & kReceiveBit) != 0 ? receives_.Complete(completion)
                                                          : sends_.Complete(completion);
  if (!matched) [[unlikely]]
    return false;
  if (completion.halted) [[unlikely]]
    Halt();
  Activate();
  return true;
}

void QueuePair::Unpark() noexcept {
  active_ = true;
  header_.parked.store(0, std::memory_order_relaxed);  // Seen late, it costs a spare wake-up.
  context_.active.push_back(this);
}

bool QueuePair::CanMove() noexcept {
  if (receives_.flushing() || sends_.can_retire()) return true;
  if (!ready()) return false;
  if (sends_.can_retry()) return true;
  return (sends_.backlogged() || receives_.backlogged()) && !completions_.ring().TryPark();
}

bool QueuePair::TryPark() noexcept {
  if (state_ != State::kFailed &&
      (CanMove() || !rings::TryPark(header_, sends_.ring(), receives_.ring()))) {
    return false;
  }
  if (std::exchange(active_, false)) context_.counters.Add(Counter::kQueueParks);
  return true;
}

void QueuePair::Halt() noexcept {
  if (!ready()) return;
  state_ = State::kResetting;
  context_.counters.Add(Counter::kQueueResets);
  context_.events->QueueHalted(spec_.handle);
}

void QueuePair::FinishReset() noexcept {
  // What the device finished before the reset keeps its own status.
  while (state_ == State::kResetting && completions_.PollDevice() == kBudget) {
  }
  if (state_ != State::kResetting) return;
  sends_.Flush();
  receives_.Flush();
  state_ = State::kReady;
  Activate();
}

[[gnu::noinline]] void QueuePair::Fail(Failure failure) noexcept {
  if (std::exchange(state_, State::kFailed) == State::kFailed) return;
  header_.failure.store(failure);
  completions_.WakeClient();
  if (failure == Failure::kDeleted) return;
  if (failure != Failure::kDevice) context_.counters.Add(Counter::kRingViolations);
  context_.events->QueueFailed(spec_.handle, failure);
}

bool QueuePair::Uses(uint64_t region) const {
  bool found = false;
  const auto compare = [&](uint64_t used) { found |= used == region; };
  sends_.ForEachRegion(compare);
  receives_.ForEachRegion(compare);
  return found;
}

std::vector<std::shared_ptr<const void>> QueuePair::Detach() {
  Fail(Failure::kDeleted);
  spec_.device->Stop();

  absl::flat_hash_set<uint64_t> used;
  const auto note = [&](uint64_t region) { used.insert(region); };
  sends_.ForEachRegion(note);
  receives_.ForEachRegion(note);
  for (const uint64_t handle : used) {
    if (const RegionSpec* region = context_.regions.Find(handle)) Keep(region->owner);
  }
  for (std::optional<HandoffSender>& link : context_.handoffs) {
    if (link) link->Forget(&sends_, kept_regions_);
  }
  std::vector<std::shared_ptr<const void>> needed = sends_.Abandon();
  needed.insert(needed.end(), kept_regions_.begin(), kept_regions_.end());

  completions_.ring().Release(sends_.accepted() + receives_.accepted());
  std::erase(completions_.queue_pairs(), this);
  std::erase(context_.active, this);
  context_.queue_pairs[SlotOf(spec_.handle)] = nullptr;
  return needed;
}

void Context::Deliver(const LocalDatagram& datagram) noexcept {
  QueuePair* target = QueuePairAt(SlotOf(datagram.target));
  if (target == nullptr || target->spec().handle != datagram.target) [[unlikely]] {
    return counters.Add(Counter::kDropBadQpn);
  }
  target->Activate();
  target->receives().Deliver(datagram);
}

}  // namespace rdmad::engine
