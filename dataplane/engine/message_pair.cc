#include "dataplane/engine/message_pair.h"

#include <algorithm>

namespace rdmad::engine {
namespace {

// Small messages share packets, so a turn takes more of them than of datagrams.
constexpr uint32_t kMessageBudget = 4 * kBudget;
// What a client that never claims or confirms can make the engine remember.
constexpr size_t kMaxUnanswered = 1 << 16;
constexpr uint32_t kSecondsBetweenReports = 10;

static_assert(rings::kMaxMessageBytes == transport::kMaxMessageBytes);

void SetFailure(rings::Completion& completion, transport::Result result) {
  // Of enum ibv_wc_status.
  constexpr uint8_t kRemoteInvalidRequest = 9;
  constexpr uint8_t kRetriesExceeded = 12;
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
      return set(kRetriesExceeded, rings::Cause::kTimedOut);
    case transport::Result::kUnreachable:
      return set(device::kGeneralError, rings::Cause::kUnreachable);
    case transport::Result::kOverloaded:
      return set(device::kGeneralError, rings::Cause::kOverloaded);
  }
}

}  // namespace

MessagePair::MessagePair(Context& context, CompletionQueue& completions, PeerTable& peers,
                         QueuePairSpec description, transport::Transport& transport,
                         const RcLanes& lanes)
    : QueuePair(context, completions, peers, std::move(description)),
      transport_(transport),
      lanes_(lanes),
      endpoint_(&transport.Open(spec().address.incarnation, *this, spec().confirms)),
      send_ring_(spec().rings.get(), spec().shape),
      receive_ring_(spec().rings.get(), spec().shape),
      sends_{rings::FirstIndex(send_ring_.depth()), rings::FirstIndex(send_ring_.depth())},
      receives_{rings::FirstIndex(receive_ring_.depth()),
                rings::FirstIndex(receive_ring_.depth())} {}

uint32_t MessagePair::AcceptableSends() const noexcept {
  return std::min(send_ring_.pending(), send_ring_.depth() - sends_.outstanding());
}

uint32_t MessagePair::AcceptableReceives() const noexcept {
  return std::min(receive_ring_.pending(), receive_ring_.depth() - receives_.outstanding());
}

template <typename Reader, typename Start>
uint32_t MessagePair::Accept(Reader& ring, Tally& tally, uint32_t wanted, Start start) noexcept {
  if (wanted == 0 || failed()) return 0;
  const uint32_t count = completions().Reserve(std::min(wanted, kMessageBudget));
  tally.accepted += count;
  ring.Prefetch(std::min(count, kBudget));
  for (uint32_t taken = 0; taken < count; ++taken) {
    if (start(ring.Take())) [[likely]]
      continue;
    Fail(rings::Failure::kBadEntry);
    break;
  }
  idle().Reset();
  return count;
}

size_t MessagePair::Service() noexcept {
  if (!Refresh(send_ring_, receive_ring_)) [[unlikely]]
    return 0;
  const uint32_t receives = Accept(receive_ring_, receives_, AcceptableReceives(),
                                   [this](const auto& entry) { return StartReceive(entry); });
  if (receives != 0 && !failed() && transport_.unconfirmed(*endpoint_) > kMaxUnanswered) {
    Fail(rings::Failure::kUnanswered);
  }
  if (send_ring_.pending() == 0) send_ring_.Prefetch(1);  // See DatagramPair::Service().
  return receives + Accept(send_ring_, sends_, AcceptableSends(),
                           [this](const auto& entry) { return StartSend(entry); });
}

bool MessagePair::StartSend(const rings::SendEntry& entry) noexcept {
  if ((entry.flags & ~(rings::kSignalled | rings::kHasImmediate)) != 0) return false;
  const bool quiet = (entry.flags & rings::kSignalled) == 0;
  if (entry.opcode != rings::Opcode::kSend) [[unlikely]] {
    if (entry.opcode != rings::Opcode::kConfirm || !transport_.Confirm(*endpoint_, entry.length)) {
      return false;
    }
    if (quiet) {
      RetireQuietly();
    } else {
      Push(entry.opcode, entry.user_data, [](rings::Completion&) {});
    }
    return true;
  }

  const Buffer buffer =
      context_.regions.Resolve(spec().domain, entry.region, entry.offset, entry.length);
  __builtin_prefetch(buffer.data);
  const transport::Message message{.data = buffer.data,
                                   .length = entry.length,
                                   .immediate = entry.immediate,
                                   .has_immediate = (entry.flags & rings::kHasImmediate) != 0,
                                   .quiet = quiet,
                                   .user_data = entry.user_data,
                                   .region = entry.region,
                                   .peer = entry.peer};
  Peer* peer = peers().Find(entry.peer);
  if (entry.length > rings::kMaxMessageBytes) {
    RefuseSend(message, device::kLocalLengthError, rings::Cause::kTooLong, rings::kMaxMessageBytes);
  } else if (buffer.refusal != rings::Cause::kNone) {
    RefuseSend(message, device::kLocalProtectionError, buffer.refusal);
  } else if (peer == nullptr) {
    RefuseSend(message, device::kLocalOperationError, rings::Cause::kUnknownPeer);
  } else if (peer->qkey != kTransportQkey) {
    RefuseSend(message, device::kLocalOperationError, rings::Cause::kWrongService);
  } else if (peer->route == PeerRoute::Kind::kUnreachable) {
    RefuseSend(message, device::kGeneralError, rings::Cause::kUnreachable);
  } else {
    peer->in_touch = true;
    transport_.Send(*endpoint_,
                    {{peer->gid.bytes, peer->qpn, peer->lid, peer->port}, peer->incarnation},
                    message);
  }
  return true;
}

