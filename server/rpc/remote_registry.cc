#include "server/rpc/remote_registry.h"

#include <grpcpp/create_channel.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "dataplane/base/status.h"
#include "dataplane/base/text.h"
#include "rdmad/v1/registry.grpc.pb.h"
#include "server/rpc/convert.h"
#include "server/rpc/directory_convert.h"
#include "server/rpc/paging.h"

namespace rdmad::rpc {
namespace {

using directory::Lease;
using directory::Member;
using Stub = v1::Registry::Stub;

constexpr std::chrono::seconds kCallTimeout{3};

class RemoteFeed final : public directory::Feed {
 public:
  explicit RemoteFeed(std::shared_ptr<Stub> stub) : stub_(std::move(stub)) {}

  ~RemoteFeed() override {
    if (stream_ == nullptr) return;
    context_.TryCancel();
    writer_.request_stop();
    writer_.join();
    for (v1::FeedResponse unread; stream_->Read(&unread);) continue;  // Finish waits for these.
    stream_->Finish();
  }

  void Add(uint64_t watch, const std::string& group) override {
    v1::FeedRequest request;
    request.set_watch(watch);
    request.set_group(group);
    const std::lock_guard lock(mutex_);
    requests_.push_back(std::move(request));
    requested_.notify_one();
  }

  void Remove(uint64_t watch) override { Add(watch, ""); }
  void Cancel() override { context_.TryCancel(); }

  absl::StatusOr<Event> Next() override {
    if (stream_ == nullptr) {
      stream_ = stub_->Feed(&context_);
      writer_ = std::jthread([this](const std::stop_token& stop) { WriteRequests(stop); });
    }
    auto update = std::make_shared<directory::Update>();
    v1::FeedResponse response;
    do {
      if (!stream_->Read(&response)) return absl::UnavailableError("the feed has broken");
      RDMAD_RETURN_IF_ERROR(AppendPage(response.page(), *update));
    } while (update->snapshot && !response.page().snapshot_end());
    return Event{response.watch(), std::move(update)};
  }

 private:
  void WriteRequests(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (requested_.wait(lock, stop, [this] { return !requests_.empty(); })) {
      const v1::FeedRequest request = std::move(requests_.front());
      requests_.pop_front();
      lock.unlock();
      if (!stream_->Write(request)) return;
      lock.lock();
    }
  }

  const std::shared_ptr<Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::FeedRequest, v1::FeedResponse>> stream_;
  std::mutex mutex_;
  std::condition_variable_any requested_;
  std::deque<v1::FeedRequest> requests_;
  std::jthread writer_;
};

std::span<const Member> PageAt(std::span<const Member> members, size_t start) {
  return members.subspan(start, std::min(kMaxPageSize, members.size() - start));
}

class RemoteRegistry final : public directory::Backend {
 public:
  explicit RemoteRegistry(std::string path) : path_(std::move(path)) {}

  absl::StatusOr<Lease> Grant(std::chrono::milliseconds period) override {
    v1::GrantLeaseRequest request;
    request.set_period_ms(period.count());
    return ToLease(Call(&Stub::GrantLease, request));
  }

  absl::StatusOr<Lease> Renew(uint64_t lease) override {
    v1::LeaseRef request;
    request.set_id(lease);
    return ToLease(Call(&Stub::RenewLease, request));
  }

  absl::Status Revoke(uint64_t lease) override {
    v1::LeaseRef request;
    request.set_id(lease);
    return Call(&Stub::RevokeLease, request).status();
  }

  absl::StatusOr<std::vector<absl::Status>> Join(uint64_t lease, const std::string& group,
                                                 std::span<const Member> members,
                                                 directory::Takeover takeover) override {
    std::vector<absl::Status> results;
    for (size_t start = 0; start < members.size(); start += kMaxPageSize) {
      v1::RegisterRequest request;
      request.set_lease(lease);
      request.set_group(group);
      request.set_take_over(takeover == directory::Takeover::kIfEqual);
      for (const Member& member : PageAt(members, start)) *request.add_members() = ToProto(member);
      RDMAD_ASSIGN_OR_RETURN(const auto response, Call(&Stub::Register, request));
      if (response.results_size() != request.members_size()) {
        return Unavailable("it did not answer for every member; run one version of rdmad on both");
      }
      for (const v1::ItemStatus& result : response.results()) results.push_back(FromProto(result));
    }
    return results;
  }

  absl::Status Leave(uint64_t lease, const std::string& group,
                     std::span<const Member> members) override {
    for (size_t start = 0; start < members.size(); start += kMaxPageSize) {
      v1::UnregisterRequest request;
      request.set_lease(lease);
      request.set_group(group);
      for (const Member& member : PageAt(members, start)) {
        v1::LeaveRequest::Item& item = *request.add_members();
        item.set_name(member.name);
        item.set_incarnation(member.address.incarnation);
      }
      RDMAD_RETURN_IF_ERROR(Call(&Stub::Unregister, request).status());
    }
    return absl::OkStatus();
  }

