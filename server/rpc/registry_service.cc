#include "server/rpc/registry_service.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/validation.h"
#include "server/rpc/feed_call.h"
#include "server/rpc/node_rights.h"
#include "server/rpc/refusal_log.h"
#include "server/rpc/support/convert.h"
#include "server/rpc/support/directory_convert.h"
#include "server/rpc/support/identify.h"
#include "server/rpc/support/message_limit.h"
#include "server/rpc/support/paging.h"
#include "server/rpc/visible_groups.h"

namespace rdmad::rpc {
namespace {

using access::Principal;
using directory::Backend;

absl::Status FillLease(const absl::StatusOr<directory::Lease>& lease, v1::Lease& proto) {
  RDMAD_RETURN_IF_ERROR(lease.status());
  proto.set_id(lease->id);
  proto.set_period_ms(lease->period.count());
  return absl::OkStatus();
}

absl::Status RegisterMembers(Backend& backend, const Principal& caller,
                             const v1::RegisterRequest& request, v1::RegisterResponse& response) {
  RDMAD_RETURN_IF_ERROR(CheckBatchSize(request.members_size()));
  std::vector<directory::Member> members;
  members.reserve(request.members_size());
  for (const v1::Member& member : request.members()) {
    RDMAD_RETURN_IF_ERROR(CheckOwnNode(caller, member.node()));
    if (request.group() == directory::kNodesGroup) {
      RDMAD_RETURN_IF_ERROR(CheckOwnNode(caller, member.name()));
    }
    RDMAD_ASSIGN_OR_RETURN(members.emplace_back(), FromProto(member));
  }
  auto takeover = request.take_over() ? directory::Takeover::kIfEqual : directory::Takeover::kNever;
  if (request.replace()) takeover = directory::Takeover::kIfOwn;
  RDMAD_ASSIGN_OR_RETURN(const std::vector<absl::Status> results,
                         backend.Join(request.lease(), request.group(), members, takeover));
  for (const absl::Status& result : results) *response.add_results() = ToProto(result);
  FitInOneMessage(response, [](v1::ItemStatus& result) { return result.mutable_message(); });
  return absl::OkStatus();
}

class RegistryService final : public Registry {
 public:
  RegistryService(absl::StatusOr<directory::Store*> backend, access::GroupRules rules,
                  size_t max_feeds)
      : backend_(std::move(backend)),
        rules_(std::move(rules)),
        feeds_({max_feeds, "other daemons' feeds, its limit; move the directory to etcd"}) {}

  grpc::Status GrantLease(grpc::ServerContext* context, const v1::GrantLeaseRequest* request,
                          v1::Lease* response) override {
    return Serve(*context, [&](Backend& backend, const Principal& caller) {
      const std::chrono::milliseconds period(request->period_ms());
      return FillLease(leases_.Grant(backend, caller, period), *response);
    });
  }

  grpc::Status RenewLease(grpc::ServerContext* context, const v1::LeaseRef* request,
                          v1::Lease* response) override {
    return Serve(*context, [&](Backend& backend, const Principal& caller) {
      return FillLease(leases_.Renew(backend, caller, request->id()), *response);
    });
  }

  grpc::Status RevokeLease(grpc::ServerContext* context, const v1::LeaseRef* request,
                           v1::Deleted*) override {
    return Serve(*context, [&](Backend& backend, const Principal& caller) {
      return leases_.Revoke(backend, caller, request->id());
    });
  }

  grpc::Status Register(grpc::ServerContext* context, const v1::RegisterRequest* request,
                        v1::RegisterResponse* response) override {
    return Serve(*context, [&](Backend& backend, const Principal& caller) {
      RDMAD_RETURN_IF_ERROR(CheckGroupUse(rules_, caller, request->group()));
      if (!leases_.Holds(caller, request->lease())) return directory::LeaseEnded();
      return RegisterMembers(backend, caller, *request, *response);
    });
  }

  grpc::Status Unregister(grpc::ServerContext* context, const v1::UnregisterRequest* request,
                          v1::Deleted*) override {
    return Serve(*context, [&](Backend& backend, const Principal& caller) {
      RDMAD_RETURN_IF_ERROR(CheckBatchSize(request->members_size()));
      if (!leases_.Holds(caller, request->lease())) return absl::OkStatus();
      return backend.Leave(request->lease(), request->group(), FromProto(request->members()));
    });
  }

  grpc::Status Evict(grpc::ServerContext* context, const v1::EvictRequest* request,
                     v1::Deleted*) override {
    return Serve(*context, [&](Backend& backend, const Principal& caller) {
      RDMAD_RETURN_IF_ERROR(CheckOwnNode(caller, request->node()));
      return backend.Evict(request->node(), request->incarnation());
    });
  }

