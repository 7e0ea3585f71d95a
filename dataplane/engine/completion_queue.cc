#include "dataplane/engine/completion_queue.h"

#include <array>

#include "common/os/unix_socket.h"
#include "dataplane/engine/datagram_queue_pair.h"

namespace rdmad::engine {

CompletionQueue::CompletionQueue(Context& context, Port& port, CompletionQueueSpec spec)
    : context_(context),
      port_(port),
      spec_(std::move(spec)),
      ring_(spec_.ring.get(), spec_.shape, spec_.inherited) {
  StartPolling();
}

CompletionQueue::~CompletionQueue() {
  port_.polled_queues -= std::erase(context_.polled, this);
  std::erase(context_.written, this);
  Fail(rings::Failure::kDeleted);
}

uint32_t CompletionQueue::Reserve(uint32_t wanted) noexcept {
  const uint32_t granted = ring_.Reserve(wanted);
  if (granted == 0 && !stalled_) context_.counters.Add(Counter::kStallCompletionQueueFull);
  stalled_ = granted == 0;
  if (ring_.corrupt() || device_broken_) [[unlikely]] {
    ring_.Release(granted);
    Fail(device_broken_ ? rings::Failure::kDevice : rings::Failure::kBadCompletionDoorbell);
    return 0;
  }
  return granted;
}

void CompletionQueue::Publish() noexcept {
  written_ = false;
  if (ring_.Publish()) WakeClient();
  if (ring_.corrupt()) [[unlikely]]
    Fail(rings::Failure::kBadCompletionDoorbell);
}

void CompletionQueue::WakeClient() noexcept {
  context_.counters.Add(Counter::kClientWakeups);
  os::SendWakeup(spec_.wake_socket);
}

void CompletionQueue::OnClientWakeup() noexcept {
  for (QueuePair* queue : queue_pairs_) {
    if (!queue->active() && !queue->TryPark()) queue->Activate();
  }
}

// Flattened, because the stores of each call's prologue queue up behind those to shared memory.
[[gnu::flatten, gnu::noinline]] size_t CompletionQueue::PollDevice() noexcept {
  if (device_broken_) [[unlikely]]
    return 0;
  std::array<device::Completion, kBudget> completions;
  const int count = spec_.device->Poll(completions);
  if (count == 0) return 0;
  if (count < 0) [[unlikely]] {
    device_broken_ = true;
    Fail(rings::Failure::kDevice);
    return 0;
  }
  idle_.Reset();
  for (auto rest = std::span(completions).first(count); !rest.empty();) {
    DatagramQueuePair* queue = context_.DatagramPairAt(SlotOf(rest.front().id));
    const size_t taken =
        queue != nullptr && &queue->completions() == this ? queue->Complete(rest) : 0;
    if (taken == 0) [[unlikely]]
      context_.counters.Add(Counter::kStaleCompletions);
    rest = rest.subspan(std::max<size_t>(taken, 1));
  }
  for (const auto& [queue, request] : context_.reposts) {
    if (queue->ready() && queue->spec().device->PostReceives({&request, 1}) != 1) queue->Halt();
  }
  context_.reposts.clear();
  return count;
}

bool CompletionQueue::TryArmDevice() noexcept {
  if (!device_broken_ && !spec_.device->Arm()) {
    device_broken_ = true;
    Fail(rings::Failure::kDevice);
  }
  if (PollDevice() != 0) return false;
  polled_ = false;
  --port_.polled_queues;
  return true;
}

void CompletionQueue::Fail(rings::Failure failure) noexcept {
  ring_.Fail(failure);
  for (QueuePair* queue : queue_pairs_) queue->Fail(failure);
  WakeClient();
}

}  // namespace rdmad::engine
