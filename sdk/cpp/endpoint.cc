#include "rdmad/endpoint.h"

#include <utility>

#include "dataplane/base/text.h"
#include "rdmad/addresses.h"
#include "sdk/cpp/datagram_endpoint.h"
#include "sdk/cpp/explain.h"
#include "sdk/cpp/message_endpoint.h"
#include "sdk/cpp/remote_endpoint.h"

namespace rdmad {
namespace {

v1::OpenEndpointRequest ToRequest(const MemberPath& member, const EndpointOptions& options) {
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
  if (options.service != v1::SERVICE_DATAGRAMS) sdk::MessageEndpoint::SetSizes(request);
  return request;
}

// An empty name would otherwise mean "by address".
absl::Status EmptyNameError(const RawEndpoint* raw) {
  const absl::Status status = ValidateName("peer name", "");
  return raw == nullptr || raw->carries_messages() ? sdk::NotDelivered(status) : status;
}

auto CopyOf(std::string_view data) {
  return [data](std::span<char> buffer) { data.copy(buffer.data(), buffer.size()); };
}

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Open(const Client& client,
                                                         std::string_view path,
                                                         const EndpointOptions& options) {
  MemberPath member;
  if (!path.empty()) {
    RDMAD_ASSIGN_OR_RETURN(member, ParseMemberPath(path));
  }
  const v1::OpenEndpointRequest request = ToRequest(member, options);
  if (client.remote() && options.service != v1::SERVICE_DATAGRAMS) {
    return sdk::RemoteEndpoint::Connect(client, request, options);
  }
  RDMAD_ASSIGN_OR_RETURN(auto raw, RawEndpoint::Open(client, request, options.spin));
  std::unique_ptr<Endpoint> endpoint;
  if (options.service == v1::SERVICE_DATAGRAMS) {
    endpoint = std::make_unique<sdk::DatagramEndpoint>(std::move(raw));
  } else {
    endpoint = std::make_unique<sdk::MessageEndpoint>(std::move(raw), options);
  }
  // Only now, with receives posted: a peer may send as soon as it sees the name.
  if (!member.name.empty()) RDMAD_RETURN_IF_ERROR(endpoint->raw_->Join());
  return endpoint;
}

absl::Status Endpoint::Send(std::string_view name, std::string_view data,
                            std::optional<Deadline> deadline) {
  if (name.empty()) return EmptyNameError(raw_.get());
  return Send(Peer{.name = std::string(name)}, data, deadline);
}

absl::Status Endpoint::Send(const Peer& peer, std::string_view data,
                            std::optional<Deadline> deadline) {
  return Transmit({peer, data.size(), CopyOf(data), deadline, /*wait=*/true});
}

absl::Status Endpoint::Post(std::string_view name, std::string_view data,
                            std::optional<Deadline> deadline) {
  if (name.empty()) return EmptyNameError(raw_.get());
  return Post(Peer{.name = std::string(name)}, data, deadline);
}

absl::Status Endpoint::Post(const Peer& peer, std::string_view data,
                            std::optional<Deadline> deadline) {
  return PostInPlace(peer, data.size(), CopyOf(data), deadline);
}

absl::Status Endpoint::PostInPlace(const Peer& peer, size_t size, Fill fill,
                                   std::optional<Deadline> deadline) {
  return Transmit({peer, size, fill, deadline, /*wait=*/false});
}

absl::StatusOr<Message> Endpoint::Receive(Deadline deadline) {
  RDMAD_ASSIGN_OR_RETURN(MessageView view, ReceiveInPlace(deadline));
  Message message{std::string(view.data), std::move(view.peer)};
  ReleaseView();
  return message;
}

}  // namespace rdmad
