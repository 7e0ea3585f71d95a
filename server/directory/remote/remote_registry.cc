#include "server/directory/remote/remote_registry.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "common/base/status.h"
#include "server/directory/remote/registry_link.h"
#include "server/rpc/support/convert.h"
#include "server/rpc/support/directory_convert.h"
#include "server/rpc/support/message_limit.h"
#include "server/rpc/support/paging.h"

namespace rdmad::rpc {
namespace {

using directory::Lease;
using directory::Member;
using Stub = v1::Registry::Stub;

constexpr std::chrono::milliseconds kCallTimeout{3000};
constexpr std::chrono::milliseconds kShortestTimeout{1000};

class RemoteFeed final : public directory::Feed {
 public:
  // `turned_away` is shared by one registry's feeds, so that a full server is logged once.
  RemoteFeed(RegistryLink& link, std::atomic<bool>& turned_away)
      : link_(link), turned_away_(turned_away), stub_(link.Current()) {}

  ~RemoteFeed() override {
    if (writer_.joinable()) Finish().IgnoreError();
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
      if (!stream_->Read(&response)) return Broken();
      turned_away_ = false;
      if (response.has_message()) {
        update->message = FromProto(response.message());
        break;
      }
      if (response.has_refusal()) {
        *update = {.snapshot = true, .refusal = FromProto(response.refusal())};
        break;
      }
      RDMAD_RETURN_IF_ERROR(AppendPage(response.page(), *update));
    } while (update->snapshot && !response.page().snapshot_end());
    return Event{response.watch(), std::move(update)};
  }

 private:
  absl::Status Finish() {
    context_.TryCancel();  // A status that has arrived already stands.
    writer_.request_stop();
    writer_.join();
    for (v1::FeedResponse unread; stream_->Read(&unread);) continue;  // Finish waits for these.
    return FromGrpc(stream_->Finish());
  }

  absl::Status Broken() {
    const absl::Status cause = writer_.joinable() ? Finish() : absl::OkStatus();
    if (!absl::IsResourceExhausted(cause)) {
      link_.Discard(stub_);
    } else if (!turned_away_.exchange(true)) {
      spdlog::warn("watches see no changes, since the directory has no room for them: {}",
                   std::string(cause.message()));
    }
    return absl::UnavailableError("the feed has broken");
  }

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

  RegistryLink& link_;
  std::atomic<bool>& turned_away_;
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
  explicit RemoteRegistry(const std::string& path) : link_(path) {}
  // A renewal that is lost on a dead connection must leave time for another within the lease.
  RemoteRegistry(const tls::HostPort& where, std::shared_ptr<tls::WatchedFiles> files,
                 std::chrono::milliseconds lease)
      : link_(where, std::move(files)),
        renewal_timeout_(std::clamp(lease / 3, kShortestTimeout, kCallTimeout)) {}

  absl::StatusOr<Lease> Grant(std::chrono::milliseconds period) override {
    v1::GrantLeaseRequest request;
    request.set_period_ms(period.count());
    return ToLease(Call(&Stub::GrantLease, request));
  }

  absl::StatusOr<Lease> Renew(uint64_t lease) override {
    v1::LeaseRef request;
    request.set_id(lease);
    return ToLease(Call(&Stub::RenewLease, request, renewal_timeout_));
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
      request.set_replace(takeover == directory::Takeover::kIfOwn);
      for (const Member& member : PageAt(members, start)) *request.add_members() = ToProto(member);
      const absl::StatusOr<v1::RegisterResponse> answer = Call(&Stub::Register, request);
      if (absl::IsPermissionDenied(answer.status())) {  // The group is closed; the lease is good.
        results.resize(members.size(), answer.status());
        break;
      }
      RDMAD_RETURN_IF_ERROR(answer.status());
      const v1::RegisterResponse& response = *answer;
      if (response.results_size() != request.members_size()) {
        return link_.Unavailable(
            "it did not answer for every member; run one version of rdmad on both");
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

  absl::StatusOr<std::vector<std::string>> ListVanished() override {
    RDMAD_ASSIGN_OR_RETURN(const auto list, Call(&Stub::ListVanished, v1::ListVanishedRequest()));
    return std::vector<std::string>(list.nodes().begin(), list.nodes().end());
  }

  absl::Status ForgetVanished(std::span<const std::string> nodes) override {
    v1::VanishedNodes request;
    request.mutable_nodes()->Add(nodes.begin(), nodes.end());
    return Call(&Stub::ForgetVanished, request).status();
  }

  absl::Status Relay(std::span<const directory::RelayMessage> messages) override {
    while (!messages.empty()) {
      v1::RelayRequest request;
      for (size_t bytes = 0; !messages.empty() && bytes < kMaxMessageBytes / 2;
           messages = messages.subspan(1)) {
        bytes += (*request.add_messages() = ToProto(messages.front())).ByteSizeLong();
      }
      RDMAD_RETURN_IF_ERROR(Call(&Stub::Relay, request).status());
    }
    return absl::OkStatus();
  }

  std::unique_ptr<directory::Feed> OpenFeed() override {
    return std::make_unique<RemoteFeed>(link_, turned_away_);
  }

 private:
  absl::StatusOr<Lease> ToLease(const absl::StatusOr<v1::Lease>& lease) {
    // With no lease the directory is of no use, and the certificate must change.
    if (absl::IsPermissionDenied(lease.status())) return link_.Explain(lease.status());
    RDMAD_RETURN_IF_ERROR(lease.status());
    return Lease{lease->id(), std::chrono::milliseconds(lease->period_ms())};
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request,
                                std::chrono::milliseconds timeout = kCallTimeout) {
    const auto deadline = std::chrono::system_clock::now() + timeout;
    for (bool first = true;; first = false) {
      const std::shared_ptr<Stub> stub = link_.Current();
      grpc::ClientContext context;
      context.set_deadline(deadline);
      Response response;
      absl::Status status = FromGrpc(((*stub).*method)(&context, request, &response));
      if (status.ok()) return response;
      if (absl::IsPermissionDenied(status)) link_.DiscardIfOutdated();
      if (absl::IsNotFound(status) || absl::IsInvalidArgument(status) ||
          absl::IsPermissionDenied(status)) {
        return status;
      }
      // A slow server keeps its connection: if all its daemons began their handshakes again, it
      // would never finish one. Keepalive ends a connection that is dead.
      if (!absl::IsDeadlineExceeded(status)) link_.Discard(stub);
      // A connection can outlive its certificate, whose successor is on disk by then.
      if (!first || !absl::IsUnauthenticated(status)) return link_.Explain(status);
    }
  }

  RegistryLink link_;
  const std::chrono::milliseconds renewal_timeout_ = kCallTimeout;
  std::atomic<bool> turned_away_ = false;
};

}  // namespace

std::unique_ptr<directory::Backend> NewRemoteRegistry(const std::string& socket_path) {
  return std::make_unique<RemoteRegistry>(socket_path);
}

std::unique_ptr<directory::Backend> NewRemoteRegistry(const tls::HostPort& where,
                                                      std::shared_ptr<tls::WatchedFiles> files,
                                                      std::chrono::milliseconds lease) {
  return std::make_unique<RemoteRegistry>(where, std::move(files), lease);
}

}  // namespace rdmad::rpc
