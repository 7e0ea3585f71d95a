#include "dataplane/engine/receive_queue.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "common/rings/prefetch.h"
#include "dataplane/device/grh.h"
#include "dataplane/engine/datagram_queue_pair.h"

namespace rdmad::engine {

using rings::Cause;

ReceiveQueue::ReceiveQueue(Context& context, DatagramQueuePair& owner, const QueuePairSpec& spec)
    : context_(context),
      owner_(owner),
      ring_(spec.rings.get(), spec.shape, spec.inherited),
      receives_(spec.shape.receive_depth),
      oldest_device_id_(FirstRequestId(spec.handle) | kReceiveBit),
      retired_(rings::FirstIndex(spec.shape.receive_depth)) {}

template <typename Fill>
void ReceiveQueue::Push(uint64_t user_data, Fill&& fill) noexcept {
  owner_.completions().Push([&](rings::Completion& completion) {
    completion.user_data = user_data;
    completion.queue = owner_.spec().shape.id;
    // Entries leave the ring before they complete, so a count is right in any order.
    completion.retired = ++retired_;
    completion.opcode = rings::Opcode::kReceive;
    fill(completion);
  });
}

[[gnu::noinline]] size_t ReceiveQueue::Accept() noexcept {
  if (flushing_) return 0;
  const uint32_t count =
      owner_.completions().Reserve(std::min({ring_.pending(), receives_.room(), kBudget}));
  const QueuePairSpec& spec = owner_.spec();
  std::array<device::ReceiveRequest, kBudget> requests;
  RegionResolver resolve(context_.regions, spec.domain);
  const uint32_t mtu = spec.address.mtu;
  const auto shadow = receives_.view();
  uint32_t tail = receives_.tail();
  uint64_t id = oldest_device_id_ + receives_.size() * kRequestStep;
  device::ReceiveRequest* request = requests.data();
  ring_.Prefetch(count);
  ring_.TakeEach(count, [&](const rings::ReceiveEntry entry) {
    const Buffer buffer = resolve(entry.region, entry.offset, entry.length);
    if (buffer.refusal != Cause::kNone) [[unlikely]] {
      PushFailure(entry.user_data, device::kLocalProtectionError, buffer.refusal, 0);
    } else if (entry.length < mtu) [[unlikely]] {
      // On some devices a datagram that does not fit halts the queue pair, and anybody can send
      // one.
      PushFailure(entry.user_data, device::kLocalLengthError, Cause::kBufferTooSmall, mtu);
    } else {
      shadow[tail++] = {entry.user_data, entry.region, buffer.data, entry.length, buffer.key};
      *request++ = {std::exchange(id, id + kRequestStep), buffer.data, entry.length, buffer.key};
    }
    return true;
  });
  const std::span posted(requests.data(), request);
  receives_.MarkPushed(posted.size());
  if (!posted.empty() && spec.device->PostReceives(posted) != posted.size()) [[unlikely]]
    owner_.Halt();
  return count;
}

uint32_t ReceiveQueue::CountRun(std::span<const device::Completion> completions) const noexcept {
  const device::Completion& first = completions.front();
  if (first.grh == nullptr) return 1;
  const device::Completion* const end =
      &first + std::min<size_t>(completions.size(), receives_.size());
  const auto count = [&](auto same_addresses) {
    const device::Completion* next = &first + 1;
    for (uint64_t id = first.id + kRequestStep;
         next != end && next->id == id && next->status == device::kSuccess &&
         next->source_qpn == first.source_qpn && next->grh != nullptr && same_addresses(next->grh);
         id += kRequestStep) {
      ++next;
    }
    return next - &first;
  };
  if (device::IsIpv4(first.grh))
    return count([&](const uint8_t* grh) { return device::SameIpv4Addresses(grh, first.grh); });
  return count([&](const uint8_t* grh) { return device::SameGids(grh, first.grh); });
}

size_t ReceiveQueue::Complete(std::span<const device::Completion> completions) noexcept {
  const device::Completion& first = completions.front();
  if (receives_.empty() || flushing_ || first.id != oldest_device_id_) return 0;
  if (first.status != device::kSuccess) [[unlikely]] {
    PushFailure(Pop().user_data, first.status, CauseOf(first.status), first.vendor_error);
    return 1;
  }

  rings::Completion model{.source_qpn = first.source_qpn,
                          .queue = owner_.spec().shape.id,
                          .opcode = rings::Opcode::kReceive};
  if (first.grh != nullptr) [[likely]] {
    const device::GrhAddresses addresses = device::ParseGrh(first.grh);
    if (addresses.destination != owner_.spec().address.gid &&
        !owner_.completions().port().spec.Has(addresses.destination)) [[unlikely]] {
      // A switch that floods can hand us another host's datagram.
      context_.counters.Add(Counter::kDropWrongDestination);
      const Receive receive = Pop();
      context_.reposts.push_back({&owner_, Record(receive)});
      return 1;
    }
    model.source_gid = addresses.source.bytes;
    model.peer = owner_.peers().Identify(addresses.source, first.source_qpn);
  } else {
    model.peer = owner_.peers().Identify(first.source_lid, first.source_qpn);
  }
  const auto shadow = receives_.view();
  const uint32_t head = receives_.head();
  if (owner_.IsNewSender(model.peer)) [[unlikely]] {
    owner_.DescribeSender(model, shadow[head].user_data);
    model.flags = rings::kNewSender;
    completions = completions.first(1);
  }
  const uint32_t count = CountRun(completions);
  const uint32_t retired = std::exchange(retired_, retired_ + count);
  uint64_t bytes = 0;
  owner_.completions().PushRun(model, count, [&](rings::Completion& entry, uint32_t i) {
    const device::Completion& completion = completions[i];
    entry.user_data = shadow[head + i].user_data;
    entry.retired = retired + i + 1;
    entry.source_lid = completion.source_lid;
    entry.service_level = completion.service_level;
    entry.length = completion.length;
    bytes += completion.length;
    if (!completion.has_immediate) return;
    entry.flags = model.flags | rings::kHasImmediate;
    entry.immediate = completion.immediate;
  });
  receives_.MarkPopped(count);
  oldest_device_id_ += count * kRequestStep;
  context_.counters.Add(Counter::kDatagramsReceived, count);
  context_.counters.Add(Counter::kBytesReceived, bytes);
  owner_.traffic().received += count;
  owner_.traffic().bytes_received += bytes;
  return count;
}

void ReceiveQueue::Deliver(const LocalDatagram& datagram) noexcept {
  const Address& address = owner_.spec().address;
  if (datagram.qkey != address.qkey) [[unlikely]] {
    return context_.counters.Add(Counter::kDropBadQkey);
  }
  if (datagram.length > address.mtu) [[unlikely]] {
    return context_.counters.Add(Counter::kDropBadLength);
  }
  if (!ReclaimOldest()) [[unlikely]]
    return context_.counters.Add(Counter::kDropNoReceiveBuffer);

  const Receive receive = Pop();
  rings::ClaimForWriting(receives_[receives_.head() + rings::kClaimAhead].data);
  // A queue pair may send to itself, from the very buffer that it posted.
  std::memmove(receive.data, datagram.data, datagram.length);
  const uint64_t peer = owner_.peers().Identify(datagram.source, datagram.source_qpn);
  uint8_t flags = 0;
  if (owner_.IsNewSender(peer)) [[unlikely]] {
    owner_.DescribeSender({.peer = peer}, receive.user_data);
    flags = rings::kNewSender;
  }
  Push(receive.user_data, [&](rings::Completion& entry) {
    entry.peer = peer;
    entry.flags = flags;
    entry.source_gid = datagram.source.bytes;
    entry.source_qpn = datagram.source_qpn;
    entry.length = datagram.length;
    if ((datagram.flags & rings::kHasImmediate) != 0) {
      entry.flags = flags | rings::kHasImmediate;
      entry.immediate = datagram.immediate;
    }
  });
  context_.counters.Add(Counter::kDatagramsLocal);
  context_.counters.Add(Counter::kDatagramsReceived);
  context_.counters.Add(Counter::kBytesReceived, datagram.length);
  ++owner_.traffic().received;
  owner_.traffic().bytes_received += datagram.length;
}

bool ReceiveQueue::ReclaimOldest() noexcept {
  while (owner_.ready() && !flushing_) {
    if (receives_.empty()) [[unlikely]] {
      // The client may have posted more since this queue's last turn.
      if (owner_.ReadDoorbells() && backlogged()) Accept();
      if (receives_.empty()) return false;
    } else if (owner_.spec().device->ReclaimReceive(oldest_device_id_)) [[likely]] {
      return true;
    } else if (owner_.completions().PollDevice() == 0) {  // A packet has taken that buffer.
      return false;
    }
  }
  return false;
}

void ReceiveQueue::Flush() noexcept { flushing_ = !receives_.empty(); }

size_t ReceiveQueue::ContinueFlush() noexcept {
  const uint32_t count = std::min(receives_.size(), kBudget);
  for (uint32_t i = 0; i < count; ++i) {
    PushFailure(Pop().user_data, device::kFlushed, Cause::kFlushed, 0);
  }
  flushing_ = !receives_.empty();
  return count;
}

void ReceiveQueue::ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const {
  for (uint32_t index = receives_.head(); index != receives_.tail(); ++index) {
    visit(receives_[index].region);
  }
}

device::ReceiveRequest ReceiveQueue::Record(const Receive& receive) noexcept {
  const uint64_t id = oldest_device_id_ + receives_.size() * kRequestStep;
  receives_.Push() = receive;
  return {id, receive.data, receive.length, receive.key};
}

ReceiveQueue::Receive ReceiveQueue::Pop() noexcept {
  oldest_device_id_ += kRequestStep;
  return receives_.Pop();
}

[[gnu::noinline]] void ReceiveQueue::PushFailure(uint64_t user_data, uint8_t status, Cause cause,
                                                 uint32_t detail) noexcept {
  context_.counters.Add(CounterOf(cause));
  Push(user_data, [&](rings::Completion& completion) {
    completion.status = status;
    completion.cause = cause;
    completion.detail = detail;
  });
  owner_.NoteError(
      {.detail = detail, .opcode = rings::Opcode::kReceive, .status = status, .cause = cause});
}

void ReceiveQueue::Carry(const transport::HandOver& hand_over) {
  hand_over.archive(ring_, receives_, retired_, flushing_);
  if (!hand_over.archive.loading()) return;
  for (uint32_t index = receives_.head(); index != receives_.tail(); ++index) {
    Receive& receive = receives_[index];
    hand_over.Require(context_.regions.Relocate(receive.region, receive.data));
    if (!hand_over.archive.ok()) return;
    receive.key = context_.regions.Find(receive.region)->key;
  }
}

void ReceiveQueue::PostInherited() noexcept {
  std::array<device::ReceiveRequest, kBudget> requests;
  for (uint32_t posted = 0; posted != receives_.size() && !flushing_;) {
    const auto burst = std::span(requests).first(std::min(receives_.size() - posted, kBudget));
    for (device::ReceiveRequest& request : burst) {
      const Receive& receive = receives_[receives_.head() + posted];
      request = {oldest_device_id_ + posted++ * kRequestStep, receive.data, receive.length,
                 receive.key};
    }
    if (owner_.spec().device->PostReceives(burst) != burst.size()) return owner_.Halt();
  }
}

}  // namespace rdmad::engine
