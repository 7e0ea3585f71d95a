#include "rdmad/v1/endpoints.grpc.pb.h"
#include "server/endpoints/member_path.h"
#include "server/rpc/services.h"
#include "server/rpc/support/authenticator.h"
#include "server/rpc/support/convert.h"
#include "server/rpc/support/directory_convert.h"
#include "server/rpc/support/endpoint_convert.h"
#include "server/rpc/support/paging.h"
#include "server/rpc/support/reactors.h"
#include "server/rpc/support/resource_convert.h"

namespace rdmad::rpc {
namespace {

using grpc::ServerContext;
using resources::Caller;

constexpr size_t kMaxProblemBytes = 1024;  // The caller's copy of our own text.

absl::Status Describe(const absl::StatusOr<resources::EndpointInfo>& info, v1::Endpoint& message) {
  RDMAD_RETURN_IF_ERROR(info.status());
  message = ToProto(*info);
  return absl::OkStatus();
}

v1::EndpointSummary SummaryOf(const resources::EndpointLoad& endpoint) {
  v1::EndpointSummary summary;
  summary.set_path(endpoint.path);
  summary.set_name(endpoint.name);
  summary.set_handle(endpoint.handle);
  summary.set_owner(endpoint.program.user);
  summary.set_pid(endpoint.program.pid);
  summary.set_process(endpoint.program.command);
  summary.set_service(endpoint.address.qkey == kTransportQkey ? v1::SERVICE_MESSAGES
                                                              : v1::SERVICE_DATAGRAMS);
  *summary.mutable_address() = ToProto(endpoint.address);
  summary.set_engine(endpoint.engine);
  summary.set_queue_pair(endpoint.queue_pair);
  summary.set_address_vector(endpoint.vector);
  summary.set_peer_count(endpoint.peers);
  const engine::Traffic& traffic = endpoint.load.traffic;
  summary.set_sent(traffic.sent);
  summary.set_received(traffic.received);
  summary.set_bytes_sent(traffic.bytes_sent);
  summary.set_bytes_received(traffic.bytes_received);
  return summary;
}

class SessionCall final : public StreamingCall<v1::OpenSessionRequest, v1::Session> {
 public:
  SessionCall(grpc::CallbackServerContext& context, const Backends& backends)
      : StreamingCall(backends.sessions, context, /*room=*/1),
        backends_(backends),
        earlier_token_(TokenOf(context).value_or("")) {}

 private:
  Progress Advance() override {
    if (!session_) {
      Offload([this] { Open(); });
      return kGoesOn;
    }
    RDMAD_RETURN_IF_ERROR(session_->status());
    TakeRequests();  // They say nothing.
    if (Ended()) return absl::OkStatus();
    return kGoesOn;
  }

  void Open() {
    const std::optional<resources::Session> inherited =
        backends_.owners.Claim(earlier_token_, caller());
    session_ = inherited ? *inherited
                         : backends_.owners.Open("gRPC stream, " + ToString(caller()), &caller());
    if (!session_->ok()) return;
    const resources::Session& session = **session_;
    backends_.renewals.Add(session.token, caller());
    OffloadAtEnd([this, &session] {
      backends_.renewals.Remove(session.token);
      backends_.owners.Close(session);
    });
    v1::Session message;
    message.set_token(session.token);
    Write(std::move(message));
  }

