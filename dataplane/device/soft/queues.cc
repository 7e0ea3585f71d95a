#include "dataplane/device/soft/queues.h"

#include <algorithm>
#include <cerrno>

namespace rdmad::device::soft {

int SoftCompletionQueue::Poll(std::span<Completion> completions) noexcept {
  if (overrun_) return -1;
  const size_t count = std::min({completions.size(), entries_.size(), kMaxBurst});
  for (size_t i = 0; i < count; ++i) {
    completions[i] = entries_.front().completion;
    entries_.Pop();
  }
  if (entries_.empty()) entries_.Clear();
  return static_cast<int>(count);
}

bool SoftCompletionQueue::Arm() noexcept {
  armed_ = true;
  return !overrun_;
}

void SoftCompletionQueue::Forget(uint32_t qpn) noexcept {
  for (size_t left = entries_.size(); left > 0; --left) {
    const Entry entry = entries_.front();
    entries_.Pop();
    if (entry.qpn != qpn) entries_.Push() = entry;
  }
}

SoftQueuePair::SoftQueuePair(SoftCompletionQueue& completions, const QueuePairOptions& options,
                             QpnAllocator& numbers, uint32_t number)
    : completions_(completions),
      channel_(completions.channel()),
      numbers_(numbers),
      number_(number),
      qkey_(options.qkey),
      backlog_(options.send_depth),
      receives_(options.receive_depth),
      headers_(std::make_unique_for_overwrite<Grh[]>(options.receive_depth)),
      header_count_(options.receive_depth) {}

void SoftQueuePair::Start() { channel_.Attach(*this); }

void SoftQueuePair::Stop() {
  DiscardWork();
  channel_.Detach(*this);
  completions_.Forget(number_);
}

size_t SoftQueuePair::PostSends(std::span<const SendRequest> requests) noexcept {
  if (!Admit(requests.size(), backlog_.room())) return 0;
  const bool was_waiting = !backlog_.empty();
  const size_t done = was_waiting ? 0 : Transmit(requests);
  for (const SendRequest& request : requests.subspan(done)) backlog_.Push() = request;
  if (!was_waiting) AwaitSocket();
  return requests.size();
}

size_t SoftQueuePair::PostReceives(std::span<const ReceiveRequest> requests) noexcept {
  if (!Admit(requests.size(), receives_.room())) return 0;
  for (const ReceiveRequest& request : requests) receives_.Push() = request;
  return requests.size();
}

bool SoftQueuePair::ReclaimReceive(uint64_t id) noexcept {
  if (receives_.empty() || receives_.front().id != id) return false;
  receives_.Pop();
  return true;
}

void SoftQueuePair::EnterError() noexcept {
  DiscardWork();
  halted_.store(true, std::memory_order_relaxed);
}

absl::Status SoftQueuePair::Reset() {
  halted_.store(false, std::memory_order_relaxed);
  return absl::OkStatus();
}

void SoftQueuePair::Receive(const Grh& grh, std::span<const uint8_t> packet) noexcept {
  Counters& counters = channel_.counters();
  const bool has_immediate = packet[0] == kSendOnlyWithImmediate;
  const size_t payload_offset = kHeaderBytes + (has_immediate ? kImmediateBytes : 0);
  const size_t overhead = payload_offset + ((packet[1] >> 4) & 3) + kIcrcBytes;
  if (packet.size() < overhead || packet.size() - overhead > channel_.mtu()) {
    return counters.Add(Counter::kDropBadLength);
  }
  if (LoadBig32(&packet[kBthBytes]) != qkey_) return counters.Add(Counter::kDropBadQkey);
  if (receives_.empty()) return counters.Add(Counter::kDropNoReceiveBuffer);
  const ReceiveRequest request = receives_.front();
  const auto length = static_cast<uint32_t>(packet.size() - overhead);
  if (length > request.length) return counters.Add(Counter::kDropBadLength);

  receives_.Pop();
  if (length != 0) std::memcpy(request.data, &packet[payload_offset], length);
  Grh& header = headers_[next_header_];
  if (++next_header_ == header_count_) next_header_ = 0;
  header = grh;
  completions_.Add(number_, {.id = request.id,
                             .status = kSuccess,
                             .has_immediate = has_immediate,
                             .source_qpn = LoadBig32(&packet[kBthBytes + 4]) & kLow24Bits,
                             .length = length,
                             .immediate = has_immediate ? LoadBig32(&packet[kHeaderBytes]) : 0,
                             .grh = header.data()});
}

void SoftQueuePair::ResumeSends() noexcept {
  backlog_.Pop(Transmit(backlog_.Oldest(kMaxBurst)));
  AwaitSocket();
}

size_t SoftQueuePair::Transmit(std::span<const SendRequest> requests) noexcept {
  size_t done = 0;
  while (done < requests.size()) {
    const auto [count, error] =
        channel_.transmitter().Send(requests.subspan(done), channel_.mtu(), number_, next_psn_);
    if (error == EAGAIN) {
      channel_.counters().Add(Counter::kStallSocketFull);
      break;
    }
    const uint8_t failure = error == EMSGSIZE ? kLocalLengthError : kGeneralError;
    for (const SendRequest& request : requests.subspan(done, count)) {
      if (error == 0 && !request.signalled) continue;
      completions_.Add(number_, {.id = request.id,
                                 .vendor_error = static_cast<uint32_t>(error),
                                 .status = error == 0 ? kSuccess : failure});
    }
    next_psn_ += count;
    done += count;
  }
  return done;
}

void SoftQueuePair::AwaitSocket() noexcept {
  if (backlog_.empty()) return;
  channel_.ResumeWhenWritable(*this, DestinationOf(backlog_.front()).socket->descriptor.get());
}

bool SoftQueuePair::Admit(size_t count, size_t room) noexcept {
  if (count > room) [[unlikely]]
    EnterError();
  return !halted_.load(std::memory_order_relaxed);
}

void SoftQueuePair::DiscardWork() noexcept {
  channel_.CancelResume(*this);
  backlog_.Clear();
  receives_.Clear();
}

}  // namespace rdmad::device::soft
