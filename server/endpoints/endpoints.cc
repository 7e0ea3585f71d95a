#include "server/endpoints/endpoints.h"

#include <algorithm>
#include <bit>
#include <future>

#include "absl/strings/str_cat.h"
#include "dataplane/base/text.h"
#include "server/directory/validation.h"

namespace rdmad::endpoints {

using resources::Caller;
using resources::EndpointInfo;
using resources::Kind;
using resources::Ref;

Endpoints::Endpoints(resources::Manager& manager, directory::Directory& directory,
                     directory::Memberships& memberships)
    : manager_(manager), directory_(directory), memberships_(memberships) {
  manager_.OnEndpointFailure([this](const EndpointInfo& endpoint) { Leave(endpoint); });
}

Endpoints::~Endpoints() { manager_.OnEndpointFailure(nullptr); }

absl::StatusOr<resources::VectorInfo> Endpoints::CreateVector(const Caller& caller,
                                                              const std::string& name,
                                                              const Ref& domain,
                                                              const std::string& group,
                                                              const RouteOptions& options) {
  RDMAD_ASSIGN_OR_RETURN(const auto vector,
                         manager_.CreateVector(caller, name, domain, group, options));
  if (group.empty()) return vector;
  Follow(vector.handle, group);
  return manager_.Get<resources::Vector>(caller, {vector.handle});
}

void Endpoints::Follow(uint64_t vector, const std::string& group) {
  auto first = std::make_shared<std::promise<void>>();
  const std::future<void> filled = first->get_future();
  const auto apply = [&manager = manager_, vector,
                      first](const std::shared_ptr<const directory::Update>& update) mutable {
    std::vector<resources::MemberChange> changes;
    changes.reserve(update->changes.size());
    for (const auto& [kind, member] : update->changes) {
      const bool joined = kind == directory::Change::Kind::kJoined;
      changes.push_back({member.name, joined ? std::optional(member.address) : std::nullopt});
    }
    manager.Follow(vector, update->snapshot, std::move(changes));
    if (first != nullptr) std::exchange(first, nullptr)->set_value();
  };
  manager_.KeepWithVector(vector, directory_.Subscribe(group, apply));

  // While the directory is away the vector starts empty, and fills when it returns.
  constexpr std::chrono::milliseconds kHealthInterval{100};
  const auto give_up = os::Clock::now() + std::chrono::seconds(10);
  while (directory_.health().ok() && os::Clock::now() < give_up &&
         filled.wait_for(kHealthInterval) == std::future_status::timeout) {
  }
}

absl::StatusOr<EndpointInfo> Endpoints::Open(const Caller& caller, const EndpointRequest& request) {
  if (!request.name.empty()) {
    RDMAD_RETURN_IF_ERROR(directory::ValidateClientGroup(request.group));
    RDMAD_RETURN_IF_ERROR(ValidateName("endpoint name", request.name));
    RDMAD_RETURN_IF_ERROR(directory::ValidateBlob(request.name, request.blob));
  }
  if (request.messages && (request.qkey != kDefaultQkey || request.options != RouteOptions())) {
    return absl::InvalidArgumentError(
        "messages share their engine's Q_Key and routes; leave those options unset, or use "
        "datagrams");
  }
  if (request.confirm_receives && !request.messages) {
    return absl::InvalidArgumentError("datagrams cannot be confirmed; use messages, or do without");
  }
  EndpointInfo parts;
  absl::StatusOr<EndpointInfo> endpoint = Build(caller, request, parts);
  if (endpoint.ok() && !request.name.empty() && !request.join_later) {
    endpoint = Join(caller, {endpoint->handle});
  }
  if (!endpoint.ok()) Destroy(parts);
  return endpoint;
}

absl::StatusOr<EndpointInfo> Endpoints::Build(const Caller& caller, const EndpointRequest& request,
                                              EndpointInfo& parts) {
  // Every part gets one name, which shows an operator what belongs together.
  constexpr size_t kStemBytes = 100;
  const std::string stem = request.name.empty() ? "endpoint" : request.name.substr(0, kStemBytes);
  const std::string name = parts.name = absl::StrCat(stem, "-", resources::NextGeneration());
  parts.group = request.group;
  parts.member = request.name;
  parts.blob = request.blob;

  RDMAD_ASSIGN_OR_RETURN(parts.domain, manager_.CreateDomain(caller, name, request.device));
  const Ref domain{parts.domain.handle};
  const device::Info& device = parts.domain.device;
  const uint32_t limit = resources::MaxQueueDepth(device);
  constexpr uint32_t kDepth = resources::kDefaultQueueDepth;
  RDMAD_ASSIGN_OR_RETURN(const uint32_t sends,
                         resources::RingDepth("send depth", request.send_depth, kDepth, limit));
  RDMAD_ASSIGN_OR_RETURN(
      const uint32_t receives,
      resources::RingDepth("receive depth", request.receive_depth, kDepth, limit));
  // The spare quarter covers what the client has read but not yet reported.
  const uint32_t completions =
      std::min(std::bit_ceil((sends + receives) * 4 / 3), resources::MaxCompletionDepth(device));

  RDMAD_ASSIGN_OR_RETURN(
      parts.completion_queue,
      manager_.CreateCompletionQueue(
          caller, {name, resources::PortName(device), completions, request.completion_vector}));
  RDMAD_ASSIGN_OR_RETURN(parts.vector,
                         CreateVector(caller, name, domain, request.group, request.options));
  RDMAD_ASSIGN_OR_RETURN(parts.queue_pair,
                         manager_.CreateQueuePair(caller, {name,
                                                           domain,
                                                           {parts.completion_queue.handle},
                                                           {parts.vector.handle},
                                                           sends,
                                                           receives,
                                                           request.qkey,
                                                           request.messages,
                                                           request.confirm_receives}));
  const uint64_t bytes = request.memory_size != 0
                             ? request.memory_size
                             : uint64_t{sends + receives} * parts.queue_pair.address.mtu;
  RDMAD_ASSIGN_OR_RETURN(parts.region, manager_.CreateRegion(caller, name, domain, bytes));
  return manager_.CreateEndpoint(caller, parts);
}

absl::StatusOr<EndpointInfo> Endpoints::Join(const Caller& caller, const Ref& ref) {
  const Caller owner{caller.owner};
  RDMAD_ASSIGN_OR_RETURN(const auto endpoint, manager_.Get<resources::Endpoint>(owner, ref));
  if (endpoint.member.empty()) {
    return absl::FailedPreconditionError(
        "the endpoint has no name to join under; open it with a group and a name");
  }
  const directory::Member member{endpoint.member, endpoint.queue_pair.address, endpoint.blob};
  RDMAD_RETURN_IF_ERROR(
      memberships_.Join(caller.owner, endpoint.group, {&member, 1}, true).front());

  // Had it closed or failed by now, nothing would be left to remove the member.
  const auto queue = manager_.Get<resources::QueuePair>(owner, {endpoint.queue_pair.handle});
  if (queue.ok() && queue->failure == rings::Failure::kNone) return endpoint;
  Leave(endpoint);
  return queue.ok() ? absl::AbortedError(rings::Describe(queue->failure)) : queue.status();
}

absl::Status Endpoints::Close(const Caller& caller, const Ref& ref) {
  RDMAD_ASSIGN_OR_RETURN(const auto endpoint, manager_.Get<resources::Endpoint>(caller, ref));
  if (endpoint.owner == resources::kDaemon && caller.owner != resources::kDaemon) {
    return absl::PermissionDeniedError(
        "that endpoint is the daemon's own, and answers ping; it closes when the daemon stops");
  }
  Destroy(endpoint);
  Leave(endpoint);
  return absl::OkStatus();
}

void Endpoints::Leave(const EndpointInfo& endpoint) {
  if (endpoint.member.empty()) return;
  // It may never have joined, or have left already.
  memberships_
      .Leave(endpoint.owner, endpoint.group, endpoint.member,
             endpoint.queue_pair.address.incarnation)
      .IgnoreError();
}

void Endpoints::Destroy(const EndpointInfo& endpoint) {
  manager_.Destroy(Kind::kProtectionDomain, endpoint.domain.handle);
  manager_.Destroy(Kind::kCompletionQueue, endpoint.completion_queue.handle);
}

}  // namespace rdmad::endpoints
