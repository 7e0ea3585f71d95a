#include "server/rpc/registry_service.h"

#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "dataplane/base/status.h"
#include "dataplane/base/text.h"
#include "rdmad/v1/registry.grpc.pb.h"
#include "server/rpc/convert.h"
#include "server/rpc/directory_convert.h"
#include "server/rpc/message_limit.h"
#include "server/rpc/paging.h"

namespace rdmad::rpc {
namespace {

using FeedStream = grpc::ServerReaderWriter<v1::FeedResponse, v1::FeedRequest>;

absl::Status FillLease(const absl::StatusOr<directory::Lease>& lease, v1::Lease& proto) {
  RDMAD_RETURN_IF_ERROR(lease.status());
  proto.set_id(lease->id);
  proto.set_period_ms(lease->period.count());
  return absl::OkStatus();
}

absl::Status RegisterMembers(directory::Backend& backend, const v1::RegisterRequest& request,
                             v1::RegisterResponse& response) {
  RDMAD_RETURN_IF_ERROR(CheckBatchSize(request.members_size()));
  std::vector<directory::Member> members;
  members.reserve(request.members_size());
  for (const v1::Member& member : request.members()) {
    RDMAD_ASSIGN_OR_RETURN(members.emplace_back(), FromProto(member));
  }
  const auto takeover =
      request.take_over() ? directory::Takeover::kIfEqual : directory::Takeover::kNever;
  RDMAD_ASSIGN_OR_RETURN(const std::vector<absl::Status> results,
                         backend.Join(request.lease(), request.group(), members, takeover));
  for (const absl::Status& result : results) *response.add_results() = ToProto(result);
  FitInOneMessage(response, [](v1::ItemStatus& result) { return result.mutable_message(); });
  return absl::OkStatus();
}

void WriteEvents(directory::Feed& feed, FeedStream& stream) {
  for (auto event = feed.Next(); event.ok(); event = feed.Next()) {
    const bool written = WritePages(*event->update, [&](v1::WatchResponse& page) {
      v1::FeedResponse response;
      response.set_watch(event->watch);
      *response.mutable_page() = std::move(page);
      return stream.Write(response);
    });
    if (!written) return;
  }
}

// The handler waits in Read, which cancellation ends at once, so an idle feed needs no polling.
absl::Status ServeFeed(directory::Backend& backend, grpc::ServerContext& context,
                       FeedStream& stream) {
  const std::unique_ptr<directory::Feed> feed = backend.OpenFeed();
  const std::jthread writer([&] { WriteEvents(*feed, stream); });
  for (v1::FeedRequest request; stream.Read(&request);) {
    if (request.group().empty()) {
      feed->Remove(request.watch());
    } else {
      feed->Add(request.watch(), request.group());
    }
  }
  feed->Cancel();
  context.TryCancel();  // The writer may be waiting for a daemon that no longer reads.
  return absl::CancelledError("the feed has ended");
}

class RegistryService final : public v1::Registry::Service {
 public:
  explicit RegistryService(absl::StatusOr<directory::Backend*> backend)
      : backend_(std::move(backend)) {}

  grpc::Status GrantLease(grpc::ServerContext*, const v1::GrantLeaseRequest* request,
                          v1::Lease* response) override {
    return Serve([&](directory::Backend& backend) {
      return FillLease(backend.Grant(std::chrono::milliseconds(request->period_ms())), *response);
    });
  }

  grpc::Status RenewLease(grpc::ServerContext*, const v1::LeaseRef* request,
                          v1::Lease* response) override {
    return Serve([&](directory::Backend& backend) {
      return FillLease(backend.Renew(request->id()), *response);
    });
  }

  grpc::Status RevokeLease(grpc::ServerContext*, const v1::LeaseRef* request,
                           v1::Deleted*) override {
    return Serve([&](directory::Backend& backend) { return backend.Revoke(request->id()); });
  }

  grpc::Status Register(grpc::ServerContext*, const v1::RegisterRequest* request,
                        v1::RegisterResponse* response) override {
    return Serve(
        [&](directory::Backend& backend) { return RegisterMembers(backend, *request, *response); });
  }

  grpc::Status Unregister(grpc::ServerContext*, const v1::UnregisterRequest* request,
                          v1::Deleted*) override {
    return Serve([&](directory::Backend& backend) {
      RDMAD_RETURN_IF_ERROR(CheckBatchSize(request->members_size()));
      return backend.Leave(request->lease(), request->group(), FromProto(request->members()));
    });
  }

  grpc::Status Evict(grpc::ServerContext*, const v1::EvictRequest* request, v1::Deleted*) override {
    return Serve([&](directory::Backend& backend) {
      return backend.Evict(request->node(), request->incarnation());
    });
  }

  grpc::Status Resolve(grpc::ServerContext*, const v1::ResolveRequest* request,
                       v1::Member* response) override {
    return Serve([&](directory::Backend& backend) {
      const auto member = backend.Resolve(request->group(), request->name());
      if (member.ok()) *response = ToProto(*member);
      return member.status();
    });
  }

  grpc::Status ListGroups(grpc::ServerContext*, const v1::ListRequest* request,
                          v1::ListGroupsResponse* response) override {
    return Serve(
        [&](directory::Backend& backend) { return FillPage(backend, *request, *response); });
  }

  grpc::Status ListMembers(grpc::ServerContext*, const v1::ListMembersRequest* request,
                           v1::ListMembersResponse* response) override {
    return Serve(
        [&](directory::Backend& backend) { return FillPage(backend, *request, *response); });
  }

  grpc::Status Feed(grpc::ServerContext* context, FeedStream* stream) override {
    return Serve(
        [&](directory::Backend& backend) { return ServeFeed(backend, *context, *stream); });
  }

 private:
  template <typename Handler>
  grpc::Status Serve(const Handler& handler) {
    return ToGrpc(backend_.ok() ? handler(**backend_) : backend_.status());
  }

  const absl::StatusOr<directory::Backend*> backend_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewRegistryService(directory::Backend& backend) {
  return std::make_unique<RegistryService>(&backend);
}

std::unique_ptr<grpc::Service> NewRegistryReferral(const std::string& node,
                                                   const std::string& where) {
  return std::make_unique<RegistryService>(absl::FailedPreconditionError(absl::StrCat(
      "node ", Quote(node), " does not hold the directory, and uses the one at ", Quote(where),
      "; give --directory the admin.sock of the daemon that runs without that flag")));
}

}  // namespace rdmad::rpc
