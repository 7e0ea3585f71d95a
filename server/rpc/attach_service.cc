#include "server/rpc/attach_service.h"

#include "common/address/packed.h"
#include "common/base/text.h"
#include "server/rpc/support/convert.h"
#include "server/rpc/support/endpoint_convert.h"

namespace rdmad::rpc {
namespace {

template <typename Body>
std::string BytesOf(const Body& body) {
  return {reinterpret_cast<const char*>(&body), sizeof body};
}

endpoints::EndpointRequest RequestOf(const rings::OpenRequest& open) {
  const auto optional = [](int64_t value) {
    return value < 0 ? std::nullopt : std::optional<uint32_t>(value);
  };
  const bool datagrams = open.datagrams != 0;
  return {
      .group = std::string(open.group.view()),
      .name = std::string(open.name.view()),
      .device = std::string(open.device.view()),
      .send_depth = open.send_depth,
      .receive_depth = open.receive_depth,
      .qkey = optional(open.qkey).value_or(kDefaultQkey),
      .memory_size = open.memory_size,
      .completion_vector = optional(open.completion_vector),
      .blob = std::string(open.blob.view()),
      .options = {open.flow_label, open.traffic_class, open.hop_limit, optional(open.service_level),
                  open.path_bits, open.static_rate, optional(open.gid_index),
                  open.global < 0 ? std::nullopt : std::optional(open.global != 0)},
      .join_later = datagrams,
      .messages = !datagrams,
      .confirm_receives = open.confirm_receives != 0,
      .managed = true};
}

absl::Status DescribeEntry(const absl::StatusOr<resources::EntryInfo>& entry,
                           AttachAnswer& answer) {
  RDMAD_RETURN_IF_ERROR(entry.status());
  rings::PeerRecord record{.address = Pack(entry->address)};
  record.name.Set(entry->name);
  answer.reply.handle = entry->id;
  answer.body = BytesOf(record);
  entry->problem.copy(answer.reply.text.data(), answer.reply.text.size() - 1);
  return absl::OkStatus();
}

absl::Status GiveDirectEnd(absl::StatusOr<resources::DirectEnd> end, AttachAnswer& answer) {
  RDMAD_RETURN_IF_ERROR(end.status());
  answer.reply.handle = end->handle;
  answer.body = BytesOf(end->sender);
  answer.descriptors.push_back(std::move(end->file));
  answer.descriptors.push_back(std::move(end->wake_socket));
  return absl::OkStatus();
}

}  // namespace

std::optional<absl::Status> AttachService::AnswerAtOnce(const Client& client,
                                                        const ParsedAttachRequest& request,
                                                        AttachAnswer& answer) {
  using resources::Kind;
  switch (request.kind) {
    case rings::AttachKind::kMemoryRegion:
      return Attach(client, Kind::kMemoryRegion, request.handle, answer);
    case rings::AttachKind::kCompletionQueue:
      return Attach(client, Kind::kCompletionQueue, request.handle, answer);
    case rings::AttachKind::kQueuePair:
      return Attach(client, Kind::kQueuePair, request.handle, answer);
    case rings::AttachKind::kOfferDirect:
      return GiveDirectEnd(resources_.queues().WithDirectRings([&](resources::DirectRings& rings) {
        return rings.Offer(client.owner, request.handle, request.argument);
      }),
                           answer);
    case rings::AttachKind::kAcceptDirect:
      return GiveDirectEnd(resources_.queues().WithDirectRings([&](resources::DirectRings& rings) {
        return rings.Accept(client.owner, request.handle);
      }),
                           answer);
    case rings::AttachKind::kEndDirect:
      return resources_.queues().WithDirectRings([&](resources::DirectRings& rings) {
        return rings.End(client.owner, request.handle, /*by_receiver=*/request.argument != 0);
      });
    case rings::AttachKind::kPeerProblem:
      return DescribeEntry(Lookup(client, request.handle, request.argument), answer);
    case rings::AttachKind::kRemovePeer: {
      const resources::EntryKey key = request.argument;
      return resources_.addresses().Remove(client.caller(), {request.handle}, {&key, 1}).status();
    }
    case rings::AttachKind::kFindPeer: {
      const std::string name(request.peer.name.view());
      if (name.empty()) {
        return DescribeEntry(Insert(client, request.handle, request.peer.address), answer);
      }
      RDMAD_RETURN_IF_ERROR(ValidateName("peer name", name));
      const absl::StatusOr<resources::EntryInfo> entry = Lookup(client, request.handle, name);
      const uint64_t stale = request.peer.address.incarnation;
      if (!entry.ok() || (stale != 0 && entry->address.incarnation == stale)) {
        return absl::NotFoundError("the vector lacks that member; ask the directory");
      }
      return DescribeEntry(entry, answer);
    }
    default:
      return std::nullopt;
  }
}

absl::Status AttachService::AnswerSlowly(const Client& client, const ParsedAttachRequest& request,
                                         AttachAnswer& answer) {
  const resources::Caller own{client.owner};
  const resources::Ref object{request.handle};
  switch (request.kind) {
    case rings::AttachKind::kOpen:
      return Open(client, request.open, answer);
    case rings::AttachKind::kAwaitPeer:
      RDMAD_RETURN_IF_ERROR(ValidateName("peer name", std::string(request.peer.name.view())));
      return DescribeEntry(endpoints_.AwaitEntry(own, object, std::string(request.peer.name.view()),
                                                 request.peer.address.incarnation),
                           answer);
    case rings::AttachKind::kAllocate:
      return GiveRegion(
          client, resources_.memory().CreateRegion(client.caller(), "", object, request.argument),
          answer);
    case rings::AttachKind::kAdopt:
      return GiveRegion(
          client,
          resources_.memory().AdoptRegion(client.caller(), object, std::move(*request.file)),
          answer);
    case rings::AttachKind::kFree:
      return resources_.objects().Delete(own, resources::Kind::kMemoryRegion, object);
    case rings::AttachKind::kClose:
      return endpoints_.Close(own, object);
    case rings::AttachKind::kJoin:
      return endpoints_.Join(own, object, client.principal).status();
    default:
      break;
  }
  RDMAD_ASSIGN_OR_RETURN(const auto endpoint,
                         resources_.objects().Get<resources::Endpoint>(own, object));
  endpoints_.Leave(endpoint);
  return absl::OkStatus();
}

absl::Status AttachService::Attach(const Client& client, resources::Kind kind, uint64_t handle,
                                   AttachAnswer& answer) {
  RDMAD_ASSIGN_OR_RETURN(resources::Attachment attachment,
                         resources_.objects().Attach(client.caller(), kind, handle));
  answer.reply.bytes = attachment.memory->mapping.bytes().size();
  answer.reply.queue_id = attachment.queue_id;
  answer.reply.depth = attachment.depth;
  answer.reply.receive_depth = attachment.receive_depth;
  answer.descriptors.push_back(std::move(attachment.file));
  if (attachment.wake_socket.valid())
    answer.descriptors.push_back(std::move(attachment.wake_socket));
  return absl::OkStatus();
}

absl::Status AttachService::Open(const Client& client, const rings::OpenRequest& open,
                                 AttachAnswer& answer) {
  RDMAD_ASSIGN_OR_RETURN(const auto endpoint,
                         endpoints_.Open(client.caller(), RequestOf(open), client.principal));
  absl::Status status = HandOver(client, endpoint, answer);
  if (!status.ok()) endpoints_.Close(client.caller(), {endpoint.handle}).IgnoreError();
  return status;
}

absl::Status AttachService::HandOver(const Client& client, const resources::EndpointInfo& endpoint,
                                     AttachAnswer& answer) {
  using resources::Kind;
  RDMAD_RETURN_IF_ERROR(Attach(client, Kind::kMemoryRegion, endpoint.region.handle, answer));
  RDMAD_RETURN_IF_ERROR(Attach(client, Kind::kQueuePair, endpoint.queue_pair.handle, answer));
  RDMAD_RETURN_IF_ERROR(
      Attach(client, Kind::kCompletionQueue, endpoint.completion_queue.handle, answer));
  const rings::QueuePairShape& queue = endpoint.queue_pair.shape;
  const rings::CompletionShape& completions = endpoint.completion_queue.shape;
  answer.reply = {.bytes = endpoint.region.size,
                  .queue_id = queue.id,
                  .depth = queue.send_depth,
                  .receive_depth = queue.receive_depth,
                  .handle = endpoint.handle};
  answer.body = BytesOf(rings::OpenReply{endpoint.domain.handle, endpoint.region.handle,
                                         endpoint.vector.handle, completions.id, completions.depth,
                                         Pack(endpoint.queue_pair.address),
                                         resources_.accounts().quota(access::Quota::kPinnedBytes),
                                         queue.area_pages, endpoint.queue_pair.handle}) +
                ToProto(endpoint).SerializeAsString();
  return absl::OkStatus();
}

absl::Status AttachService::GiveRegion(const Client& client,
                                       const absl::StatusOr<resources::RegionInfo>& region,
                                       AttachAnswer& answer) {
  constexpr auto kKind = resources::Kind::kMemoryRegion;
  RDMAD_RETURN_IF_ERROR(region.status());
  answer.reply.handle = region->handle;
  absl::Status status = Attach(client, kKind, region->handle, answer);
  if (!status.ok()) resources_.objects().Destroy(kKind, region->handle);
  return status;
}

absl::StatusOr<resources::EntryInfo> AttachService::Lookup(const Client& client, uint64_t vector,
                                                           const resources::EntryKey& key) {
  RDMAD_ASSIGN_OR_RETURN(auto results,
                         resources_.addresses().Lookup({client.owner}, {vector}, {&key, 1}));
  return std::move(results.front());
}

absl::StatusOr<resources::EntryInfo> AttachService::Insert(const Client& client, uint64_t vector,
                                                           const rings::PackedAddress& packed) {
  // The round trip gives it the checks and the defaults of an address that comes over gRPC.
  RDMAD_ASSIGN_OR_RETURN(const Address address, FromProto(ToProto(Unpack(packed))));
  const resources::NewEntry wanted{"", address};
  RDMAD_ASSIGN_OR_RETURN(auto results,
                         resources_.addresses().Insert(client.caller(), {vector}, {&wanted, 1}));
  return std::move(results.front());
}

}  // namespace rdmad::rpc
