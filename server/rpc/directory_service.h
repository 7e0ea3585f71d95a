#pragma once

#include "rdmad/v1/directory.grpc.pb.h"
#include "server/access/group_rules.h"
#include "server/directory/directory.h"
#include "server/endpoints/memberships.h"
#include "server/rpc/support/authenticator.h"
#include "server/rpc/support/long_calls.h"

namespace rdmad::rpc {

// Watch and Wait calls together, on all listeners.
inline constexpr size_t kMaxWatchStreams = 4096;

// The public service of directory.proto.
class DirectoryService : public v1::Directory::WithCallbackMethod_Wait<
                             v1::Directory::WithCallbackMethod_Watch<v1::Directory::Service>> {
 public:
  DirectoryService(directory::Directory& directory, endpoints::Memberships& memberships,
                   const access::GroupRules& rules, LongCalls& watches,
                   const Authenticator& authenticator)
      : directory_(directory),
        memberships_(memberships),
        rules_(rules),
        watches_(watches),
        authenticator_(authenticator) {}

  grpc::Status Join(grpc::ServerContext* context, const v1::JoinRequest* request,
                    v1::JoinResponse* response) override;
  grpc::Status Leave(grpc::ServerContext* context, const v1::LeaveRequest* request,
                     v1::LeaveResponse* response) override;
  grpc::Status Resolve(grpc::ServerContext* context, const v1::ResolveRequest* request,
                       v1::Member* response) override;
  grpc::ServerUnaryReactor* Wait(grpc::CallbackServerContext* context,
                                 const v1::WaitRequest* request,
                                 v1::WaitResponse* response) override;
  grpc::ServerWriteReactor<v1::WatchResponse>* Watch(grpc::CallbackServerContext* context,
                                                     const v1::WatchRequest* request) override;
  grpc::Status ListGroups(grpc::ServerContext* context, const v1::ListRequest* request,
                          v1::ListGroupsResponse* response) override;
  grpc::Status ListMembers(grpc::ServerContext* context, const v1::ListMembersRequest* request,
                           v1::ListMembersResponse* response) override;

 private:
  absl::Status CountVisible(const access::Principal& who, directory::GroupSummary& group) const;

  directory::Directory& directory_;
  endpoints::Memberships& memberships_;
  const access::GroupRules& rules_;
  LongCalls& watches_;
  const Authenticator& authenticator_;
};

}  // namespace rdmad::rpc
