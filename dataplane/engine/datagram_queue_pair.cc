#include "dataplane/engine/datagram_queue_pair.h"

#include "absl/container/flat_hash_set.h"

namespace rdmad::engine {

DatagramQueuePair::DatagramQueuePair(Context& context, CompletionQueue& completions,
                                     PeerTable& peers, QueuePairSpec description)
    : QueuePair(context, completions, peers, std::move(description)),
      number_(spec().device->number()),
      sends_(context, *this, spec()),
      receives_(context, *this, spec()) {
  const uint32_t slot = SlotOf(spec().handle);
  if (slot >= context_.datagram_pairs.size()) context_.datagram_pairs.resize(slot + 1);
  context_.datagram_pairs[slot] = this;
  spec().device->Start();
}

size_t DatagramQueuePair::Service() noexcept {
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
  if (work != 0) idle().Reset();
  return work;
}

size_t DatagramQueuePair::Complete(std::span<const device::Completion> completions) noexcept {
  if (failed()) [[unlikely]]
    return 1;
  const device::Completion& first = completions.front();
  const size_t taken = (first.id & kReceiveBit) != 0 ? receives_.Complete(completions)
                                                     : static_cast<size_t>(sends_.Complete(first));
  if (taken == 0) [[unlikely]]
    return 0;
  if (first.halted) [[unlikely]]
    Halt();
  Activate();
  return taken;
}

bool DatagramQueuePair::CanMove() noexcept {
  if (receives_.flushing() || sends_.can_retire()) return true;
  if (!ready()) return false;
  if (sends_.can_retry()) return true;
  return (sends_.backlogged() || receives_.backlogged()) && !completions().ring().TryPark();
}

bool DatagramQueuePair::TryParkRings() noexcept {
  return !CanMove() && rings::TryPark(header_, sends_.ring(), receives_.ring());
}

void DatagramQueuePair::Halt(bool afresh) noexcept {
  reset_again_ |= afresh && resetting_;
  if (BeginReset()) context_.events->QueueHalted(spec().handle);
}

bool DatagramQueuePair::BeginReset() noexcept {
  if (!ready()) return false;
  resetting_ = true;
  spec().device->EnterError();
  context_.counters.Add(Counter::kQueueResets);
  return true;
}

std::pair<WorkRingState, WorkRingState> DatagramQueuePair::ring_states() noexcept {
  const auto of = [](auto& queue) {
    const auto& ring = queue.ring();
    return WorkRingState{ring.doorbell(), ring.head(), ring.head() - queue.accepted()};
  };
  return {of(sends_), of(receives_)};
}

void DatagramQueuePair::FinishReset() noexcept {
  // What the device finished before the reset keeps its own status.
  while (resetting_ && !failed() && completions().PollDevice() == kBudget) {
  }
  if (!resetting_ || failed()) return;
  sends_.Flush();
  receives_.Flush();
  resetting_ = false;
  if (std::exchange(number_, spec().device->number()) != number_) {
    spec().device->Stop();
    spec().device->Start();
  }
  completions().StartPolling();  // A reopened device has not been armed.
  if (std::exchange(reset_again_, false)) Halt();
  Activate();
}

void DatagramQueuePair::ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const {
  sends_.ForEachRegion(visit);
  receives_.ForEachRegion(visit);
}

std::vector<std::shared_ptr<const void>> DatagramQueuePair::Abandon() {
  spec().device->Stop();

  absl::flat_hash_set<uint64_t> used;
  ForEachRegion([&](uint64_t region) { used.insert(region); });
  for (const uint64_t handle : used) {
    if (const RegionSpec* region = context_.regions.Find(handle)) KeepRegion(region->owner);
  }
  for (std::optional<HandoffSender>& link : context_.handoffs) {
    if (link) link->Forget(&sends_, kept_regions_);
  }
  std::vector<std::shared_ptr<const void>> needed = sends_.Abandon();
  needed.insert(needed.end(), kept_regions_.begin(), kept_regions_.end());

  completions().ring().Release(sends_.accepted() + receives_.accepted());
  context_.datagram_pairs[SlotOf(spec().handle)] = nullptr;
  return needed;
}

void Context::Deliver(const LocalDatagram& datagram) noexcept {
  DatagramQueuePair* target = DatagramPairAt(SlotOf(datagram.target));
  if (target == nullptr || target->spec().handle != datagram.target) [[unlikely]] {
    return counters.Add(Counter::kDropBadQpn);
  }
  target->Activate();
  target->receives().Deliver(datagram);
}

}  // namespace rdmad::engine