bool MessagePair::StartReceive(const rings::ReceiveEntry& entry) noexcept {
  if (entry.flags != 0 && entry.flags != rings::kAnnounce && entry.flags != rings::kClaim) {
    return false;
  }
  const Buffer memory =
      context_.regions.Resolve(spec().domain, entry.region, entry.offset, entry.length);
  const bool usable = memory.refusal == rings::Cause::kNone;
  const transport::Buffer buffer{memory.data, usable ? entry.length : 0,
                                 entry.flags == rings::kAnnounce, entry.user_data, entry.region};
  // A claim that names no memory still answers its announcement, and refuses the message.
  if (entry.flags == rings::kClaim) return transport_.Claim(*endpoint_, buffer);
  if (usable) [[likely]] {
    transport_.Post(*endpoint_, buffer);
    return true;
  }
  context_.counters.Add(Counter::kRequestsRefused);
  Push(rings::Opcode::kReceive, entry.user_data, [&](rings::Completion& completion) {
    completion.status = device::kLocalProtectionError;
    completion.cause = memory.refusal;
  });
  return true;
}

template <typename Fill>
void MessagePair::Push(rings::Opcode opcode, uint64_t user_data, Fill&& fill) noexcept {
  Tally& tally = opcode == rings::Opcode::kReceive ? receives_ : sends_;
  completions().Push([&](rings::Completion& completion) {
    completion.user_data = user_data;
    completion.queue = spec().shape.id;
    completion.retired = ++tally.retired;
    completion.opcode = opcode;
    fill(completion);
  });
  Activate();
}

void MessagePair::RetireQuietly() noexcept {
  ++sends_.retired;
  completions().ring().Release(1);
  Activate();
}

void MessagePair::RefuseSend(const transport::Message& message, uint8_t status, rings::Cause cause,
                             uint32_t detail) noexcept {
  context_.counters.Add(Counter::kRequestsRefused);
  Push(rings::Opcode::kSend, message.user_data, [&](rings::Completion& completion) {
    completion.peer = message.peer;
    completion.length = message.length;
    completion.status = status;
    completion.cause = cause;
    completion.detail = detail;
  });
}

void MessagePair::OnSent(const transport::Message& message, const transport::Verdict& verdict) {
  const bool delivered = verdict.result == transport::Result::kOk;
  context_.counters.Add(delivered ? Counter::kMessagesSent : Counter::kRequestsFailed);
  if (delivered) {
    context_.counters.Add(Counter::kBytesSent, message.length);
    ++traffic().sent;
    traffic().bytes_sent += message.length;
  }
  if (delivered && message.quiet) return RetireQuietly();
  if (!delivered && verdict.result != transport::Result::kRefused) {
    OnPeerLost(message.peer, verdict.result);
  }
  Push(rings::Opcode::kSend, message.user_data, [&](rings::Completion& completion) {
    completion.peer = message.peer;
    completion.length = message.length;
    completion.detail = verdict.detail;
    completion.flags = verdict.maybe_delivered ? rings::kMaybeDelivered : 0;
    SetFailure(completion, verdict.result);
  });
}

void MessagePair::OnPeerLost(uint64_t id, transport::Result result) noexcept {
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
  if (std::exchange(peer->lapsed, false)) context_.events->LapsedPeerLost(spec().vector, id);
}

void MessagePair::OnReceived(const transport::Buffer& buffer, const transport::Arrival& arrival) {
  const transport::Remote& sender = *arrival.sender;
  const uint64_t peer = peers().HearFromEndpoint(sender.incarnation);
  Push(rings::Opcode::kReceive, buffer.user_data, [&](rings::Completion& completion) {
    completion.peer = peer != rings::kNoPeer ? peer : sender.incarnation;
    completion.source_gid = sender.host.gid;
    completion.source_qpn = sender.host.qpn;
    completion.source_lid = sender.host.lid;
    completion.length = arrival.length;
    completion.immediate = arrival.immediate;
    completion.flags = (peer == rings::kNoPeer ? rings::kStranger : 0) |
                       (arrival.has_immediate ? rings::kHasImmediate : 0) |
                       (arrival.announcement ? rings::kAnnouncement : 0);
    if (arrival.result == transport::Result::kRefused) completion.detail = buffer.length;
    SetFailure(completion, arrival.result);
  });
  if (arrival.result != transport::Result::kOk || arrival.announcement) return;
  context_.counters.Add(Counter::kMessagesReceived);
  context_.counters.Add(Counter::kBytesReceived, arrival.length);
  ++traffic().received;
  traffic().bytes_received += arrival.length;
}

bool MessagePair::TryParkRings() noexcept {
  const bool backlogged = AcceptableSends() != 0 || AcceptableReceives() != 0;
  return (!backlogged || completions().ring().TryPark()) &&
         rings::TryPark(header_, send_ring_, receive_ring_);
}

bool MessagePair::OnFailed() noexcept {
  transport_.Close(*std::exchange(endpoint_, nullptr));
  return !lanes_.draining();
}

void MessagePair::ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const {
  if (endpoint_ != nullptr) transport_.ForEachRegion(*endpoint_, visit);
}

std::vector<std::shared_ptr<const void>> MessagePair::Abandon() {
  completions().ring().Release(sends_.outstanding() + receives_.outstanding());
  return {};
}

}  // namespace rdmad::engine
