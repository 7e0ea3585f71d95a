#pragma once

// Between the directory's own types and those of directory.proto, for both Directory and Registry.

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/status.h"
#include "rdmad/v1/registry.pb.h"
#include "server/directory/directory.h"
#include "server/rpc/support/paging.h"

namespace rdmad::rpc {

v1::Member ToProto(const directory::Member& member);
absl::StatusOr<directory::Member> FromProto(const v1::Member& member);
v1::RelayMessage ToProto(const directory::RelayMessage& message);
directory::RelayMessage FromProto(const v1::RelayMessage& message);

v1::Cursor ToProto(const directory::Cursor& cursor);

// Members with only a name and an incarnation.
std::vector<directory::Member> FromProto(
    const google::protobuf::RepeatedPtrField<v1::LeaveRequest::Item>& items);

// Cuts an update into pages that fit a gRPC message.
class UpdatePages {
 public:
  explicit UpdatePages(std::shared_ptr<const directory::Update> update = nullptr)
      : update_(std::move(update)) {}

  bool done() const { return update_ == nullptr; }
  v1::WatchResponse Next();

 private:
  std::shared_ptr<const directory::Update> update_;
  size_t next_ = 0;
};

// Adds one of those pages to `update`.
absl::Status AppendPage(const v1::WatchResponse& page, directory::Update& update);

// A page token is the last name of its page. `source` is a Directory or a Backend.
absl::Status ValidatePageToken(const std::string& token);

template <typename Source>
absl::Status FillPage(Source& source, const v1::ListRequest& request,
                      v1::ListGroupsResponse& response) {
  RDMAD_RETURN_IF_ERROR(ValidatePageToken(request.page_token()));
  const size_t size = PageSize(request.page_size());
  RDMAD_ASSIGN_OR_RETURN(auto groups, source.ListGroups(request.page_token(), size + 1));
  if (groups.size() > size) {
    groups.pop_back();
    response.set_next_page_token(groups.back().name);
  }
  for (const directory::GroupSummary& group : groups) {
    v1::ListGroupsResponse::Group& proto = *response.add_groups();
    proto.set_name(group.name);
    proto.set_members(group.members);
  }
  return absl::OkStatus();
}

template <typename Source>
absl::Status FillPage(Source& source, const v1::ListMembersRequest& request,
                      v1::ListMembersResponse& response) {
  RDMAD_RETURN_IF_ERROR(ValidatePageToken(request.page_token()));
  const size_t size = PageSize(request.page_size());
  RDMAD_ASSIGN_OR_RETURN(auto members,
                         source.ListMembers(request.group(), request.page_token(), size + 1));
  if (members.size() > size) {
    members.pop_back();
    response.set_next_page_token(members.back().name);
  }
  for (const directory::Member& member : members) *response.add_members() = ToProto(member);
  return absl::OkStatus();
}

}  // namespace rdmad::rpc
