#include "server/objects/direct_rings.h"

#include <fcntl.h>

#include "common/address/packed.h"
#include "common/base/status.h"
#include "common/os/errors.h"
#include "server/runtime/slots.h"

namespace rdmad::resources {
namespace {

absl::StatusOr<os::Descriptor> Duplicate(const os::Descriptor& original) {
  os::Descriptor copy = os::Descriptor::Copy(original.get());
  if (!copy.valid()) return os::LastError("cannot pass a direct ring's descriptor");
  return copy;
}

absl::Status NoSuchRing() {
  return absl::NotFoundError("that direct ring has ended, or is another's");
}

// Its name means something only in its own group.
rings::PeerRecord RecordOf(const QueuePair& sender, const QueuePair& receiver) {
  rings::PeerRecord record{.address = Pack(sender.info.address)};
  for (const auto& [handle, user] : sender.users) {
    const EndpointInfo& endpoint = static_cast<const Endpoint*>(user)->info;
    if (endpoint.group == receiver.vector->info.group) record.name.Set(endpoint.member);
  }
  return record;
}

}  // namespace

template <typename Action>
void DirectRings::OnEngine(const Party& party, Action action) {
  engines_[party.queue->completions->info.engine].Post(
      [action, handle = party.queue->info.handle](engine::Loop& loop) {
        if (engine::QueuePair* queue = loop.FindQueuePair(handle)) action(*queue);
      });
}

void DirectRings::AddQueuePair(QueuePair& queue, bool may_receive) {
  Party& party = parties_[queue.info.handle] = {&queue};
  if (may_receive) receivers_[queue.info.address.incarnation] = &party;
}

void DirectRings::RemoveQueuePair(const QueuePair& queue) {
  const auto found = parties_.find(queue.info.handle);
  if (found == parties_.end()) return;
  Party& party = found->second;
  while (!party.outgoing.empty()) EndSending(*party.outgoing.begin(), /*sender_has_gone=*/true);
  while (!party.incoming.empty()) Remove(*party.incoming.begin());
  receivers_.erase(queue.info.address.incarnation);
  parties_.erase(found);
}

absl::StatusOr<DirectEnd> DirectRings::Offer(OwnerId owner, uint64_t queue,
                                             uint64_t peer_incarnation) {
  const auto from = parties_.find(queue);
  const auto to = receivers_.find(peer_incarnation);
  if (from == parties_.end() || from->second.queue->info.owner != owner || to == receivers_.end() ||
      to->second == &from->second ||
      to->second->queue->charge.account() != from->second.queue->charge.account()) {
    return absl::NotFoundError("that peer takes no direct ring from this endpoint; use the engine");
  }
  Ring ring{&from->second, to->second};
  if (ring.sender->outgoing.size() >= rings::kMostOutgoingRings ||
      ring.receiver->incoming.size() >= rings::kMostIncomingRings) {
    return absl::ResourceExhaustedError("one end has too many direct rings; use the engine");
  }
  RDMAD_RETURN_IF_ERROR(ring.Charge());
  RDMAD_ASSIGN_OR_RETURN(ring.memory,
                         os::SharedMemory::Create("rdmad-direct", rings::kDirectOffsets.back(),
                                                  sizeof(rings::DirectRing)));
  DirectEnd end{runtime::NextGeneration()};
  RDMAD_ASSIGN_OR_RETURN(end.file, Duplicate(ring.memory.file));
  RDMAD_ASSIGN_OR_RETURN(end.wake_socket,
                         Duplicate(*ring.receiver->queue->completions->engine_socket));

  ring.sender->outgoing.insert(end.handle);
  ring.receiver->incoming.insert(end.handle);
  OnEngine(*ring.receiver, [handle = end.handle](engine::QueuePair& receiver) {
    receiver.Notify({.user_data = handle, .opcode = rings::Opcode::kDirectOffered});
  });
  rings_[end.handle] = std::move(ring);
  return end;
}

absl::StatusOr<DirectEnd> DirectRings::Accept(OwnerId owner, uint64_t handle) {
  const auto found = rings_.find(handle);
  if (found == rings_.end() || found->second.receiver->queue->info.owner != owner ||
      found->second.accepted) {
    return NoSuchRing();
  }
  Ring& ring = found->second;
  const QueuePair& sender = *ring.sender->queue;  // A ring that has not been accepted goes with it.
  RDMAD_ASSIGN_OR_RETURN(os::Descriptor wake_socket, Duplicate(*sender.completions->engine_socket));
  RDMAD_ASSIGN_OR_RETURN(os::Descriptor file, Duplicate(ring.memory.file));
  ring.accepted = true;
  return DirectEnd{handle, std::move(file), std::move(wake_socket),
                   RecordOf(sender, *ring.receiver->queue)};
}

absl::Status DirectRings::End(OwnerId owner, uint64_t handle, bool by_receiver) {
  const auto found = rings_.find(handle);
  if (found == rings_.end()) return NoSuchRing();
  const Party* party = by_receiver ? found->second.receiver : found->second.sender;
  if (party == nullptr || party->queue->info.owner != owner) return NoSuchRing();
  if (by_receiver) {
    Remove(handle);
  } else {
    EndSending(handle, /*sender_has_gone=*/false);
  }
  return absl::OkStatus();
}

void DirectRings::EndSending(uint64_t handle, bool sender_has_gone) {
  Ring& ring = rings_.at(handle);
  if (!ring.accepted) return Remove(handle);
  Count(ring, ring.shared().Close());
  if (sender_has_gone) std::exchange(ring.sender, nullptr)->outgoing.erase(handle);
  OnEngine(*ring.receiver, [=](engine::QueuePair& receiver) {
    receiver.Notify({.user_data = handle, .opcode = rings::Opcode::kDirectEnded});
  });
}

void DirectRings::Remove(uint64_t handle) {
  Ring ring = std::move(rings_.extract(handle).mapped());
  const uint64_t sent = ring.shared().Close();
  Count(ring, sent);
  const uint64_t read = std::min(sent, ring.shared().read.load());
  const auto unread = static_cast<uint32_t>(std::min<uint64_t>(sent - read, UINT32_MAX));
  ring.receiver->incoming.erase(handle);
  if (unread != 0)
    OnEngine(*ring.receiver, [=](engine::QueuePair& receiver) { receiver.CountUnread(unread); });
  if (ring.sender == nullptr) return;
  ring.sender->outgoing.erase(handle);
  const uint64_t receiver = ring.receiver->queue->info.address.incarnation;
  OnEngine(*ring.sender, [=](engine::QueuePair& sender) {
    sender.Notify({.user_data = handle,
                   .peer = receiver,
                   .length = unread,
                   .opcode = rings::Opcode::kDirectEnded});
  });
}

void DirectRings::CountTraffic() {
  for (auto& [handle, ring] : rings_) Count(ring, ring.shared().sent.load());
}

void DirectRings::Count(Ring& ring, uint64_t sent) {
  // A client can write anything there. It must not turn a counter back, or wrap it.
  const auto growth = [](uint64_t& counted, uint64_t now, int most_bits) {
    const uint64_t before = std::exchange(counted, std::max(counted, now));
    return (counted - before) >> most_bits == 0 ? counted - before : 0;
  };
  const uint64_t messages = growth(ring.counted, sent, 44);
  const uint64_t bytes = growth(ring.counted_bytes, ring.shared().sent_bytes.load(), 54);
  if (messages == 0 && bytes == 0) return;
  OnEngine(*ring.receiver, [=](engine::QueuePair& queue) {
    queue.CountDirect({.received = messages, .bytes_received = bytes});
  });
  if (ring.sender == nullptr) return;
  OnEngine(*ring.sender, [=](engine::QueuePair& queue) {
    queue.CountDirect({.sent = messages, .bytes_sent = bytes});
  });
}

void DirectRings::Carry(os::Snapshot& snapshot) {
  const auto carry_party = [&](Party*& party) {
    const auto found =
        parties_.find(snapshot.Value(party != nullptr ? party->queue->info.handle : 0));
    party = found != parties_.end() ? &found->second : nullptr;
  };
  std::vector<uint64_t> handles;
  handles.reserve(rings_.size());
  for (const auto& [handle, ring] : rings_) handles.push_back(handle);
  snapshot(handles);
  for (const uint64_t handle : handles) {
    Ring& ring = rings_[handle];
    carry_party(ring.sender);
    carry_party(ring.receiver);
    snapshot(ring.accepted, ring.counted, ring.counted_bytes);
    snapshot.File(ring.memory.file);
    if (!snapshot.loading() || !snapshot.ok()) continue;
    auto mapping = os::Mapping::Create(ring.memory.file, sizeof(rings::DirectRing));
    if (!mapping.ok()) return snapshot.Fail(std::string(mapping.status().message()));
    ring.memory.mapping = *std::move(mapping);
    ring.Charge().IgnoreError();  // Quotas are waived now.
    ring.receiver->incoming.insert(handle);
    if (ring.sender != nullptr) ring.sender->outgoing.insert(handle);
  }
}

}  // namespace rdmad::resources
