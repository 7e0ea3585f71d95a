#include "dataplane/engine/send_queue.h"

#include <algorithm>

#include "dataplane/engine/datagram_queue_pair.h"

namespace rdmad::engine {

using rings::Cause;

SendQueue::SendQueue(Context& context, DatagramQueuePair& owner, const QueuePairSpec& spec)
    : context_(context),
      owner_(owner),
      ring_(spec.rings.get(), spec.shape, spec.inherited),
      sends_(spec.shape.send_depth, rings::FirstIndex(spec.shape.send_depth)),
      on_device_(spec.shape.send_depth),
      oldest_device_id_(FirstRequestId(spec.handle)),
      next_device_id_(oldest_device_id_) {
  deferred_.reserve(spec.shape.send_depth);
}

size_t SendQueue::Transmit() noexcept {
  size_t work = 0;
  if (retry_) {
    work = StartDeferred();
    PostBatch();
  }
  if (!backlogged() || retry_ || !owner_.ready()) return work;

  const uint32_t first = sends_.tail();
  work += Accept();
  for (uint32_t index = first; index != sends_.tail(); ++index) {
    if (!retry_) index = BatchWhileReady(index, sends_.tail());
    if (index == sends_.tail()) break;
    // Once `retry_` is set, a send that started now could overtake a deferred one to its peer.
    if (!sends_[index].done && (retry_ || !Start(index, true))) deferred_.push_back(index);
  }
  PostBatch();
  return work;
}

[[gnu::noinline]] uint32_t SendQueue::Accept() noexcept {
  const std::span<Send> room =
      sends_.Contiguous(sends_.tail(), std::min({ring_.pending(), sends_.room(), kBudget}));
  const uint32_t count = owner_.completions().Reserve(room.size());
  ring_.Prefetch(count);
  RegionResolver resolve(context_.regions, owner_.spec().domain);
  Send* next = room.data();
  const uint32_t taken = ring_.TakeEach(count, [&](const rings::SendEntry entry) {
    if (entry.opcode != rings::Opcode::kSend ||
        (entry.flags & ~(rings::kSignalled | rings::kHasImmediate)) != 0) [[unlikely]] {
      return false;
    }
    const Buffer buffer = resolve(entry.region, entry.offset, entry.length);
    __builtin_prefetch(buffer.data);
    Send& send = *next++;
    send = {.user_data = entry.user_data,
            .peer = entry.peer,
            .region = entry.region,
            .data = buffer.data,
            .length = entry.length,
            .key = buffer.key,
            .immediate = entry.immediate,
            .flags = entry.flags};
    if (buffer.refusal != Cause::kNone) [[unlikely]] {
      Finish(send, device::kLocalProtectionError, buffer.refusal);
    }
    return true;
  });
  sends_.MarkPushed(taken);
  if (taken != count) [[unlikely]] {
    owner_.completions().ring().Release(count - taken);
    owner_.Fail(rings::Failure::kBadEntry);
  }
  return taken;
}

[[gnu::noinline]] uint32_t SendQueue::BatchWhileReady(uint32_t first, uint32_t end) noexcept {
  const std::span<Peer> peers = owner_.peers().all();
  const PortSpec& port = owner_.completions().port().spec;
  const uint32_t most_in_flight = port.max_sends_per_peer;
  uint64_t id = next_device_id_;
  device::SendRequest* request = context_.batch.data() + context_.batch_size;
  const Peer* peer = nullptr;
  Path* path = nullptr;
  uint32_t mtu = 0;
  const auto turn_to = [&](uint64_t peer_id) {
    peer = PeerTable::Find(peers, peer_id);
    if (peer == nullptr) return false;
    path = peer->path.get();
    mtu = std::min(peer->mtu, port.mtu);
    return path != nullptr;
  };
  if (!turn_to(sends_[first].peer)) return first;
  for (Send& send : sends_.Contiguous(first, end - first)) {
    if (send.peer != peer->id && !turn_to(send.peer)) break;
    if (send.done || send.length > mtu || path->in_flight >= most_in_flight) break;
    ++path->in_flight;
    send.path = path;
    *request++ = {.id = std::exchange(id, id + kRequestStep),
                  .data = send.data,
                  .length = send.length,
                  .key = send.key,
                  .destination = path->address_handle.get(),
                  .qpn = peer->qpn,
                  .qkey = peer->qkey,
                  .immediate = send.immediate,
                  .has_immediate = (send.flags & rings::kHasImmediate) != 0,
                  .signalled = false};
  }
  const auto count =
      static_cast<uint32_t>((id - std::exchange(next_device_id_, id)) / kRequestStep);
  const uint32_t length = port.unordered_sends ? 1 : count;
  for (uint32_t index = first; index != first + count; index += length) {
    on_device_.Push() = {index, length};
  }
  context_.batch_size += count;
  return first + count;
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

// Flattened, for traffic within the daemon; see CompletionQueue::PollDevice().
[[gnu::flatten]] bool SendQueue::Start(uint32_t index, bool first) noexcept {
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
      return BatchWhileReady(index, index + 1) != index ||
             Wait(peers.waiters(), Counter::kStallPeerLimit, first);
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
  const uint32_t first = sends_.head();
  const std::span<const Send> oldest = sends_.Contiguous(first, std::min(sends_.size(), kBudget));
  auto next = oldest.begin();
  uint32_t reported = 0;
  uint32_t failed = 0;
  uint64_t bytes = 0;
  for (; next != oldest.end() && next->done; ++next) {
    const Send& send = *next;
    if (send.status == device::kSuccess) [[likely]] {
      bytes += send.length;
      if ((send.flags & rings::kSignalled) == 0) continue;
    } else {
      ++failed;
    }
    ++reported;
    owner_.completions().Push([&](rings::Completion& completion) {
      completion.user_data = send.user_data;
      completion.peer = send.peer;
      completion.length = send.length;
      completion.detail = send.detail;
      completion.queue = owner_.spec().shape.id;
      completion.retired = first + (next - oldest.begin()) + 1;
      completion.opcode = rings::Opcode::kSend;
      completion.status = send.status;
      completion.cause = send.cause;
    });
  }
  const uint32_t count = next - oldest.begin();
  const uint32_t sent = count - failed;
  sends_.MarkPopped(count);
  owner_.completions().ring().Release(count - reported);
  context_.counters.Add(Counter::kDatagramsSent, sent);
  context_.counters.Add(Counter::kBytesSent, bytes);
  owner_.traffic().sent += sent;
  owner_.traffic().bytes_sent += bytes;
  return count;
}

bool SendQueue::Complete(const device::Completion& completion) noexcept {
  if (completion.id - oldest_device_id_ >= next_device_id_ - oldest_device_id_) return false;
  const auto earlier = static_cast<uint32_t>((completion.id - oldest_device_id_) / kRequestStep);
  const auto finish = [&](Send& send) {
    Finish(send, completion.status, CauseOf(completion.status), completion.vendor_error);
  };
  if (!owner_.completions().port().spec.unordered_sends) [[likely]] {
    finish(PopFromDevice(earlier + 1));
  } else {
    Run& alone = on_device_[on_device_.head() + earlier];
    if (std::exchange(alone.finished, true)) return false;
    finish(sends_[alone.index]);
    sends_[alone.index].done = false;  // Or its slot could be reused while `on_device_` names it.
    while (!on_device_.empty() && on_device_.front().finished) PopFromDevice(1);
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
    Send& send = PopFromDevice(1);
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
    address_handles.push_back(sends_[on_device_.front().index].path->address_handle);
    PopFromDevice(1);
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
  owner_.NoteError({.peer = send.peer,
                    .length = send.length,
                    .detail = detail,
                    .status = status,
                    .cause = cause});
}

SendQueue::Send& SendQueue::PopFromDevice(uint32_t count) noexcept {
  PeerTable& peers = owner_.peers();
  oldest_device_id_ += count * kRequestStep;
  for (;;) {
    Run& run = on_device_.front();
    const uint32_t taken = std::min(count, run.count);
    const std::span<Send> sends = sends_.Contiguous(run.index, taken);
    run.index += taken;
    if ((run.count -= taken) == 0) on_device_.Pop();
    for (Send& send : sends) {
      send.done = true;
      peers.Release(send.path);
    }
    if ((count -= taken) == 0) return sends.back();
  }
}

void SendQueue::Carry(const transport::HandOver& hand_over) {
  hand_over.archive(ring_, sends_, deferred_);
  if (!hand_over.archive.loading()) return;
  for (uint32_t index = sends_.head(); index != sends_.tail(); ++index) sends_[index].done = true;
  for (const uint32_t index : deferred_) {
    Send& send = sends_[index];
    hand_over.Require(context_.regions.Relocate(send.region, send.data));
    if (!hand_over.archive.ok()) return;
    send.key = context_.regions.Find(send.region)->key;
    send.done = false;
  }
  retry_ = !deferred_.empty();
}

}  // namespace rdmad::engine
