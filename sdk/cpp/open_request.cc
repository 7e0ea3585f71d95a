#include "sdk/cpp/open_request.h"

#include "common/base/status.h"
#include "rdmad/addresses.h"

namespace rdmad::sdk {

absl::StatusOr<v1::OpenEndpointRequest> OpenRequest(std::string_view path,
                                                    const EndpointOptions& options) {
  MemberPath member;
  if (!path.empty()) {
    RDMAD_ASSIGN_OR_RETURN(member, ParseMemberPath(path));
  }
  v1::OpenEndpointRequest request;
  request.set_group(member.group);
  request.set_name(member.name);
  request.set_blob(options.blob);
  request.set_join_later(true);
  request.set_service(options.service);
  request.set_device(options.device);
  request.set_send_depth(options.send_depth);
  request.set_receive_depth(options.receive_depth);
  request.set_confirm_receives(options.confirm_receives);
  if (options.qkey) request.set_qkey(*options.qkey);
  if (options.completion_vector) request.set_completion_vector(*options.completion_vector);
  *request.mutable_options() = options.route;
  return request;
}

}  // namespace rdmad::sdk
