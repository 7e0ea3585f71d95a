#pragma once

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "common/rings/completion_writer.h"
#include "dataplane/engine/context.h"

namespace rdmad::engine {

// A client's completion ring and the device queue that feeds it. Engine thread only.
class CompletionQueue {
 public:
  CompletionQueue(Context& context, Port& port, CompletionQueueSpec spec);
  CompletionQueue(const CompletionQueue&) = delete;
  CompletionQueue& operator=(const CompletionQueue&) = delete;
  ~CompletionQueue();

  const CompletionQueueSpec& spec() const noexcept { return spec_; }
  Port& port() noexcept { return port_; }
  rings::CompletionWriter& ring() noexcept { return ring_; }
  std::vector<QueuePair*>& queue_pairs() noexcept { return queue_pairs_; }
  int wake_socket() const noexcept { return spec_.wake_socket; }
  void set_wake_socket(int socket) noexcept { spec_.wake_socket = socket; }
  IdleTimer& idle() noexcept { return idle_; }
  // Of all its queue pairs.
  std::optional<rings::Completion>& last_error() noexcept { return last_error_; }

  // For a new client. The last may have gone between a doorbell and its wake-up.
  void Resume() noexcept {
    ring_.Resume();
    OnClientWakeup();
  }

  void Carry(Archive& archive) { archive(ring_, last_error_); }

  // Reserves up to `wanted` completion slots, and counts a stall when there are none.
  uint32_t Reserve(uint32_t wanted) noexcept;

  template <typename Fill>
  void Push(Fill&& fill) noexcept {
    ring_.Push(std::forward<Fill>(fill));
    if (!std::exchange(written_, true)) context_.written.push_back(this);
  }

  template <typename Fill>
  void PushRun(const rings::Completion& model, uint32_t count, Fill&& fill) noexcept {
    ring_.PushRun(model, count, std::forward<Fill>(fill));
    if (!std::exchange(written_, true)) context_.written.push_back(this);
  }

  // Ends a turn's pushes, and wakes the client if it asked.
  void Publish() noexcept;
  void WakeClient() noexcept;

  // The client rang a doorbell while something here was parked.
  void OnClientWakeup() noexcept;

  void StartPolling() noexcept {
    idle_.Reset();
    if (std::exchange(polled_, true)) return;
    context_.polled.push_back(this);
    ++port_.polled_queues;
  }

  // Hands one burst of device completions to their queue pairs, and returns how many.
  size_t PollDevice() noexcept;

  // True: the device will report the next completion, and the caller drops us from its list.
  bool TryArmDevice() noexcept;

 private:
  void Fail(rings::Failure failure) noexcept;

  Context& context_;
  Port& port_;
  CompletionQueueSpec spec_;
  rings::CompletionWriter ring_;
  std::vector<QueuePair*> queue_pairs_;
  IdleTimer idle_;
  bool written_ = false;
  bool polled_ = false;
  bool stalled_ = false;
  bool device_broken_ = false;
  std::optional<rings::Completion> last_error_;
};

}  // namespace rdmad::engine
