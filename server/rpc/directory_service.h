#pragma once

#include "rdmad/v1/directory.grpc.pb.h"
#include "server/access/group_rules.h"
#include "server/directory/directory.h"
#include "server/endpoints/memberships.h"
#include "server/rpc/authenticator.h"
#include "server/rpc/open_streams.h"

namespace rdmad::rpc {

// Watch and Wait calls together, on all listeners. Each holds a thread.
inline constexpr size_t kMaxWatchStreams = 4096;

// The public service of directory.proto, for a synchronous server.
class DirectoryService : public v1::Directory::Service {
 public:
  DirectoryService(directory::Directory& directory, endpoints::Memberships& memberships,
                   const access::GroupRules& rules, OpenStreams& watches,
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
  grpc::Status Wait(grpc::ServerContext* context, const v1::WaitRequest* request,
                    v1::WaitResponse* response) override;
  grpc::Status Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                     grpc::ServerWriter<v1::WatchResponse>* writer) override;
  grpc::Status ListGroups(grpc::ServerContext* context, const v1::ListRequest* request,
                          v1::ListGroupsResponse* response) override;
  grpc::Status ListMembers(grpc::ServerContext* context, const v1::ListMembersRequest* request,
                           v1::ListMembersResponse* response) override;

 private:
  // For looking. Admins see every owner's members, and so do nodes, which hold the directory.
  absl::StatusOr<directory::Viewer> Observer(const access::Principal& who,
                                             const std::string& group) const;
  absl::Status CountVisible(const access::Principal& who, directory::GroupSummary& group) const;
  // Calls `consume` with each update of the group until it returns false or the call is cancelled.
  absl::Status Follow(grpc::ServerContext& context, const std::string& group,
                      absl::FunctionRef<bool(const directory::Update&)> consume);

  directory::Directory& directory_;
  endpoints::Memberships& memberships_;
  const access::GroupRules& rules_;
  OpenStreams& watches_;
  const Authenticator& authenticator_;
};

}  // namespace rdmad::rpc
