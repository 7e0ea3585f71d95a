#include "server/gateway/work_convert.h"

#include "absl/strings/str_format.h"
#include "common/base/text.h"
#include "sdk/core/explain.h"
#include "server/rpc/support/resource_convert.h"

namespace rdmad::rpc {
namespace {

// The SDKs say the same.
std::string ErrorOf(const resources::CompletionInfo& completion) {
  const std::optional<resources::EntryInfo>& peer = completion.peer;
  const std::string who =
      !peer ? "the peer"
            : "peer " + (peer->name.empty() ? ToString(peer->address) : Quote(peer->name));
  if (completion.entry.cause == rings::Cause::kUnreachable)
    return core::UnreachableError(who, peer ? peer->problem : "").text;
  return core::ExplainCompletion(completion.entry, completion.of_messages, who).text;
}

std::string LastError(rings::Failure failure,
                      const std::optional<resources::CompletionInfo>& request) {
  return failure == rings::Failure::kNone && request ? ErrorOf(*request) : Describe(failure);
}

std::string DoorbellText(uint64_t word) { return absl::StrFormat("0x%016x", word); }

void Describe(const engine::WorkRingState& state, v1::QueuePairState::Ring& ring) {
  const uint32_t posted = rings::Doorbell::Unpack(state.doorbell).index;
  ring.set_producer_index(posted);
  ring.set_consumer_index(state.taken);
  ring.set_retired_index(state.retired);
  ring.set_outstanding(posted - state.retired);
  ring.set_doorbell(DoorbellText(state.doorbell));
}

}  // namespace

absl::StatusOr<resources::WorkRequest> FromProto(const v1::WorkRequest& request) {
  return resources::WorkRequest{request.id(), FromProto(request.memory_region()), request.offset(),
                                request.length()};
}

absl::StatusOr<resources::SendRequest> FromProto(const v1::PostSendsRequest::Send& send) {
  resources::SendRequest request{*FromProto(send.request())};
  if (send.has_immediate()) request.immediate = send.immediate();
  if (send.has_entry()) {
    request.to = resources::EntryKey(send.entry());
  } else if (send.has_peer_id()) {
    request.to = resources::EntryKey(send.peer_id());
  } else if (send.has_through()) {
    const auto& through = send.through();
    request.to = resources::HandleDestination{FromProto(through.address_handle()), through.qpn(),
                                              through.has_qkey() ? through.qkey() : kDefaultQkey};
  } else {
    return absl::InvalidArgumentError(
        "a send has no destination; give an entry, a peer id or an address handle");
  }
  return request;
}

v1::Completions ToProto(std::span<const resources::CompletionInfo> completions) {
  v1::Completions all;
  for (const resources::CompletionInfo& info : completions) {
    const rings::Completion& entry = info.entry;
    v1::Completion& message = *all.add_completions();
    message.set_queue_pair(info.queue_pair);
    message.set_id(entry.user_data);
    message.set_opcode(static_cast<v1::Completion::Opcode>(entry.opcode));
    message.set_ok(entry.status == 0);
    message.set_length(entry.length);
    message.set_status(entry.status);
    if (info.peer) {
      message.set_peer(info.peer->name);
      message.set_peer_id(info.peer->id);
    }
    if (!message.ok()) {
      message.set_error(ErrorOf(info));
    } else if (entry.opcode == rings::Opcode::kReceive) {
      message.set_source_gid(ToString(Gid{entry.source_gid}));
      message.set_source_qpn(entry.source_qpn);
      message.set_source_lid(entry.source_lid);
      message.set_has_immediate((entry.flags & rings::kHasImmediate) != 0);
      message.set_immediate(entry.immediate);
    }
  }
  return all;
}

v1::QueuePairState ToProto(const resources::QueuePairStateInfo& state) {
  v1::QueuePairState message;
  if (state.rings) {
    Describe(state.rings->sends, *message.mutable_send_ring());
    Describe(state.rings->receives, *message.mutable_receive_ring());
    message.set_parked(state.rings->parked);
  }
  message.set_attached_by(state.holder);
  message.set_last_error(LastError(state.failure, state.last_error));
  return message;
}

v1::CompletionQueueState ToProto(const resources::CompletionQueueStateInfo& state) {
  const rings::CompletionWriter::State& ring = state.ring;
  v1::CompletionQueueState message;
  message.set_producer_index(ring.written);
  message.set_consumer_index(ring.read);
  message.set_unread(ring.written - ring.read);
  message.set_doorbell(DoorbellText(ring.doorbell));
  message.set_owner_lap(ring.owner_bits);
  message.set_credit(ring.room);
  message.set_armed(ring.armed);
  message.set_parked(ring.parked);
  message.set_attached_by(state.holder);
  message.set_last_error(LastError(ring.failure, state.last_error));
  return message;
}

}  // namespace rdmad::rpc
