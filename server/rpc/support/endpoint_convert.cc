#include "server/rpc/support/endpoint_convert.h"

#include "server/rpc/support/convert.h"
#include "server/rpc/support/resource_convert.h"

namespace rdmad::rpc {

absl::StatusOr<endpoints::EndpointRequest> FromProto(const v1::OpenEndpointRequest& message) {
  if (!v1::Service_IsValid(message.service())) {
    return absl::InvalidArgumentError(
        "this daemon has no such service; choose SERVICE_MESSAGES or SERVICE_DATAGRAMS");
  }
  endpoints::EndpointRequest request{.group = message.group(),
                                     .name = message.name(),
                                     .device = message.device(),
                                     .send_depth = message.send_depth(),
                                     .receive_depth = message.receive_depth(),
                                     .memory_size = message.memory_size(),
                                     .blob = message.blob(),
                                     .options = FromProto(message.options()),
                                     .join_later = message.join_later(),
                                     .messages = message.service() != v1::SERVICE_DATAGRAMS,
                                     .confirm_receives = message.confirm_receives()};
  if (message.has_qkey()) request.qkey = message.qkey();
  if (message.has_completion_vector()) request.completion_vector = message.completion_vector();
  return request;
}

v1::Endpoint ToProto(const resources::EndpointInfo& info) {
  v1::Endpoint message;
  message.set_handle(info.handle);
  message.set_group(info.group);
  message.set_name(info.member);
  *message.mutable_protection_domain() = ToProto(info.domain);
  *message.mutable_memory_region() = ToProto(info.region);
  *message.mutable_completion_queue() = ToProto(info.completion_queue);
  *message.mutable_queue_pair() = ToProto(info.queue_pair);
  *message.mutable_address_vector() = ToProto(info.vector);
  return message;
}

}  // namespace rdmad::rpc
