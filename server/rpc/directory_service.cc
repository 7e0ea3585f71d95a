#include "server/rpc/directory_service.h"

#include <string>
#include <utility>

#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/loopback.h"
#include "server/rpc/support/convert.h"
#include "server/rpc/support/directory_convert.h"
#include "server/rpc/support/message_limit.h"
#include "server/rpc/support/paging.h"
#include "server/rpc/visible_groups.h"
#include "server/rpc/watch_calls.h"

namespace rdmad::rpc {
namespace {

// A source for FillPage.
struct VisibleMembers {
  absl::StatusOr<std::vector<directory::Member>> ListMembers(const std::string& group,
                                                             const std::string& after,
                                                             size_t limit) const {
    return directory::ListMembers(source, viewer, group, after, limit);
  }

  directory::Directory& source;
  const directory::Viewer& viewer;
};

// The blobs go first, since the client has them already.
void FitJoinInOneMessage(v1::JoinResponse& response) {
  if (response.ByteSizeLong() <= kMaxMessageBytes) return;
  for (v1::JoinResponse::Result& result : *response.mutable_results()) {
    if (result.has_member()) result.mutable_member()->clear_blob();
  }
  FitInOneMessage(response,
                  [](auto& result) { return result.mutable_status()->mutable_message(); });
}

// Sets what a client leaves to the daemon or has no say in, so that the answer is as registered.
void Complete(directory::Member& member, const std::string& node, const access::Principal& who) {
  member.owner = OwnerOf(who);
  if (member.address.incarnation == 0) member.address.incarnation = NewIncarnation();
  for (PortAddress& port : member.ports) port.address.incarnation = member.address.incarnation;
  member.node = node;
  static const uint64_t this_host = directory::ThisHost();
  member.host = directory::HasLoopback(member) ? this_host : 0;
}

}  // namespace

grpc::Status DirectoryService::Join(grpc::ServerContext* context, const v1::JoinRequest* request,
                                    v1::JoinResponse* response) {
  const auto join = [&](const resources::Caller& caller, const access::Principal& who) {
    RDMAD_RETURN_IF_ERROR(CheckBatchSize(request->members_size()));
    RDMAD_RETURN_IF_ERROR(endpoints::ValidateClientGroup(request->group()));
    RDMAD_RETURN_IF_ERROR(rules_.Admit(who, request->group(), /*joins=*/true).status());

    std::vector<absl::Status> results;
    std::vector<directory::Member> members;
    for (const v1::Member& proto : request->members()) {
      absl::StatusOr<directory::Member> member = FromProto(proto);
      results.push_back(member.status());
      if (member.ok()) Complete(members.emplace_back(*std::move(member)), directory_.node(), who);
    }
    const std::vector<absl::Status> joined =
        memberships_.Join(caller.owner, who, request->group(), members);
    for (const absl::Status& status : joined) {
      // Then none of them has joined.
      if (absl::IsUnavailable(status)) return status;
    }

    size_t next = 0;
    for (const absl::Status& parsed : results) {
      v1::JoinResponse::Result& result = *response->add_results();
      *result.mutable_status() = ToProto(parsed.ok() ? joined[next] : parsed);
      if (!parsed.ok()) continue;
      if (joined[next].ok()) *result.mutable_member() = ToProto(members[next]);
      ++next;
    }
    FitJoinInOneMessage(*response);
    return absl::OkStatus();
  };
  return authenticator_.ServeWithPrincipal(*context, join);
}

grpc::Status DirectoryService::Leave(grpc::ServerContext* context, const v1::LeaveRequest* request,
                                     v1::LeaveResponse* response) {
  return authenticator_.Serve(*context, [&](const resources::Caller& caller) {
    RDMAD_RETURN_IF_ERROR(CheckBatchSize(request->members_size()));
    RDMAD_RETURN_IF_ERROR(endpoints::ValidateClientGroup(request->group()));
    for (const absl::Status& result :
         memberships_.Leave(caller.owner, request->group(), FromProto(request->members()))) {
      *response->add_results() = ToProto(result);
    }
    FitInOneMessage(*response, [](v1::ItemStatus& result) { return result.mutable_message(); });
    return absl::OkStatus();
  });
}

grpc::Status DirectoryService::Resolve(grpc::ServerContext* context,
                                       const v1::ResolveRequest* request, v1::Member* response) {
  return authenticator_.ServeAnybody(*context, [&](const access::Principal& who) {
    // Its answer is for reaching the member, so even an admin gets no other owner's unasked.
    RDMAD_ASSIGN_OR_RETURN(auto viewer, rules_.Admit(who, request->group(), /*joins=*/false));
    viewer.sees_all = who.node();
    RDMAD_ASSIGN_OR_RETURN(
        const directory::Member member,
        directory::Resolve(directory_, viewer, request->group(), request->name()));
    *response = ToProto(member);
    return absl::OkStatus();
  });
}

grpc::ServerUnaryReactor* DirectoryService::Wait(grpc::CallbackServerContext* context,
                                                 const v1::WaitRequest* request,
                                                 v1::WaitResponse* response) {
  return StartWait({directory_, rules_, watches_}, authenticator_.Identify(*context), *request,
                   *response);
}

grpc::ServerWriteReactor<v1::WatchResponse>* DirectoryService::Watch(
    grpc::CallbackServerContext* context, const v1::WatchRequest* request) {
  return StartWatch({directory_, rules_, watches_}, *context, authenticator_.Identify(*context),
                    *request);
}

grpc::Status DirectoryService::ListGroups(grpc::ServerContext* context,
                                          const v1::ListRequest* request,
                                          v1::ListGroupsResponse* response) {
  return authenticator_.ServeAnybody(*context, [&](const access::Principal& who) {
    const auto count = [&](directory::GroupSummary& group) { return CountVisible(who, group); };
    const VisibleGroups<directory::Directory> groups{directory_, count};
    return FillPage(groups, *request, *response);
  });
}

grpc::Status DirectoryService::ListMembers(grpc::ServerContext* context,
                                           const v1::ListMembersRequest* request,
                                           v1::ListMembersResponse* response) {
  return authenticator_.ServeAnybody(*context, [&](const access::Principal& who) {
    RDMAD_ASSIGN_OR_RETURN(const directory::Viewer viewer,
                           rules_.AdmitObserver(who, request->group()));
    VisibleMembers members{directory_, viewer};
    RDMAD_RETURN_IF_ERROR(FillPage(members, *request, *response));
    for (v1::Member& member : *response->mutable_members())
      member.mutable_name()->resize(directory::NameIn(member.name()).size());
    return absl::OkStatus();
  });
}

absl::Status DirectoryService::CountVisible(const access::Principal& who,
                                            directory::GroupSummary& group) const {
  const absl::StatusOr<directory::Viewer> viewer = rules_.AdmitObserver(who, group.name);
  if (viewer.ok() && (viewer->sees_all || viewer->shared)) return absl::OkStatus();
  group.members = 0;
  for (std::string after; viewer.ok();) {
    RDMAD_ASSIGN_OR_RETURN(const auto page, directory::ListMembers(directory_, *viewer, group.name,
                                                                   after, kMaxPageSize));
    group.members += page.size();
    if (page.size() < kMaxPageSize) break;
    after = page.back().name;
  }
  return absl::OkStatus();
}

}  // namespace rdmad::rpc