  grpc::Status ListVanished(grpc::ServerContext* context, const v1::ListVanishedRequest*,
                            v1::VanishedNodes* response) override {
    return Serve(*context, [&](Backend& backend, const Principal&) {
      const auto nodes = backend.ListVanished();
      if (nodes.ok()) response->mutable_nodes()->Add(nodes->begin(), nodes->end());
      return nodes.status();
    });
  }

  grpc::Status ForgetVanished(grpc::ServerContext* context, const v1::VanishedNodes* request,
                              v1::Deleted*) override {
    return Serve(*context, [&](Backend& backend, const Principal&) {
      RDMAD_RETURN_IF_ERROR(CheckBatchSize(request->nodes_size()));
      const std::vector<std::string> nodes(request->nodes().begin(), request->nodes().end());
      return backend.ForgetVanished(nodes);
    });
  }

  grpc::Status Resolve(grpc::ServerContext* context, const v1::ResolveRequest* request,
                       v1::Member* response) override {
    return Serve(*context, [&](Backend& backend, const Principal& caller) {
      RDMAD_RETURN_IF_ERROR(CheckGroupUse(rules_, caller, request->group()));
      const auto member = backend.Resolve(request->group(), request->name());
      if (member.ok()) *response = ToProto(*member);
      return member.status();
    });
  }

  grpc::Status ListGroups(grpc::ServerContext* context, const v1::ListRequest* request,
                          v1::ListGroupsResponse* response) override {
    return Serve(*context, [&](Backend& backend, const Principal& caller) {
      const auto count = [&](directory::GroupSummary& group) {
        if (!CheckGroupUse(rules_, caller, group.name).ok()) group.members = 0;
        return absl::OkStatus();
      };
      const VisibleGroups<Backend> groups{backend, count};
      return FillPage(groups, *request, *response);
    });
  }

  grpc::Status ListMembers(grpc::ServerContext* context, const v1::ListMembersRequest* request,
                           v1::ListMembersResponse* response) override {
    return Serve(*context, [&](Backend& backend, const Principal& caller) {
      RDMAD_RETURN_IF_ERROR(CheckGroupUse(rules_, caller, request->group()));
      return FillPage(backend, *request, *response);
    });
  }

  grpc::Status Relay(grpc::ServerContext* context, const v1::RelayRequest* request,
                     v1::RelayResponse*) override {
    return Serve(*context, [&](Backend& backend, const Principal& caller) {
      std::vector<directory::RelayMessage> messages;
      for (const v1::RelayMessage& message : request->messages()) {
        RDMAD_RETURN_IF_ERROR(CheckOwnNode(caller, message.node()));
        messages.push_back(FromProto(message));
      }
      return backend.Relay(messages);
    });
  }

  grpc::ServerBidiReactor<v1::FeedRequest, v1::FeedResponse>* Feed(
      grpc::CallbackServerContext* context) override {
    return StartFeed(backend_.value_or(nullptr), rules_, feeds_, *context, Admit(*context));
  }

  void Carry(Archive& archive) override { archive(leases_); }

  void ApplyRules() override {
    if (!backend_.ok()) return;
    leases_.RemoveForbiddenMembers(**backend_, rules_);
    feeds_.WakeAll();
  }

 private:
  absl::StatusOr<Principal> Admit(const grpc::ServerContextBase& context) const {
    RDMAD_ASSIGN_OR_RETURN(Principal caller, IdentifyByConnection(context));
    RDMAD_RETURN_IF_ERROR(CheckNotExpired(caller));
    if (!caller.admin() && !caller.node()) {
      return absl::PermissionDeniedError(
          ToString(caller) + " cannot act as a daemon; use a certificate of the node role");
    }
    RDMAD_RETURN_IF_ERROR(backend_.status());
    return caller;
  }

  grpc::Status Serve(const grpc::ServerContext& context,
                     absl::FunctionRef<absl::Status(Backend&, const Principal&)> handler) {
    const absl::StatusOr<Principal> caller = Admit(context);
    const absl::Status status = caller.ok() ? handler(**backend_, *caller) : caller.status();
    if (!status.ok()) LogIfRefusal(context.peer(), status);
    return ToGrpc(status);
  }

  const absl::StatusOr<directory::Store*> backend_;
  const access::GroupRules rules_;
  NodeLeases leases_;
  LongCalls feeds_;
};

}  // namespace

std::unique_ptr<Registry> NewRegistryService(directory::Store& store, access::GroupRules rules,
                                             size_t max_feeds) {
  return std::make_unique<RegistryService>(&store, std::move(rules), max_feeds);
}

std::unique_ptr<Registry> NewRegistryReferral(const std::string& node, const std::string& where) {
  const absl::Status referral = absl::FailedPreconditionError(
      absl::StrCat("node ", Quote(node), " does not hold the directory, and uses the one at ",
                   Quote(where), "; give --directory that place"));
  return std::make_unique<RegistryService>(referral, access::GroupRules(), 0);
}

}  // namespace rdmad::rpc
