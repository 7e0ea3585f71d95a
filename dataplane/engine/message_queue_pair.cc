#include "dataplane/engine/message_queue_pair.h"

#include <algorithm>

namespace rdmad::engine {
namespace {

constexpr uint8_t kTagKindBits = 3;  // A client's entry may have any others set.

// What a client that never claims or confirms can make the engine remember.
constexpr size_t kMaxUnanswered = 1 << 16;
// Beyond one for each peer. Each send may be followed by a cancel.
constexpr size_t kMaxUnreserved = 2 * size_t{rings::kMaxManagedSends};
constexpr uint32_t kSecondsBetweenReports = 10;

static_assert(rings::kMaxMessageBytes == transport::kMaxMessageBytes);
static_assert(rings::kMaxAreaMessageBytes == transport::kMaxEagerBytes);
static_assert(rings::kAreaPageBytes == transport::kPageBytes);

bool AnswersRequest(rings::Opcode opcode) { return opcode < rings::Opcode::kUnread; }

void SetFailure(rings::Completion& completion, transport::Result result) {
  // Of enum ibv_wc_status.
  constexpr uint8_t kRemoteInvalidRequest = 9;
  constexpr uint8_t kRemoteAborted = 16;
  const auto set = [&](uint8_t status, rings::Cause cause) {
    completion.status = status;
    completion.cause = cause;
  };
  switch (result) {
    case transport::Result::kOk:
      return;
    case transport::Result::kRefused:
      return set(kRemoteInvalidRequest, rings::Cause::kRefused);
    case transport::Result::kClosed:
      return set(kRemoteAborted, rings::Cause::kPeerClosed);
    case transport::Result::kTimedOut:
      return set(device::kRetriesExceeded, rings::Cause::kTimedOut);
    case transport::Result::kUnreachable:
      return set(device::kGeneralError, rings::Cause::kUnreachable);
    case transport::Result::kOverloaded:
      return set(device::kGeneralError, rings::Cause::kOverloaded);
    case transport::Result::kPaused:
      return set(device::kGeneralError, rings::Cause::kDaemonPaused);
    case transport::Result::kCancelled:
      return set(device::kFlushed, rings::Cause::kCancelled);
  }
}

}  // namespace

MessageQueuePair::MessageQueuePair(Context& context, CompletionQueue& completions, PeerTable& peers,
                                   QueuePairSpec description, transport::Transport& transport,
                                   const RcLinks& rc)
    : QueuePair(context, completions, peers, std::move(description)),
      transport_(transport),
      rc_(rc),
      endpoint_(&transport.Open(spec().address.incarnation, *this,
                                {spec().confirms, spec().shape.managed, spec().owner})),
      send_ring_(spec().rings.get(), spec().shape, spec().inherited),
      receive_ring_(spec().rings.get(), spec().shape, spec().inherited),
      area_(spec().rings.get(), spec().shape),
      sends_{rings::FirstIndex(send_ring_.depth()), rings::FirstIndex(send_ring_.depth())},
      receives_{rings::FirstIndex(receive_ring_.depth()),
                rings::FirstIndex(receive_ring_.depth())} {
  transport_.SetGroup(*endpoint_, spec().group);
}

uint32_t MessageQueuePair::AcceptableSends() const noexcept {
  return std::min(send_ring_.pending(), send_ring_.depth() - sends_.outstanding());
}

uint32_t MessageQueuePair::AcceptableReceives() const noexcept {
  return std::min(receive_ring_.pending(), receive_ring_.depth() - receives_.outstanding());
}

uint32_t MessageQueuePair::Reserve(Tally& tally, uint32_t wanted) noexcept {
  if (wanted == 0 || failed()) return 0;
  const uint32_t count = completions().Reserve(std::min(wanted, kMessageBudget));
  tally.accepted += count;
  idle().Reset();
  return count;
}

size_t MessageQueuePair::Service() noexcept {
  if (!Refresh(send_ring_, receive_ring_)) [[unlikely]]
    return 0;
  const uint32_t receives = Reserve(receives_, AcceptableReceives());
  if (receives != 0) {
    if (!AcceptReceives(receives)) [[unlikely]] {
      Fail(rings::Failure::kBadEntry);
    } else if (transport_.unconfirmed(*endpoint_) > kMaxUnanswered) [[unlikely]] {
      Fail(rings::Failure::kUnanswered);
    }
  }
  if (send_ring_.pending() == 0) send_ring_.Prefetch(1);  // See DatagramQueuePair::Service().
  const uint32_t sends =
      spec().shape.managed ? TakeUnreserved() : Reserve(sends_, AcceptableSends());
  if (sends != 0 && !AcceptSends(sends)) [[unlikely]]
    Fail(rings::Failure::kBadEntry);
  const size_t events = has_one_sided_work() ? one_sided_->agent().Serve(TransportNow()) : 0;
  return receives + sends + events + (backlog_.empty() ? 0 : FlushBacklog());
}

uint32_t MessageQueuePair::TakeUnreserved() noexcept {
  if (send_ring_.pending() == 0 || failed()) return 0;
  const uint32_t count = std::min(send_ring_.pending(), kMessageBudget);
  if (unreserved_ + count > kMaxUnreserved + peers().all().size()) {
    Fail(rings::Failure::kUnanswered);
    return 0;
  }
  unreserved_ += count;
  sends_.retired = sends_.accepted += count;
  idle().Reset();
  return count;
}

uint32_t MessageQueuePair::FlushBacklog() noexcept {
  const uint32_t count = failed() ? 0 : completions().Reserve(backlog_.size());
  for (uint32_t i = 0; i < count; ++i) {
    rings::Completion& completion = backlog_.Pop();
    if (AnswersRequest(completion.opcode)) --unreserved_;
    completion.retired = sends_.retired;
    completions().PushRun(completion, 1, [](rings::Completion&, uint32_t) {});
  }
  return count;
}

[[gnu::noinline]] bool MessageQueuePair::AcceptSends(uint32_t count) noexcept {
  transport::Message* const run = context_.messages.data();
  transport::Message* end = run;
  const auto flush = [&] {
    if (end != run) Send({run, std::exchange(end, run)});
  };
  RegionResolver resolve(context_.regions, spec().domain);
  send_ring_.Prefetch(std::min(count, kBudget));
  const uint8_t required_flags = spec().shape.managed ? rings::kSignalled : 0;
  const uint8_t tag_kinds = spec().shape.managed ? kTagKindBits : 0;
  const uint8_t checked_flags = ~(rings::kSignalled | rings::kHasImmediate) | required_flags;
  const uint32_t taken = send_ring_.TakeEach(count, [&](const rings::SendEntry entry) {
    if ((entry.flags & checked_flags) != required_flags) [[unlikely]]
      return false;
    if (entry.opcode != rings::Opcode::kSend) [[unlikely]] {
      flush();
      return Control({entry.user_data, entry.region, entry.offset, entry.peer, entry.length,
                      entry.immediate, entry.opcode, entry.flags, entry.tag_kind, entry.tag});
    }
    const Buffer buffer = resolve(entry.region, entry.offset, entry.length);
    __builtin_prefetch(buffer.data);
    const bool bad =
        entry.length > rings::kMaxMessageBytes || buffer.refusal != rings::Cause::kNone;
    if (bad || entry.peer != run->peer) [[unlikely]]
      flush();
    *end = {.data = buffer.data,
            .length = entry.length,
            .immediate = entry.immediate,
            .has_immediate = (entry.flags & rings::kHasImmediate) != 0,
            .quiet = (entry.flags & rings::kSignalled) == 0,
            .tag_kind = static_cast<uint8_t>(static_cast<uint8_t>(entry.tag_kind) & tag_kinds),
            .user_data = entry.user_data,
            .region = entry.region,
            .peer = entry.peer,
            .tag = entry.tag};
    if (!bad) [[likely]] {
      ++end;
    } else if (entry.length > rings::kMaxMessageBytes) {
      RefuseSend(*end, device::kLocalLengthError, rings::Cause::kTooLong, rings::kMaxMessageBytes);
    } else {
      RefuseSend(*end, device::kLocalProtectionError, buffer.refusal);
    }
    return true;
  });
  flush();
  return taken == count;
}

[[gnu::noinline]] bool MessageQueuePair::Control(const rings::SendEntry& entry) noexcept {
  const bool managed = spec().shape.managed;
  if (managed && entry.opcode == rings::Opcode::kSendUnwritten) return SendUnwritten(entry);
  if (managed && entry.opcode >= rings::Opcode::kShare && AnswersRequest(entry.opcode))
    return one_sided().Accept(entry);
  if (managed && entry.opcode == rings::Opcode::kWritten) {
    transport_.OnWritten(*endpoint_, entry.peer, entry.length);
  } else if (managed && entry.opcode == rings::Opcode::kUnclaim) {
    transport_.Unclaim(*endpoint_);
  } else if (managed && entry.opcode == rings::Opcode::kCancel) {
    transport_.Fail(*endpoint_, entry.peer, transport::Result::kCancelled);
  } else if (managed && entry.opcode == rings::Opcode::kStopReceiving) {
    transport_.StopReceiving(*endpoint_);
  } else if (entry.opcode != rings::Opcode::kConfirm ||
             !transport_.Confirm(*endpoint_, entry.length)) {
    return false;
  }
  if ((entry.flags & rings::kSignalled) != 0) {
    Push(entry.opcode, entry.user_data, [](rings::Completion&) {});
  } else {
    RetireQuietly();
  }
  return true;
}

OneSidedRequests& MessageQueuePair::one_sided() {
  if (one_sided_ != nullptr) return *one_sided_;
  const auto complete = [this](rings::Completion done, transport::Result result) {
    SetFailure(done, result);
    if (result != transport::Result::kOk && result != transport::Result::kCancelled)
      OnPeerLost(done.peer, result);
    if (done.status != device::kSuccess) context_.counters.Add(Counter::kRequestsFailed);
    Answer(done);
  };
  return *(one_sided_ = std::make_unique<OneSidedRequests>(context_, *this, transport_, complete));
}

bool MessageQueuePair::SendUnwritten(const rings::SendEntry& entry) noexcept {
  const Buffer buffer =
      RegionResolver(context_.regions, spec().domain)(entry.region, entry.offset, entry.length);
  if (buffer.refusal != rings::Cause::kNone || entry.length <= transport::kMaxEagerBytes ||
      entry.length > rings::kMaxMessageBytes) {
    return false;
  }
  const transport::Message message{
      .data = buffer.data,
      .length = entry.length,
      .tag_kind = static_cast<uint8_t>(static_cast<uint8_t>(entry.tag_kind) & kTagKindBits),
      .user_data = entry.user_data,
      .region = entry.region,
      .peer = entry.peer,
      .tag = entry.tag};
  Send({&message, 1}, /*unwritten=*/true);
  return true;
}

[[gnu::noinline]] void MessageQueuePair::Send(std::span<const transport::Message> messages,
                                              bool unwritten) noexcept {
  const auto refuse = [&](uint8_t status, rings::Cause cause) {
    for (const transport::Message& message : messages) RefuseSend(message, status, cause);
  };
  Peer* peer = peers().Find(messages.front().peer);
  if (peer == nullptr) {
    refuse(device::kLocalOperationError, rings::Cause::kUnknownPeer);
  } else if (peer->qkey != kTransportQkey) {
    refuse(device::kLocalOperationError, rings::Cause::kWrongService);
  } else if (peer->route == PeerRoute::Kind::kUnreachable) {
    refuse(device::kGeneralError, rings::Cause::kUnreachable);
  } else {
    peer->in_touch = true;
    transport_.Send(*endpoint_, peer->remote(), messages, peer->stream, unwritten);
  }
}

[[gnu::noinline]] bool MessageQueuePair::AcceptReceives(uint32_t count) noexcept {
  transport::Buffer* const run = context_.buffers.data();
  transport::Buffer* end = run;
  const auto flush = [&] { transport_.Post(*endpoint_, {run, std::exchange(end, run)}); };
  RegionResolver resolve(context_.regions, spec().domain);
  receive_ring_.Prefetch(std::min(count, kBudget));
  const uint32_t taken = receive_ring_.TakeEach(count, [&](const rings::ReceiveEntry entry) {
    const Buffer memory = resolve(entry.region, entry.offset, entry.length);
    const bool usable = memory.refusal == rings::Cause::kNone;
    if (usable && entry.flags <= rings::kAnnounce) [[likely]] {
      *end++ = {memory.data, entry.length, entry.flags != 0, entry.user_data, entry.region};
      return true;
    }
    flush();
    // A claim that names no memory still answers its announcement, and refuses the message. A
    // managed one's length is the limit that the sender hears of.
    if (entry.flags == rings::kClaim) {
      return transport_.Claim(
          *endpoint_, {memory.data, usable || spec().shape.managed ? entry.length : 0, false,
                       entry.user_data, entry.region});
    }
    if (entry.flags > rings::kAnnounce) return false;
    RefuseReceive(entry.user_data, memory.refusal);
    return true;
  });
  flush();
  return taken == count;
}

void MessageQueuePair::RefuseReceive(uint64_t user_data, rings::Cause cause) noexcept {
  context_.counters.Add(Counter::kRequestsRefused);
  Answer({.user_data = user_data,
          .opcode = rings::Opcode::kReceive,
          .status = device::kLocalProtectionError,
          .cause = cause});
}

void MessageQueuePair::Answer(const rings::Completion& answer) noexcept {
  if (answer.status != device::kSuccess) NoteError(answer);
  Push(answer.opcode, answer.user_data, [&](rings::Completion& completion) {
    completion.peer = answer.peer;
    completion.source_gid = answer.source_gid;
    completion.length = answer.length;
    completion.detail = answer.detail;
    completion.status = answer.status;
    completion.cause = answer.cause;
    completion.flags = answer.flags;
  });
}

template <typename Fill>
void MessageQueuePair::Push(rings::Opcode opcode, uint64_t user_data, Fill&& fill) noexcept {
  const auto write = [&](rings::Completion& completion, uint32_t retired) {
    completion.user_data = user_data;
    completion.queue = spec().shape.id;
    completion.retired = retired;
    completion.opcode = opcode;
    fill(completion);
  };
  Activate();
  const bool reserved = opcode == rings::Opcode::kReceive || !spec().shape.managed;
  Tally& tally = opcode == rings::Opcode::kReceive ? receives_ : sends_;
  if (reserved) {
    ++tally.retired;
  } else if (backlog_.empty() && completions().ring().Reserve(1) == 1) {
    if (AnswersRequest(opcode)) --unreserved_;
  } else {
    backlog_.Push({});
    return write(backlog_[backlog_.tail() - 1], 0);
  }
  completions().Push([&](rings::Completion& completion) { write(completion, tally.retired); });
}

void MessageQueuePair::RetireQuietly() noexcept {
  ++sends_.retired;
  completions().ring().Release(1);
  Activate();
}

void MessageQueuePair::RefuseSend(const transport::Message& message, uint8_t status,
                                  rings::Cause cause, uint32_t detail) noexcept {
  context_.counters.Add(Counter::kRequestsRefused);
  Answer({.user_data = message.user_data,
          .peer = message.peer,
          .length = message.length,
          .detail = detail,
          .status = status,
          .cause = cause});
}

void MessageQueuePair::OnSent(const transport::Message& message,
                              const transport::Verdict& verdict) {
  if (verdict.result != transport::Result::kOk) [[unlikely]]
    return FailSend(message, verdict);
  const uint32_t length = message.length;
  context_.counters.Add(Counter::kMessagesSent);
  context_.counters.Add(Counter::kBytesSent, length);
  ++traffic().sent;
  traffic().bytes_sent += length;
  if (message.quiet) return RetireQuietly();
  ReportSend(message);
}

[[gnu::noinline]] void MessageQueuePair::ReportSend(const transport::Message& message) noexcept {
  Push(rings::Opcode::kSend, message.user_data, [&](rings::Completion& completion) {
    completion.peer = message.peer;
    completion.length = message.length;
  });
}

[[gnu::noinline]] void MessageQueuePair::FailSend(const transport::Message& message,
                                                  const transport::Verdict& verdict) noexcept {
  context_.counters.Add(Counter::kRequestsFailed);
  if (verdict.result != transport::Result::kRefused &&
      verdict.result != transport::Result::kCancelled) {
    OnPeerLost(message.peer, verdict.result);
  }
  rings::Completion failed{.user_data = message.user_data,
                           .peer = message.peer,
                           .length = message.length,
                           .detail = verdict.detail,
                           .flags = verdict.maybe_delivered ? rings::kMaybeDelivered : uint8_t{0}};
  SetFailure(failed, verdict.result);
  Answer(failed);
}

void MessageQueuePair::OnPeerLost(uint64_t id, transport::Result result) noexcept {
  Peer* peer = peers().Find(id);
  if (peer == nullptr) return;
  peer->in_touch = false;
  if (result == transport::Result::kTimedOut || result == transport::Result::kUnreachable) {
    const auto now =
        static_cast<uint32_t>(os::Clock::now().time_since_epoch() / std::chrono::seconds(1));
    if (now >= peer->next_report) {
      peer->next_report = now + kSecondsBetweenReports;
      context_.events->PeerFailed(spec().vector, id, result);
    }
  }
  if (std::exchange(peer->expired, false)) context_.events->ExpiredPeerLost(spec().vector, id);
}

rings::Completion MessageQueuePair::ReceiveFrom(const transport::Remote& sender) noexcept {
  const uint64_t peer = peers().HearFromEndpoint(sender.incarnation);
  return {.peer = peer != rings::kNoPeer ? peer : sender.incarnation,
          .source_gid = sender.host.gid,
          .source_qpn = sender.host.qpn,
          .queue = spec().shape.id,
          .source_lid = sender.host.lid,
          .opcode = rings::Opcode::kReceive,
          .flags = peer == rings::kNoPeer ? rings::kStranger : uint8_t{0}};
}

void MessageQueuePair::OnDelivered(const transport::Remote& sender, std::string_view name,
                                   std::span<const transport::Delivery> deliveries) {
  rings::Completion model = ReceiveFrom(sender);
  if (const std::byte* room = deliveries.front().room) {
    model.flags |= rings::kInArea;
    model.detail = area_.PageOf(room);
  }
  if (IsNewSender(model.peer)) [[unlikely]] {
    DescribeSender(model, deliveries.front().buffer->user_data, name);
    model.flags |= rings::kNewSender;
    PushDeliveries(model, deliveries.first(1));
    model.flags &= ~rings::kNewSender;
    deliveries = deliveries.subspan(1);
  }
  PushDeliveries(model, deliveries);
}

inline void MessageQueuePair::PushDeliveries(
    const rings::Completion& model, std::span<const transport::Delivery> deliveries) noexcept {
  const uint32_t count = deliveries.size();
  const uint32_t retired = std::exchange(receives_.retired, receives_.retired + count);
  uint64_t bytes = 0;
  completions().PushRun(model, count, [&](rings::Completion& completion, uint32_t i) {
    const transport::Delivery& delivery = deliveries[i];
    completion.user_data = delivery.buffer->user_data;
    completion.retired = retired + i + 1;
    completion.length = delivery.length;
    bytes += delivery.length;
    if (delivery.tag_kind != 0 && spec().shape.managed) {
      completion.flags = model.flags | rings::kHasEnvelope;
      completion.set_envelope({delivery.tag, static_cast<rings::TagKind>(delivery.tag_kind)});
    } else if (delivery.has_immediate) {
      completion.flags = model.flags | rings::kHasImmediate;
      completion.immediate = delivery.immediate;
    }
  });
  Activate();
  context_.counters.Add(Counter::kMessagesReceived, count);
  context_.counters.Add(Counter::kBytesReceived, bytes);
  traffic().received += count;
  traffic().bytes_received += bytes;
}

void MessageQueuePair::OnEmpty(const transport::Buffer& buffer, const transport::Arrival& arrival) {
  rings::Completion entry = ReceiveFrom(*arrival.sender);
  entry.user_data = buffer.user_data;
  entry.retired = ++receives_.retired;
  entry.length = arrival.length;
  entry.immediate = arrival.immediate;
  entry.flags |= (arrival.has_immediate ? rings::kHasImmediate : 0) |
                 (arrival.announcement ? rings::kAnnouncement : 0);
  if (arrival.result == transport::Result::kRefused) entry.detail = buffer.length;
  SetFailure(entry, arrival.result);
  completions().PushRun(entry, 1, [](rings::Completion&, uint32_t) {});
  Activate();
}

void MessageQueuePair::OnUnread(uint64_t incarnation, uint32_t count) {
  Notify({.peer = incarnation, .length = count, .opcode = rings::Opcode::kUnread});
}

// A client outlives its daemon's stop, and can still read what it has.
void MessageQueuePair::Notify(const rings::Completion& news) {
  if (!spec().shape.managed || failed() || context_.stopping || backlog_.size() >= kMaxUnreserved)
    return;
  Push(news.opcode, news.user_data, [&](rings::Completion& completion) {
    completion.peer = news.peer;
    completion.length = news.length;
  });
}

void MessageQueuePair::CountUnread(uint32_t count) {
  if (!context_.stopping) transport_.CountUnread(count);
}

uint32_t MessageQueuePair::MessagesRead() const {
  // The client's last store comes before its request to close, or its death.
  return spec().shape.managed
             ? spec().shape.messages_read(spec().rings.get()).load(std::memory_order_relaxed)
             : 0;
}

void MessageQueuePair::OnJoined(std::string_view name) {
  if (endpoint_ != nullptr) transport_.SetName(*endpoint_, name);
}

void MessageQueuePair::OnGroupChanged(const transport::GroupTags& group) {
  QueuePair::OnGroupChanged(group);
  if (endpoint_ != nullptr) transport_.SetGroup(*endpoint_, group);
}

void MessageQueuePair::OnPeerReplaced(uint64_t incarnation) {
  if (endpoint_ != nullptr) transport_.Fail(*endpoint_, incarnation, transport::Result::kClosed);
  if (one_sided_ != nullptr)
    one_sided_->agent().lanes().Fail(incarnation, transport::Result::kClosed);
}

void MessageQueuePair::OnPeerMoved(const Peer& peer) {
  QueuePair::OnPeerMoved(peer);
  if (endpoint_ != nullptr) transport_.Redirect(*endpoint_, peer.remote(), TransportNow());
  if (one_sided_ != nullptr) one_sided_->agent().lanes().Redirect(peer.remote(), TransportNow());
}

bool MessageQueuePair::TryParkRings() noexcept {
  const bool backlogged = AcceptableSends() != 0 || AcceptableReceives() != 0 || !backlog_.empty();
  if (spec().shape.managed && (send_ring_.pending() != 0 || has_one_sided_work())) return false;
  return (!backlogged || completions().ring().TryPark()) &&
         rings::TryPark(header_, send_ring_, receive_ring_);
}

bool MessageQueuePair::OnFailed() noexcept {
  // A client outlives its daemon's stop, and can still read what it has.
  transport_.Close(*std::exchange(endpoint_, nullptr), /*report_unread=*/!context_.stopping);
  one_sided_ = nullptr;
  return !rc_.draining();
}

void MessageQueuePair::ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const {
  if (endpoint_ != nullptr) transport_.ForEachRegion(*endpoint_, visit);
  if (one_sided_ != nullptr) one_sided_->agent().ForEachRegion(visit);
}

std::vector<std::shared_ptr<const void>> MessageQueuePair::Abandon() {
  completions().ring().Release(sends_.outstanding() + receives_.outstanding());
  return {};
}

void MessageQueuePair::Settle() noexcept {
  while (has_one_sided_work()) one_sided_->agent().Serve(TransportNow());
}

void MessageQueuePair::CarryRequests(const transport::HandOver& hand_over) {
  Archive& archive = hand_over.archive;
  former_rings_ = archive.Value(reinterpret_cast<uintptr_t>(spec().rings.get()));
  archive(send_ring_, receive_ring_, area_, sends_, receives_, unreserved_, backlog_);
  transport_.Carry(hand_over, *endpoint_);
  if (archive.Value(one_sided_ != nullptr)) one_sided().Carry(hand_over);
}

}  // namespace rdmad::engine
