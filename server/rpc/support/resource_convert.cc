#include "server/rpc/support/resource_convert.h"

#include "server/rpc/support/convert.h"

namespace rdmad::rpc {
namespace {

template <typename Message>
Message Identified(const resources::Identity& identity) {
  Message message;
  message.set_handle(identity.handle);
  message.set_name(identity.name);
  message.set_owner(identity.owner_name);
  return message;
}

}  // namespace

resources::Ref FromProto(const v1::ObjectRef& ref) { return {ref.handle(), ref.name()}; }

v1::ProtectionDomain ToProto(const resources::DomainInfo& info) {
  auto message = Identified<v1::ProtectionDomain>(info);
  message.set_device(info.device.name);
  message.set_port(info.device.port);
  message.set_device_kind(info.device.kind);
  return message;
}

v1::MemoryRegion ToProto(const resources::RegionInfo& info) {
  auto message = Identified<v1::MemoryRegion>(info);
  message.set_protection_domain(info.domain);
  message.set_size(info.size);
  return message;
}

v1::CompletionQueue ToProto(const resources::CompletionQueueInfo& info) {
  auto message = Identified<v1::CompletionQueue>(info);
  message.set_device(info.device.name);
  message.set_port(info.device.port);
  message.set_depth(info.shape.depth);
  message.set_committed(info.committed);
  message.set_engine(info.engine);
  return message;
}

v1::QueuePair ToProto(const resources::QueuePairInfo& info) {
  auto message = Identified<v1::QueuePair>(info);
  message.set_protection_domain(info.domain);
  message.set_completion_queue(info.completion_queue);
  message.set_address_vector(info.vector);
  message.set_send_depth(info.shape.send_depth);
  message.set_receive_depth(info.shape.receive_depth);
  *message.mutable_address() = ToProto(info.address);
  message.set_failure(rings::Describe(info.failure));
  return message;
}

v1::AddressHandle ToProto(const resources::AddressHandleInfo& info) {
  auto message = Identified<v1::AddressHandle>(info);
  message.set_protection_domain(info.domain);
  *message.mutable_route() = ToProto(info.route);
  return message;
}

v1::AddressVector ToProto(const resources::VectorInfo& info) {
  auto message = Identified<v1::AddressVector>(info);
  message.set_protection_domain(info.domain);
  message.set_group(info.group);
  message.set_size(info.size);
  return message;
}

v1::Entry ToProto(const resources::EntryInfo& info) {
  v1::Entry message;
  message.set_peer_id(info.id);
  message.set_name(info.name);
  *message.mutable_address() = ToProto(info.address);
  message.set_state(static_cast<v1::Entry::State>(info.state));
  message.set_problem(info.problem);
  if (info.route) *message.mutable_route() = ToProto(*info.route);
  message.set_followed(info.followed);
  return message;
}

}  // namespace rdmad::rpc
