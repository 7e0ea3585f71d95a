#include "server/rpc/directory_service.h"

#include <chrono>
#include <string>
#include <unordered_set>
#include <utility>

#include "dataplane/base/status.h"
#include "dataplane/base/text.h"
#include "server/directory/queued_feed.h"
#include "server/rpc/convert.h"
#include "server/rpc/directory_convert.h"
#include "server/rpc/message_limit.h"
#include "server/rpc/paging.h"

namespace rdmad::rpc {
namespace {

// A synchronous handler can learn of cancellation only by asking. Changes do not wait for this.
constexpr std::chrono::milliseconds kCancellationPoll{200};

// Calls `consume` with each update of the group until it returns false or the call is cancelled.
absl::Status Follow(directory::Directory& source, const std::string& group,
                    const grpc::ServerContext& context,
                    const std::function<bool(const directory::Update&)>& consume) {
  RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
  directory::QueuedFeed feed([&](const std::string& name, directory::Watcher watcher) {
    return source.Subscribe(name, std::move(watcher));
  });
  feed.Add(0, group);
  while (!context.IsCancelled()) {
    const absl::StatusOr<directory::Feed::Event> event = feed.NextWithin(kCancellationPoll);
    if (event.ok() && !consume(*event->update)) return absl::OkStatus();
  }
  return absl::CancelledError("the call was cancelled");
}

class WaitCondition {
 public:
  explicit WaitCondition(const v1::WaitRequest& request)
      : members_(request.members()), wanted_(request.names().begin(), request.names().end()) {}

  void Apply(const directory::Update& update) {
    if (update.snapshot) {
      present_.clear();
      found_ = 0;
    }
    for (const directory::Change& change : update.changes) {
      const std::string& name = change.member.name;
      if (change.kind == directory::Change::Kind::kJoined) {
        if (present_.insert(name).second) found_ += wanted_.count(name);
      } else if (present_.erase(name) != 0) {
        found_ -= wanted_.count(name);
      }
    }
  }

  bool holds() const { return present_.size() >= members_ && found_ == wanted_.size(); }
  size_t group_size() const { return present_.size(); }

 private:
  uint64_t members_;
  std::unordered_set<std::string> wanted_;
  std::unordered_set<std::string> present_;
  size_t found_ = 0;  // How many of wanted_ are in present_.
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

}  // namespace

grpc::Status DirectoryService::Join(grpc::ServerContext* context, const v1::JoinRequest* request,
                                    v1::JoinResponse* response) {
  const absl::StatusOr<uint64_t> owner = authenticator_.Owner(*context);
  absl::Status refusal = owner.status();
  refusal.Update(CheckBatchSize(request->members_size()));
  refusal.Update(directory::ValidateClientGroup(request->group()));
  if (!refusal.ok()) return ToGrpc(refusal);

  std::vector<absl::Status> results;
  std::vector<directory::Member> members;
  for (const v1::Member& proto : request->members()) {
    absl::StatusOr<directory::Member> member = FromProto(proto);
    results.push_back(member.status());
    if (!member.ok()) continue;
    if (member->address.incarnation == 0) member->address.incarnation = NewIncarnation();
    member->node = directory_.node();
    members.push_back(*std::move(member));
  }
  const std::vector<absl::Status> joined = memberships_.Join(*owner, request->group(), members);
  for (const absl::Status& status : joined) {
    if (absl::IsUnavailable(status)) return ToGrpc(status);  // Then none of them has joined.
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
  return grpc::Status::OK;
}

grpc::Status DirectoryService::Leave(grpc::ServerContext* context, const v1::LeaveRequest* request,
                                     v1::LeaveResponse* response) {
  const absl::StatusOr<uint64_t> owner = authenticator_.Owner(*context);
  absl::Status refusal = owner.status();
  refusal.Update(CheckBatchSize(request->members_size()));
  refusal.Update(directory::ValidateClientGroup(request->group()));
  if (!refusal.ok()) return ToGrpc(refusal);

  for (const absl::Status& result :
       memberships_.Leave(*owner, request->group(), FromProto(request->members()))) {
    *response->add_results() = ToProto(result);
  }
  FitInOneMessage(*response, [](v1::ItemStatus& result) { return result.mutable_message(); });
  return grpc::Status::OK;
}

grpc::Status DirectoryService::Resolve(grpc::ServerContext*, const v1::ResolveRequest* request,
                                       v1::Member* response) {
  const absl::StatusOr<directory::Member> member =
      directory_.Resolve(request->group(), request->name());
  if (member.ok()) *response = ToProto(*member);
  return ToGrpc(member.status());
}

grpc::Status DirectoryService::Wait(grpc::ServerContext* context, const v1::WaitRequest* request,
                                    v1::WaitResponse* response) {
  absl::Status refusal = CheckBatchSize(request->names_size());
  for (const std::string& name : request->names()) {
    if (refusal.ok()) refusal = ValidateName("member name", name);
  }
  if (!refusal.ok()) return ToGrpc(refusal);

  WaitCondition condition(*request);
  return ToGrpc(
      Follow(directory_, request->group(), *context, [&](const directory::Update& update) {
        condition.Apply(update);
        response->set_members(condition.group_size());
        *response->mutable_cursor() = ToProto(update.cursor);
        return !condition.holds();
      }));
}

grpc::Status DirectoryService::Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                                     grpc::ServerWriter<v1::WatchResponse>* writer) {
  return ToGrpc(
      Follow(directory_, request->group(), *context, [&](const directory::Update& update) {
        return WritePages(update, [&](v1::WatchResponse& page) { return writer->Write(page); });
      }));
}

grpc::Status DirectoryService::ListGroups(grpc::ServerContext*, const v1::ListRequest* request,
                                          v1::ListGroupsResponse* response) {
  return ToGrpc(FillPage(directory_, *request, *response));
}

grpc::Status DirectoryService::ListMembers(grpc::ServerContext*,
                                           const v1::ListMembersRequest* request,
                                           v1::ListMembersResponse* response) {
  return ToGrpc(FillPage(directory_, *request, *response));
}

}  // namespace rdmad::rpc
