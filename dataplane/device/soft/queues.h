// The soft device's queues. All their state belongs to the engine that owns their channel.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "dataplane/device/device.h"
#include "dataplane/device/soft/channel.h"
#include "dataplane/device/soft/fifo.h"
#include "dataplane/device/soft/qpn_allocator.h"

namespace rdmad::device::soft {

class SoftCompletionQueue final : public CompletionQueue {
 public:
  SoftCompletionQueue(SoftChannel& channel, uint32_t depth, uint64_t cookie)
      : channel_(channel), cookie_(cookie), entries_(depth) {}

  int Poll(std::span<Completion> completions) noexcept override;
  bool Arm() noexcept override;

  SoftChannel& channel() const { return channel_; }

  void Add(uint32_t qpn, const Completion& completion) noexcept {
    if (entries_.room() == 0) [[unlikely]] {
      overrun_ = true;
    } else {
      entries_.Push() = {completion, qpn};
    }
    if (armed_) {
      armed_ = false;
      channel_.Report(cookie_);
    }
  }

  // Drops the completions of a queue pair that is going away, since they point into it.
  void Forget(uint32_t qpn) noexcept;

 private:
  struct Entry {
    Completion completion;
    uint32_t qpn;
  };

  SoftChannel& channel_;
  const uint64_t cookie_;
  Fifo<Entry> entries_;
  bool armed_ = false;
  bool overrun_ = false;
};

// A failed send fails alone. The queue pair halts only if the caller overfills it.
class SoftQueuePair final : public QueuePair {
 public:
  // Takes over `number`, and releases it to `numbers` at the end.
  SoftQueuePair(SoftCompletionQueue& completions, const QueuePairOptions& options,
                QpnAllocator& numbers, uint32_t number);
  ~SoftQueuePair() override { numbers_.Release(number_); }

  uint32_t number() const noexcept override { return number_; }
  void Start() override;
  void Stop() override;
  size_t PostSends(std::span<const SendRequest> requests) noexcept override;
  size_t PostReceives(std::span<const ReceiveRequest> requests) noexcept override;
  bool ReclaimReceive(uint64_t id) noexcept override;
  void EnterError() noexcept override;
  absl::Status Reset() override;

  // Places a packet whose BTH has been checked, or counts why not.
  void Receive(const Grh& grh, std::span<const uint8_t> packet) noexcept;

  // Tries one burst of the sends that found their socket full.
  void ResumeSends() noexcept;

 private:
  // Returns how many of `requests` are done with; the next one found its socket full.
  size_t Transmit(std::span<const SendRequest> requests) noexcept;
  void AwaitSocket() noexcept;
  bool Admit(size_t count, size_t room) noexcept;
  void DiscardWork() noexcept;

  SoftCompletionQueue& completions_;
  SoftChannel& channel_;
  QpnAllocator& numbers_;
  const uint32_t number_;
  const uint32_t qkey_;
  uint32_t next_psn_ = 0;
  Fifo<SendRequest> backlog_;
  Fifo<ReceiveRequest> receives_;
  // One for each receive, used in order of arrival, which ReclaimReceive does not disturb.
  const std::unique_ptr<Grh[]> headers_;
  const uint32_t header_count_;
  uint32_t next_header_ = 0;
  // The engine discards all work as it sets this, so Reset() has nothing else to touch.
  std::atomic<bool> halted_{false};
};

}  // namespace rdmad::device::soft
