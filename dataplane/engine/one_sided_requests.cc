#include "dataplane/engine/one_sided_requests.h"

#include <atomic>
#include <cstring>

namespace rdmad::engine {
namespace {

constexpr uint8_t kRemoteAccessError = 10;  // Of enum ibv_wc_status.

rings::Cause CauseOfRefusal(one_sided::Signal refusal) {
  using one_sided::Signal;
  switch (refusal) {
    case Signal::kExpired:
      return rings::Cause::kExpired;
    case Signal::kRevoked:
      return rings::Cause::kRevoked;
    case Signal::kOutOfRange:
      return rings::Cause::kOutsideGrant;
    case Signal::kAccessDenied:
      return rings::Cause::kAccessDenied;
    case Signal::kWrongPeer:
      return rings::Cause::kNotOurGrant;
    default:
      return rings::Cause::kBadToken;
  }
}

}  // namespace

bool OneSidedRequests::Accept(const rings::SendEntry& entry) noexcept {
  if (entry.opcode == rings::Opcode::kShare) return Share(entry);
  if (entry.opcode == rings::Opcode::kTransfer) return Transfer(entry);
  if (entry.opcode == rings::Opcode::kRevoke)
    return agent_.target().Revoke(entry.tag, entry.user_data);
  agent_.initiator().Cancel(entry.peer, entry.tag);
  complete_({.user_data = entry.user_data, .opcode = entry.opcode}, transport::Result::kOk);
  return true;
}

std::optional<one_sided::Memory> OneSidedRequests::Resolve(
    uint64_t handle, uint64_t offset, std::optional<uint64_t> length) const noexcept {
  const RegionSpec* region = context_.regions.Find(handle);
  if (region == nullptr || region->domain != queue_.spec().domain ||
      !one_sided::Memory{handle, region->memory}.Holds(offset, length.value_or(0))) {
    return std::nullopt;
  }
  return {{handle, region->memory.subspan(offset, length.value_or(std::dynamic_extent))}};
}

bool OneSidedRequests::Share(const rings::SendEntry& entry) noexcept {
  const std::optional<one_sided::Memory> memory = Resolve(entry.region, entry.offset, entry.tag);
  if (!memory) return false;
  // Relaxed: it is only a count, which other engines share.
  const auto& spare = queue_.spec().spare_grants;
  if (spare != nullptr && spare->fetch_sub(1, std::memory_order_relaxed) <= 0) {
    ReturnGrants(1);
    Refuse(entry, rings::Cause::kTooManyGrants);
    return true;
  }
  one_sided::GrantSpec grant{*memory, entry.immediate, entry.peer};
  if (entry.length != 0)
    grant.expires_at = TransportNow() + std::chrono::milliseconds(entry.length);
  rings::Completion done{.user_data = entry.user_data, .opcode = entry.opcode};
  done.set_grant(agent_.target().Share(grant, transport_.Random()));
  complete_(done, transport::Result::kOk);
  return true;
}

bool OneSidedRequests::Transfer(const rings::SendEntry& entry) noexcept {
  rings::TransferDescriptor descriptor;
  std::optional<one_sided::Memory> list = Resolve(entry.region, entry.offset, entry.length);
  if (!list || entry.length < sizeof descriptor) return false;
  std::memcpy(&descriptor, list->bytes.data(), sizeof descriptor);
  std::atomic_signal_fence(std::memory_order_seq_cst);  // So that only the copy is read below.
  list->bytes = list->bytes.subspan(sizeof descriptor);
  const auto local = Resolve(descriptor.region, descriptor.offset, std::nullopt);
  if (!local || descriptor.ranges > rings::kMaxRanges ||
      list->bytes.size() != descriptor.ranges * sizeof(rings::Range)) {
    return false;
  }
  Peer* peer = queue_.peers().FindEndpoint(descriptor.target);
  if (peer == nullptr || peer->route == PeerRoute::Kind::kUnreachable) {
    Refuse(entry, peer == nullptr ? rings::Cause::kUnknownPeer : rings::Cause::kUnreachable);
    return true;
  }
  peer->in_touch = true;
  agent_.initiator().Start({entry.user_data,
                            descriptor.target,
                            {descriptor.grant, descriptor.remote_end, descriptor.access},
                            *local,
                            *list});
  return true;
}

void OneSidedRequests::Refuse(const rings::SendEntry& entry, rings::Cause cause) noexcept {
  complete_({.user_data = entry.user_data,
             .opcode = entry.opcode,
             .status = device::kLocalOperationError,
             .cause = cause},
            transport::Result::kOk);
}

void OneSidedRequests::ReturnGrants(size_t count) noexcept {
  if (const auto& spare = queue_.spec().spare_grants)
    spare->fetch_add(static_cast<int64_t>(count), std::memory_order_relaxed);
}

std::optional<transport::Host> OneSidedRequests::Locate(uint64_t incarnation) {
  const Peer* peer = queue_.peers().FindEndpoint(incarnation);
  if (peer == nullptr || peer->route == PeerRoute::Kind::kUnreachable) return std::nullopt;
  return peer->remote().host;
}

void OneSidedRequests::OnTransferEnd(uint64_t user_data, uint64_t target,
                                     const one_sided::Outcome& outcome) {
  const Peer* peer = queue_.peers().FindEndpoint(target);
  rings::Completion done{.user_data = user_data,
                         .peer = peer != nullptr ? peer->id : rings::kNoPeer,
                         .detail = outcome.verdict.detail,
                         .opcode = rings::Opcode::kTransfer};
  if (outcome.refusal) {
    done.status = kRemoteAccessError;
    done.cause = CauseOfRefusal(*outcome.refusal);
  } else if (outcome.bad_range) {
    done.status = device::kLocalProtectionError;
    done.cause = rings::Cause::kOutOfBounds;
  }
  complete_(done, outcome.verdict.result);
}

void OneSidedRequests::OnRevoked(uint64_t user_data) {
  ReturnGrants(1);
  complete_({.user_data = user_data, .opcode = rings::Opcode::kRevoke}, transport::Result::kOk);
}

void OneSidedRequests::OnMoved(bool sent, uint32_t bytes) {
  context_.counters.Add(sent ? Counter::kBytesSent : Counter::kBytesReceived, bytes);
  (sent ? queue_.traffic().bytes_sent : queue_.traffic().bytes_received) += bytes;
}

void OneSidedRequests::Carry(const transport::HandOver& hand_over) {
  agent_.Carry(hand_over);
  if (const auto& spare = queue_.spec().spare_grants;
      spare != nullptr && hand_over.archive.loading())
    spare->fetch_sub(static_cast<int64_t>(agent_.target().grants()), std::memory_order_relaxed);
}

bool OneSidedRequests::Relocate(one_sided::Memory& memory) {
  std::byte* data = memory.bytes.data();
  const bool found = context_.regions.Relocate(memory.region, data);
  memory.bytes = {data, memory.bytes.size()};
  return found;
}

}  // namespace rdmad::engine