  const Backends& backends_;
  const std::string earlier_token_;
  std::optional<absl::StatusOr<resources::Session>> session_;
};

class EndpointsService final
    : public v1::Endpoints::WithCallbackMethod_OpenSession<v1::Endpoints::Service> {
 public:
  EndpointsService(const Backends& backends, const Authenticator& authenticator)
      : backends_(backends), authenticator_(authenticator) {}

  grpc::ServerBidiReactor<v1::OpenSessionRequest, v1::Session>* OpenSession(
      grpc::CallbackServerContext* context) override {
    return (new SessionCall(*context, backends_))->Start(authenticator_.IdentifyOwner(*context));
  }

  grpc::Status OpenEndpoint(ServerContext* context, const v1::OpenEndpointRequest* message,
                            v1::Endpoint* response) override {
    return authenticator_.ServeWithPrincipal(
        *context, [&](const Caller& caller, const access::Principal& who) {
          const absl::StatusOr<endpoints::EndpointRequest> request = FromProto(*message);
          RDMAD_RETURN_IF_ERROR(request.status());
          return Describe(backends_.endpoints.Open(caller, *request, who), *response);
        });
  }

  grpc::Status JoinEndpoint(ServerContext* context, const v1::ObjectRef* ref,
                            v1::Endpoint* response) override {
    // The session's token may have come from a caller with more rights than this one.
    return authenticator_.ServeWithPrincipal(
        *context, [&](const Caller& caller, const access::Principal& who) {
          return Describe(backends_.endpoints.Join(caller, FromProto(*ref), who), *response);
        });
  }

  grpc::Status CloseEndpoint(ServerContext* context, const v1::ObjectRef* ref,
                             v1::Deleted*) override {
    return authenticator_.Serve(*context, [&](const Caller& caller) {
      return backends_.endpoints.Close(caller, FromProto(*ref));
    });
  }

  grpc::Status ListEndpoints(ServerContext* context, const v1::ListRequest* request,
                             v1::ListEndpointsResponse* response) override {
    return authenticator_.Serve(*context, [&](const Caller& caller) -> absl::Status {
      RDMAD_ASSIGN_OR_RETURN(const uint64_t after, PageStart(request->page_token()));
      const size_t size = PageSize(request->page_size());
      response->set_next_page_token(
          FillPage(backends_.resources.statistics().SampleEndpoints(caller, after, size + 1), size,
                   *response->mutable_endpoints(), &resources::EndpointLoad::handle, SummaryOf));
      return absl::OkStatus();
    });
  }

  grpc::Status SelectPath(ServerContext* context, const v1::SelectPathRequest* request,
                          v1::Path* response) override {
    const absl::Status known = authenticator_.Identify(*context).status();
    return ToGrpc(known.ok() ? SelectPath(*request, *response) : known);
  }

 private:
  absl::Status SelectPath(const v1::SelectPathRequest& request, v1::Path& response) {
    RDMAD_ASSIGN_OR_RETURN(const resources::Path path, PathFor(request));
    response.set_device(path.device.name);
    response.set_port(path.device.port);
    response.set_device_kind(path.device.kind);
    response.set_gid_index(path.gid_index);
    *response.mutable_address() = ToProto(path.address);
    response.set_rail(path.rail);
    response.set_messages_only(!path.device.can_answer_datagrams());
    if (path.route) {
      *response.mutable_route() = ToProto(*path.route);
      *response.mutable_peer() = ToProto(path.peer);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<resources::Path> PathFor(const v1::SelectPathRequest& request) {
    const RouteOptions options = FromProto(request.options());
    std::vector<PortAddress> peer;
    if (request.has_member() && request.has_peer()) {
      return absl::InvalidArgumentError("the request has both a peer and a member; give one");
    }
    if (request.has_member()) {
      const std::string& problem = request.member().problem();
      if (!problem.empty())
        return absl::FailedPreconditionError(problem.substr(0, kMaxProblemBytes));
      RDMAD_ASSIGN_OR_RETURN(const directory::Member member, FromProto(request.member()));
      peer = endpoints::PortsOf(member);
      RDMAD_RETURN_IF_ERROR(ValidatePorts(member.address, member.ports));
    } else if (request.has_peer()) {
      RDMAD_ASSIGN_OR_RETURN(peer.emplace_back().address, FromProto(request.peer()));
    }
    return backends_.resources.ports().SelectPath(request.device(), peer, options);
  }

  const Backends& backends_;
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeEndpointsService(const Backends& backends,
                                                    const Authenticator& authenticator) {
  return std::make_unique<EndpointsService>(backends, authenticator);
}

}  // namespace rdmad::rpc
