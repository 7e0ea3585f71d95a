#include "dataplane/engine/send_queue.h"

#include <algorithm>

#include "dataplane/engine/datagram_pair.h"

namespace rdmad::engine {

using rings::Cause;

SendQueue::SendQueue(Context& context, DatagramPair& owner, const QueuePairSpec& spec)
    : context_(context),
      owner_(owner),
      ring_(spec.rings.get(), spec.shape),
      sends_(spec.shape.send_depth, rings::FirstIndex(spec.shape.send_depth)),
      on_device_(spec.shape.send_depth),
      oldest_device_id_(FirstRequestId(spec.handle)) {
  deferred_.reserve(spec.shape.send_depth);
}

// Flattened, because the stores of each call's prologue queue up behind those to shared memory.
[[gnu::flatten]] size_t SendQueue::Transmit() noexcept {
  size_t work = 0;
  if (retry_) {
    work = StartDeferred();
    PostBatch();
  }
  if (!backlogged() || retry_ || !owner_.ready()) return work;

  const uint32_t first = sends_.tail();
  work += Accept();
  for (uint32_t index = first; index != sends_.tail(); ++index) {
    // Once `retry_` is set, a send that started now could overtake a deferred one to its peer.
    if (!sends_[index].done && (retry_ || !Start(index, true))) deferred_.push_back(index);
  }
  PostBatch();
  return work;
}

uint32_t SendQueue::Accept() noexcept {
  const uint32_t count =
      owner_.completions().Reserve(std::min({ring_.pending(), sends_.room(), kBudget}));
  ring_.Prefetch(count);
  for (uint32_t taken = 0; taken < count; ++taken) {
    const rings::SendEntry entry = ring_.Take();
    if (entry.opcode != rings::Opcode::kSend ||
        (entry.flags & ~(rings::kSignalled | rings::kHasImmediate)) != 0) [[unlikely]] {
      owner_.completions().ring().Release(count - taken);
      owner_.Fail(rings::Failure::kBadEntry);
      return taken;
    }
    const Buffer buffer =
        context_.regions.Resolve(owner_.spec().domain, entry.region, entry.offset, entry.length);
    __builtin_prefetch(buffer.data);
    Send& send = sends_.Push();
    send = {.user_data = entry.user_data,
            .peer = entry.peer,
            .region = entry.region,
            .data = buffer.data,
            .key = buffer.key,
            .length = entry.length,
            .immediate = entry.immediate,
            .flags = entry.flags};
    if (buffer.refusal != Cause::kNone) [[unlikely]] {
      Finish(send, device::kLocalProtectionError, buffer.refusal);
    }
  }
  return count;
}

size_t SendQueue::StartDeferred() noexcept {
  retry_ = false;
  size_t started = 0;
  size_t kept = 0;
  uint64_t blocked_peer = rings::kNoPeer;
  for (const uint32_t index : deferred_) {
    if (started == kBudget) retry_ = true;
    const uint64_t peer = sends_[index].peer;
    if (!retry_ && (kept == 0 || peer != blocked_peer) && Start(index, false)) {
      ++started;
    } else {
      blocked_peer = peer;
      deferred_[kept++] = index;
    }
  }
  deferred_.resize(kept);
  return started;
}

bool SendQueue::Start(uint32_t index, bool first) noexcept {
  Send& send = sends_[index];
  PeerTable& peers = owner_.peers();
  Peer* peer = peers.Find(send.peer);
  if (peer == nullptr) [[unlikely]] {
    Finish(send, device::kLocalOperationError, Cause::kUnknownPeer);
    return true;
  }
  const PortSpec& port = owner_.completions().port().spec;
  if (const uint32_t mtu = std::min(peer->mtu, port.mtu); send.length > mtu) [[unlikely]] {
    Finish(send, device::kLocalLengthError, Cause::kTooLong, mtu);
    return true;
  }
  switch (peer->route) {
    case PeerRoute::Kind::kDevice:
      if (peer->path->in_flight >= port.max_sends_per_peer) {
        return Wait(peers.waiters(), Counter::kStallPeerLimit, first);
      }
      AddToBatch(index, *peer);
      return true;
    case PeerRoute::Kind::kLocal:
      return StartLocal(index, *peer, first);
    case PeerRoute::Kind::kUnreachable:
      if (os::Clock::now() < peer->retry_at) {
        Finish(send, device::kGeneralError, Cause::kUnreachable);
        return true;
      }
      break;
    case PeerRoute::Kind::kNone:
      break;
  }
  if (peer->qkey == kTransportQkey) {  // Such a datagram could pass for one of the transport's.
    Finish(send, device::kLocalOperationError, Cause::kWrongService);
    return true;
  }
  if (!std::exchange(peer->route_requested, true)) {
    context_.events->RouteWanted(context_.index, owner_.spec().vector, peer->id);
  }
  return Wait(peers.waiters(), Counter::kStallAddressHandle, first);
}

bool SendQueue::StartLocal(uint32_t index, const Peer& peer, bool first) noexcept {
  Send& send = sends_[index];
  const Address& source = owner_.spec().address;
  const LocalDatagram datagram{.data = send.data,
                               .target = peer.local_queue,
                               .source = source.gid,
                               .source_qpn = source.qpn,
                               .qkey = peer.qkey,
                               .length = send.length,
                               .immediate = send.immediate,
                               .flags = send.flags};
  if (peer.local_engine == context_.index) {
    context_.Deliver(datagram);
    send.done = true;
    return true;
  }
  HandoffSender& link = *context_.handoffs[peer.local_engine];
  return link.Push(datagram, this, index) ||
         Wait(link.waiters(), Counter::kStallHandoffFull, first);
}

bool SendQueue::Wait(WaitList& list, Counter reason, bool first) noexcept {
  if (first) context_.counters.Add(reason);
  list.Add(this);
  return false;
}

void SendQueue::AddToBatch(uint32_t index, const Peer& peer) noexcept {
  const Send& send = sends_[index];
  context_.batch[context_.batch_size++] = {
      .id = oldest_device_id_ + on_device_.size() * kRequestStep,
      .data = send.data,
      .length = send.length,
      .key = send.key,
      .destination = peer.path->address_handle.get(),
      .qpn = peer.qpn,
      .qkey = peer.qkey,
      .immediate = send.immediate,
      .has_immediate = (send.flags & rings::kHasImmediate) != 0,
      .signalled = false};
  on_device_.Push() = {index, false, peer.path.get()};
  ++peer.path->in_flight;
}

void SendQueue::PostBatch() noexcept {
  const auto batch = std::span(context_.batch).first(std::exchange(context_.batch_size, 0));
  // If the queue pair halted meanwhile, the flush ends these sends.
  if (batch.empty() || !owner_.ready()) return;
  // The device frees slots only up to a signalled send, and one completion serves the whole batch.
  batch.back().signalled = true;
  if (owner_.completions().port().spec.unordered_sends) [[unlikely]] {
    for (device::SendRequest& request : batch) request.signalled = true;
  }
  context_.counters.Add(Counter::kDeviceDoorbells);
  if (owner_.spec().device->PostSends(batch) != batch.size()) [[unlikely]]
    owner_.Halt();
  owner_.completions().StartPolling();
}

size_t SendQueue::Retire() noexcept {
  uint32_t count = 0;
  uint32_t sent = 0;
  uint32_t silent = 0;
  uint64_t bytes = 0;
  for (; count < kBudget && can_retire(); ++count) {
    const Send& send = sends_.Pop();
    if (send.status == device::kSuccess) [[likely]] {
      ++sent;
      bytes += send.length;
      if ((send.flags & rings::kSignalled) == 0) {
        ++silent;
        continue;
      }
    }
    owner_.completions().Push([&](rings::Completion& completion) {
      completion.user_data = send.user_data;
      completion.peer = send.peer;
      completion.length = send.length;
      completion.detail = send.detail;
      completion.queue = owner_.spec().shape.id;
      completion.retired = sends_.head();
      completion.opcode = rings::Opcode::kSend;
      completion.status = send.status;
      completion.cause = send.cause;
    });
  }
  owner_.completions().ring().Release(silent);
  context_.counters.Add(Counter::kDatagramsSent, sent);
  context_.counters.Add(Counter::kBytesSent, bytes);
  owner_.traffic().sent += sent;
  owner_.traffic().bytes_sent += bytes;
  return count;
}

bool SendQueue::Complete(const device::Completion& completion) noexcept {
  const uint64_t earlier = (completion.id - oldest_device_id_) / kRequestStep;
  if (earlier >= on_device_.size()) return false;
  OnDevice& reported = on_device_[on_device_.head() + earlier];
  if (std::exchange(reported.finished, true)) return false;
  Finish(sends_[reported.index], completion.status, CauseOf(completion.status),
         completion.vendor_error);
  if (owner_.completions().port().spec.unordered_sends) [[unlikely]] {
    while (!on_device_.empty() && on_device_.front().finished) PopFromDevice();
  } else {
    for (uint64_t i = 0; i <= earlier; ++i) PopFromDevice().done = true;
  }
  owner_.peers().waiters().WakeAll();
  return true;
}

void SendQueue::FinishHandoff(uint32_t index) noexcept {
  sends_[index].done = true;
  owner_.Activate();
}

void SendQueue::RetryDeferred() noexcept {
  retry_ = true;
  owner_.Activate();
}

void SendQueue::Flush() noexcept {
  while (!on_device_.empty()) {
    const bool finished = on_device_.front().finished;
    Send& send = PopFromDevice();
    if (!finished) Finish(send, device::kFlushed, Cause::kFlushed);
  }
  for (const uint32_t index : deferred_) Finish(sends_[index], device::kFlushed, Cause::kFlushed);
  deferred_.clear();
  owner_.peers().waiters().WakeAll();
}

void SendQueue::ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const {
  for (uint32_t index = sends_.head(); index != sends_.tail(); ++index) {
    if (!sends_[index].done) visit(sends_[index].region);
  }
}

std::vector<std::shared_ptr<const void>> SendQueue::Abandon() {
  std::vector<std::shared_ptr<const void>> address_handles;
  while (!on_device_.empty()) {
    address_handles.push_back(on_device_.front().path->address_handle);
    PopFromDevice();
  }
  owner_.peers().waiters().Remove(this);
  owner_.peers().waiters().WakeAll();
  return address_handles;
}

void SendQueue::Finish(Send& send, uint8_t status, Cause cause, uint32_t detail) noexcept {
  send.done = true;
  if (status == device::kSuccess) [[likely]]
    return;
  send.status = status;
  send.cause = cause;
  send.detail = detail;
  context_.counters.Add(CounterOf(cause));
}

SendQueue::Send& SendQueue::PopFromDevice() noexcept {
  const OnDevice& oldest = on_device_.Pop();
  oldest_device_id_ += kRequestStep;
  owner_.peers().Release(oldest.path);
  return sends_[oldest.index];
}

}  // namespace rdmad::engine
