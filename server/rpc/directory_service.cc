#include "server/rpc/directory_service.h"

#include <chrono>
#include <string>
#include <unordered_set>
#include <utility>

#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/loopback.h"
#include "server/directory/queued_feed.h"
#include "server/rpc/convert.h"
#include "server/rpc/directory_convert.h"
#include "server/rpc/message_limit.h"
#include "server/rpc/paging.h"
#include "server/rpc/visible_groups.h"

namespace rdmad::rpc {
namespace {

// A synchronous handler can learn of cancellation only by asking. Changes do not wait for this.
constexpr std::chrono::milliseconds kCancellationPoll{200};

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

grpc::Status DirectoryService::Wait(grpc::ServerContext* context, const v1::WaitRequest* request,
                                    v1::WaitResponse* response) {
  absl::Status refusal = CheckBatchSize(request->names_size());
  for (const std::string& name : request->names()) {
    if (refusal.ok()) refusal = ValidateName("member name", name);
  }
  if (!refusal.ok()) return ToGrpc(refusal);

  WaitCondition condition(*request);
  return ToGrpc(Follow(*context, request->group(), [&](const directory::Update& update) {
    condition.Apply(update);
    response->set_members(condition.group_size());
    *response->mutable_cursor() = ToProto(update.cursor);
    return !condition.holds();
  }));
}

grpc::Status DirectoryService::Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                                     grpc::ServerWriter<v1::WatchResponse>* writer) {
  return ToGrpc(Follow(*context, request->group(), [&](const directory::Update& update) {
    return WritePages(update, [&](v1::WatchResponse& page) { return writer->Write(page); });
  }));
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
    RDMAD_ASSIGN_OR_RETURN(const directory::Viewer viewer, Observer(who, request->group()));
    VisibleMembers members{directory_, viewer};
    RDMAD_RETURN_IF_ERROR(FillPage(members, *request, *response));
    for (v1::Member& member : *response->mutable_members())
      member.mutable_name()->resize(directory::NameIn(member.name()).size());
    return absl::OkStatus();
  });
}

absl::StatusOr<directory::Viewer> DirectoryService::Observer(const access::Principal& who,
                                                             const std::string& group) const {
  RDMAD_ASSIGN_OR_RETURN(directory::Viewer viewer, rules_.Admit(who, group, /*joins=*/false));
  viewer.sees_all = who.admin() || who.node();
  return viewer;
}

absl::Status DirectoryService::CountVisible(const access::Principal& who,
                                            directory::GroupSummary& group) const {
  const absl::StatusOr<directory::Viewer> viewer = Observer(who, group.name);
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

absl::Status DirectoryService::Follow(grpc::ServerContext& context, const std::string& group,
                                      absl::FunctionRef<bool(const directory::Update&)> consume) {
  uint64_t checked = rules_.version();
  std::shared_ptr<const access::GroupRule> rule = rules_.Find(group);
  RDMAD_ASSIGN_OR_RETURN(const access::Principal who, authenticator_.Identify(context));
  RDMAD_ASSIGN_OR_RETURN(directory::Viewer viewer, Observer(who, group));
  return watches_.Run(context, who, [&] {
    directory::QueuedFeed feed([&](const std::string& name, directory::Watcher watcher) {
      return directory_.SubscribeAs(viewer, name, std::move(watcher));
    });
    uint64_t watch = 0;
    feed.Add(watch, group);
    while (!context.IsCancelled()) {
      const absl::StatusOr<directory::Feed::Event> event = feed.NextWithin(kCancellationPoll);
      if (const uint64_t version = rules_.version(); std::exchange(checked, version) != version) {
        const auto old = std::exchange(rule, rules_.Find(group));
        RDMAD_ASSIGN_OR_RETURN(viewer, Observer(who, group));
        if (!viewer.sees_all && (old && rule ? *old != *rule : old != rule)) {
          feed.Add(++watch, group);  // For a snapshot of what it sees now.
          feed.Remove(watch - 1);
          continue;
        }
      }
      if (!event.ok()) continue;
      RDMAD_RETURN_IF_ERROR(event->update->refusal);
      if (!consume(*event->update)) return absl::OkStatus();
    }
    return absl::CancelledError("the call was cancelled");
  });
}

}  // namespace rdmad::rpc
