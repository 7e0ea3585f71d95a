#pragma once

#include <bit>
#include <functional>
#include <span>
#include <utility>

#include "common/rings/client_rings.h"
#include "common/rings/completion_reader.h"
#include "common/rings/work_writer.h"

namespace rdmad::rings {

// The client's end of a queue pair that has a completion ring to itself. One thread at a time. The
// memory must outlive it.
class EndpointRings final : public ClientRings {
 public:
  EndpointRings(std::byte* queue_memory, const QueuePairShape& queue, std::byte* completion_memory,
                const CompletionShape& completions, std::function<void()> wake_engine)
      : header_(queue.header(queue_memory)),
        sends_(queue_memory, queue),
        receives_(queue_memory, queue),
        completions_(completion_memory, completions),
        wake_engine_(std::move(wake_engine)) {}

  uint32_t send_depth() const noexcept { return sends_.depth(); }
  uint32_t receive_depth() const noexcept { return receives_.depth(); }
  uint32_t send_room() const noexcept override { return sends_.room(); }
  uint32_t receive_room() const noexcept { return receives_.room(); }

  void PrepareSend() const noexcept { sends_.Prepare(); }
  bool Post(const SendEntry& entry) noexcept override { return sends_.Post(entry); }
  bool Post(const ReceiveEntry& entry) noexcept override { return receives_.Post(entry); }

  // Receives go first, so that an answer to a send finds its buffer.
  void RingDoorbells() override {
    const bool wake_for_receives = receives_.RingDoorbell();
    if (sends_.RingDoorbell() || wake_for_receives) wake_engine_();
  }

  size_t Poll(std::span<Completion> completions) override { return PollInto(completions); }

  // `Entry` has a Completion's layout, but need not have its alignment.
  template <typename Entry>
  size_t PollInto(std::span<Entry> entries) {
    const size_t count = completions_.PollInto(entries);
    for (const Entry& entry : entries.first(count)) {
      const auto completion = std::bit_cast<Completion>(entry);
      if (completion.opcode != Opcode::kReceive) {
        sends_.Retire(completion);
      } else {
        receives_.Retire(completion);
      }
    }
    if (completions_.TakeWakeRequest()) [[unlikely]]
      wake_engine_();
    return count;
  }

  bool Ready() noexcept { return completions_.Ready(); }
  CompletionReader::Watched next_entry() const noexcept { return completions_.next_entry(); }

  // See CompletionReader::Arm(). A failure sends a wake-up whether or not the ring is armed.
  [[nodiscard]] bool Arm() {
    const bool empty = completions_.Arm();
    if (completions_.TakeWakeRequest()) wake_engine_();
    return empty && failure() == Failure::kNone;
  }

  Failure failure() const noexcept {
    const Failure own = header_->failure.load();
    return own != Failure::kNone ? own : completions_.failure();
  }

 private:
  QueuePairHeader* header_;
  SendWriter sends_;
  ReceiveWriter receives_;
  CompletionReader completions_;
  std::function<void()> wake_engine_;
};

}  // namespace rdmad::rings