  absl::Status Evict(const std::string& node, uint64_t incarnation) override {
    v1::EvictRequest request;
    request.set_node(node);
    request.set_incarnation(incarnation);
    return Call(&Stub::Evict, request).status();
  }

  absl::StatusOr<Member> Resolve(const std::string& group, const std::string& name) override {
    v1::ResolveRequest request;
    request.set_group(group);
    request.set_name(name);
    RDMAD_ASSIGN_OR_RETURN(const v1::Member member, Call(&Stub::Resolve, request));
    return FromProto(member);
  }

  absl::StatusOr<std::vector<directory::GroupSummary>> ListGroups(const std::string& after,
                                                                  size_t limit) override {
    std::vector<directory::GroupSummary> groups;
    v1::ListRequest request;
    request.set_page_token(after);
    while (groups.size() < limit) {
      request.set_page_size(std::min(kMaxPageSize, limit - groups.size()));
      RDMAD_ASSIGN_OR_RETURN(const auto page, Call(&Stub::ListGroups, request));
      for (const auto& group : page.groups()) groups.push_back({group.name(), group.members()});
      if (page.next_page_token().empty()) break;
      request.set_page_token(page.next_page_token());
    }
    return groups;
  }

  absl::StatusOr<std::vector<Member>> ListMembers(const std::string& group,
                                                  const std::string& after, size_t limit) override {
    std::vector<Member> members;
    v1::ListMembersRequest request;
    request.set_group(group);
    request.set_page_token(after);
    while (members.size() < limit) {
      request.set_page_size(std::min(kMaxPageSize, limit - members.size()));
      RDMAD_ASSIGN_OR_RETURN(const auto page, Call(&Stub::ListMembers, request));
      for (const v1::Member& member : page.members()) {
        RDMAD_ASSIGN_OR_RETURN(members.emplace_back(), FromProto(member));
      }
      if (page.next_page_token().empty()) break;
      request.set_page_token(page.next_page_token());
    }
    return members;
  }

  std::unique_ptr<directory::Feed> OpenFeed() override {
    return std::make_unique<RemoteFeed>(Connection());
  }

 private:
  static absl::StatusOr<Lease> ToLease(const absl::StatusOr<v1::Lease>& lease) {
    RDMAD_RETURN_IF_ERROR(lease.status());
    return Lease{lease->id(), std::chrono::milliseconds(lease->period_ms())};
  }

  std::shared_ptr<Stub> Connection() {
    const std::lock_guard lock(mutex_);
    if (stub_ == nullptr) {
      grpc::ChannelArguments arguments;
      arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
      // A shared subchannel would bring the last channel's back-off with it.
      arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
      const std::string uri =
          "unix:" + absl::StrReplaceAll(path_, {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}});
      stub_ = v1::Registry::NewStub(
          grpc::CreateCustomChannel(uri, grpc::InsecureChannelCredentials(), arguments));
    }
    return stub_;
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request) {
    std::shared_ptr<Stub> stub = Connection();
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kCallTimeout);
    Response response;
    const absl::Status status = FromGrpc(((*stub).*method)(&context, request, &response));
    if (status.ok()) return response;
    if (absl::IsNotFound(status) || absl::IsInvalidArgument(status)) return status;
    // A channel that has failed refuses calls until its own back-off ends. With a new one, the
    // caller alone decides when to try again.
    const std::lock_guard lock(mutex_);
    if (stub_ == stub) stub_.reset();
    return Explain(status);
  }

  absl::Status Explain(const absl::Status& status) const {
    if (absl::IsFailedPrecondition(status)) return Unavailable(std::string(status.message()));
    if (absl::IsUnimplemented(status)) {
      return Unavailable("that socket does not serve daemons; give --directory an admin.sock");
    }
    if (absl::IsDeadlineExceeded(status)) {
      return Unavailable(absl::StrCat("no answer in ", kCallTimeout.count(),
                                      " s; check that its daemon is not frozen or overloaded"));
    }
    std::error_code ignored;
    if (std::filesystem::is_directory(path_, ignored)) {
      return Unavailable("that is a folder; give --directory the admin.sock in it");
    }
    // gRPC ends a long message with the system's reason.
    const std::string message(status.message());
    const size_t colon = message.rfind(": ");
    return Unavailable(
        absl::StrCat(colon == std::string::npos ? message : message.substr(colon + 2),
                     "; start the rdmad that holds it, as the same user, or correct --directory"));
  }

  absl::Status Unavailable(const std::string& reason) const {
    return absl::UnavailableError(
        absl::StrCat("cannot reach the directory at ", Quote(path_), ": ", reason));
  }

  const std::string path_;
  std::mutex mutex_;
  std::shared_ptr<Stub> stub_;
};

}  // namespace

std::unique_ptr<directory::Backend> NewRemoteRegistry(const std::string& socket_path) {
  return std::make_unique<RemoteRegistry>(socket_path);
}

}  // namespace rdmad::rpc
