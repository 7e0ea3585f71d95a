#include "server/endpoints/endpoints.h"

#include <algorithm>
#include <bit>
#include <future>
#include <thread>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/directory/validation.h"
#include "server/endpoints/member_path.h"

namespace rdmad::endpoints {

using resources::Caller;
using resources::EndpointInfo;
using resources::Kind;
using resources::Ref;
using enum directory::Change::Kind;

namespace {

constexpr std::chrono::seconds kCatchUpLimit{10};
constexpr std::chrono::milliseconds kHealthInterval{100};

directory::Member MemberOf(const EndpointInfo& endpoint) {
  return {.name = endpoint.member,
          .address = endpoint.queue_pair.address,
          .blob = endpoint.blob,
          .ports = endpoint.ports};
}

// False after `limit`, or once the directory is away.
bool AwaitWhileHealthy(const directory::Directory& directory,
                       const std::shared_future<void>& result, os::Clock::duration limit) {
  const auto give_up = os::Clock::now() + limit;
  while (result.wait_for(kHealthInterval) == std::future_status::timeout) {
    if (!directory.health().ok() || os::Clock::now() >= give_up) return false;
  }
  return true;
}

}  // namespace

absl::Status Validate(const EndpointRequest& request) {
  if (!request.group.empty()) RDMAD_RETURN_IF_ERROR(ValidateName("group name", request.group));
  if (!request.name.empty()) {
    RDMAD_RETURN_IF_ERROR(ValidateClientGroup(request.group));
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
  return absl::OkStatus();
}

Endpoints::Endpoints(resources::Resources& resources, directory::Directory& directory,
                     const access::GroupRules& rules, Memberships& memberships)
    : resources_(resources), directory_(directory), rules_(rules), memberships_(memberships) {
  resources_.queues().SetEndpointEvents({{.failed = std::bind_front(&Endpoints::Leave, this),
                                          .moved = std::bind_front(&Endpoints::Republish, this)}});
  resources_.rc().SetRelay(&directory.relay());
}

Endpoints::~Endpoints() {
  resources_.rc().SetRelay(nullptr);
  resources_.queues().SetEndpointEvents(std::nullopt);
}

absl::StatusOr<resources::VectorInfo> Endpoints::CreateVector(
    const Caller& caller, const std::string& name, const Ref& domain, const std::string& group,
    const RouteOptions& options, const access::Principal& who) {
  if (!group.empty()) RDMAD_RETURN_IF_ERROR(rules_.Admit(who, group, /*joins=*/false).status());
  RDMAD_ASSIGN_OR_RETURN(const auto vector,
                         resources_.addresses().CreateVector(caller, name, domain, group, options));
  if (absl::Status followed = Follow(vector.handle, group, who, /*share_table=*/false);
      !followed.ok()) {
    resources_.objects().Destroy(Kind::kAddressVector, vector.handle);
    return followed;
  }
  return resources_.objects().Get<resources::Vector>(caller, {vector.handle});
}

absl::Status Endpoints::Follow(uint64_t vector, const std::string& group,
                               const access::Principal& who, bool share_table) {
  if (group.empty()) return absl::OkStatus();
  RDMAD_ASSIGN_OR_RETURN(auto hold, resources_.accounts().Of(who)->HoldGroup(group));
  // The account tells the caller, but a rule may treat one uid otherwise when it acts as an admin.
  const auto viewer = share_table ? std::optional(tls::ToString(who.role)) : std::nullopt;
  const auto follower = std::static_pointer_cast<Follower>(
      resources_.addresses().FollowGroup(vector, viewer, [&](uint64_t table) {
        return std::make_shared<Follower>(resources_.addresses(), directory_, rules_, table, who,
                                          group, hold);
      }));
  if (follower == nullptr) return absl::NotFoundError("the vector was deleted meanwhile");
  {
    const std::lock_guard lock(followers_mutex_);
    if (followers_.size() > 2 * followers_after_sweep_) {
      std::erase_if(followers_, [](const auto& each) { return each.second.expired(); });
      followers_after_sweep_ = followers_.size();
    }
    followers_[follower->table()] = follower;
  }
  follower->ApplyRules();
  // While the directory is away the vector starts empty, and fills when it returns.
  AwaitWhileHealthy(directory_, follower->filled(), kCatchUpLimit);
  return follower->refusal();
}

void Endpoints::ApplyRules() {
  std::unique_lock lock(followers_mutex_);
  const auto followers = followers_;
  lock.unlock();
  for (const auto& [table, weak] : followers) {
    if (const std::shared_ptr<Follower> follower = weak.lock()) follower->ApplyRules();
  }
  memberships_.ApplyRules();
}

absl::StatusOr<directory::Viewer> Endpoints::ViewerOf(uint64_t table) {
  std::unique_lock lock(followers_mutex_);
  const std::shared_ptr<Follower> follower = followers_[table].lock();
  lock.unlock();
  if (follower == nullptr) return absl::NotFoundError("the endpoint has closed; open another");
  return follower->viewer();
}

bool Endpoints::AwaitSpread(const std::string& group, const directory::Change& awaited,
                            os::Clock::duration limit) {
  std::promise<void> promise;
  const std::shared_future<void> seen = promise.get_future();
  // A group's watchers are called oldest first, so the vectors have had an update before this has.
  const auto watch = directory_.Subscribe(
      group, [&, waiting = true](const std::shared_ptr<const directory::Update>& update) mutable {
        const bool mentioned = std::ranges::any_of(update->changes, [&](const auto& change) {
          return change.member.address.incarnation == awaited.member.address.incarnation &&
                 directory::NameIn(change.member.name) == awaited.member.name;
        });
        // A snapshot tells of a departure by leaving the member out.
        const bool by_absence = awaited.kind == kLeft && update->snapshot;
        if (mentioned != by_absence && std::exchange(waiting, false)) promise.set_value();
      });
  return AwaitWhileHealthy(directory_, seen, limit);
}

absl::StatusOr<resources::EntryInfo> Endpoints::AwaitEntry(const Caller& caller, const Ref& vector,
                                                           const std::string& name,
                                                           uint64_t stale_incarnation) {
  RDMAD_ASSIGN_OR_RETURN(const auto info,
                         resources_.objects().Get<resources::Vector>(caller, vector));
  if (info.group.empty()) {
    return absl::NotFoundError(
        absl::StrCat("the endpoint is in no group, so it knows nobody called ", Quote(name),
                     "; open it as GROUP or GROUP/NAME, or give the peer's address and no name"));
  }
  if (stale_incarnation != 0)
    RDMAD_RETURN_IF_ERROR(directory_.health());  // It is not worth a wait.
  RDMAD_ASSIGN_OR_RETURN(const directory::Viewer viewer, ViewerOf(info.table));
  const resources::EntryKey key = name;
  // The member may leave again before it reaches the vector, so the directory is asked each time.
  for (const auto give_up = os::Clock::now() + kCatchUpLimit; os::Clock::now() < give_up;) {
    const absl::StatusOr<directory::Member> member = Resolve(directory_, viewer, info.group, name);
    const bool spread = member.ok() && AwaitSpread(info.group, {kJoined, *member}, kHealthInterval);
    RDMAD_ASSIGN_OR_RETURN(auto found, resources_.addresses().Lookup(caller, vector, {&key, 1}));
    absl::StatusOr<resources::EntryInfo>& entry = found.front();
    const auto has = [&](uint64_t incarnation) {
      return entry.ok() && entry->address.incarnation == incarnation;
    };
    // Otherwise the client's next send could find the same entry, and fail in the same way.
    if (absl::IsNotFound(member.status()) && has(stale_incarnation))
      AwaitSpread(info.group, {kLeft, {.name = name, .address = entry->address}}, kCatchUpLimit);
    RDMAD_RETURN_IF_ERROR(member.status());
    if (has(member->address.incarnation)) return std::move(entry);
    RDMAD_RETURN_IF_ERROR(resources_.addresses().CheckComplete(info.handle));
    if (spread)
      std::this_thread::sleep_for(kHealthInterval);  // It has left, or is still on its way.
  }
  return absl::UnavailableError(absl::StrCat(
      info.group, "/", name,
      " is in the directory but has not reached this endpoint's vector; see the daemon's log"));
}

std::string Endpoints::ChoosePort(const std::string& group) {
  return resources_.ports().ChoosePort([&] {
    constexpr size_t kSample = 100;
    std::vector<std::vector<PortAddress>> peers;
    // The first member of a group goes by the hosts that could join it.
    for (const std::string& source : {group, std::string(directory::kNodesGroup)}) {
      if (!peers.empty() || !directory_.health().ok()) break;
      const auto members = directory_.ListMembers(source, "", kSample);
      if (!members.ok()) continue;
      for (const directory::Member& member : *members) peers.push_back(PortsOf(member));
    }
    return peers;
  });
}

absl::StatusOr<EndpointInfo> Endpoints::Open(const Caller& caller, const EndpointRequest& request,
                                             const access::Principal& who) {
  if (!request.group.empty())
    RDMAD_RETURN_IF_ERROR(rules_.Admit(who, request.group, !request.name.empty()).status());
  RDMAD_RETURN_IF_ERROR(Validate(request));
  EndpointInfo parts;
  absl::StatusOr<EndpointInfo> endpoint = Build(caller, request, who, parts);
  if (endpoint.ok() && !request.name.empty() && !request.join_later) {
    endpoint = Join(caller, {endpoint->handle}, who);
  }
  if (!endpoint.ok()) Destroy(parts);
  return endpoint;
}

absl::StatusOr<EndpointInfo> Endpoints::Build(const Caller& caller, const EndpointRequest& request,
                                              const access::Principal& who, EndpointInfo& parts) {
  // Every part gets one name, which shows an operator what belongs together.
  constexpr size_t kStemBytes = 100;
  const std::string stem = request.name.empty() ? "endpoint" : request.name.substr(0, kStemBytes);
  const std::string name = parts.name = absl::StrCat(stem, "-", runtime::NextGeneration());
  parts.group = request.group;
  parts.member = request.name;
  parts.blob = request.blob;

  const bool any_port = request.device.empty();
  const std::string port = any_port && !request.messages && !request.group.empty()
                               ? ChoosePort(request.group)
                               : request.device;
  RDMAD_ASSIGN_OR_RETURN(parts.domain,
                         resources_.memory().CreateDomain(caller, name, port, request.messages));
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
      resources_.queues().CreateCompletionQueue(
          caller, {name, resources::PortName(device), completions, request.completion_vector,
                   request.messages, any_port && request.messages}));
  RDMAD_ASSIGN_OR_RETURN(parts.vector, resources_.addresses().CreateVector(
                                           caller, name, domain, request.group, request.options));
  if (any_port && request.messages) {
    resources_.addresses().AddMessagePorts(parts.vector.handle, parts.completion_queue.engine);
  }
  // Datagrams need address handles of the endpoint's own domain, and a client that manages its
  // rings itself may give its entries any names.
  const bool share_table = request.messages && request.managed;
  RDMAD_RETURN_IF_ERROR(Follow(parts.vector.handle, request.group, who, share_table));
  RDMAD_ASSIGN_OR_RETURN(
      parts.vector, resources_.objects().Get<resources::Vector>(caller, {parts.vector.handle}));
  RDMAD_ASSIGN_OR_RETURN(parts.queue_pair, resources_.queues().CreateQueuePair(
                                               caller, {name,
                                                        domain,
                                                        {parts.completion_queue.handle},
                                                        {parts.vector.handle},
                                                        sends,
                                                        receives,
                                                        request.qkey,
                                                        request.messages,
                                                        request.confirm_receives,
                                                        request.managed}));
  const Address& address = parts.queue_pair.address;
  const uint64_t bytes =
      request.memory_size != 0 ? request.memory_size : uint64_t{sends + receives} * address.mtu;
  RDMAD_ASSIGN_OR_RETURN(parts.region,
                         resources_.memory().CreateRegion(caller, name, domain, bytes));
  return resources_.queues().CreateEndpoint(caller, parts);
}

absl::StatusOr<EndpointInfo> Endpoints::Join(const Caller& caller, const Ref& ref,
                                             const access::Principal& who) {
  const Caller owner{caller.owner};
  RDMAD_ASSIGN_OR_RETURN(auto endpoint, resources_.objects().Get<resources::Endpoint>(owner, ref));
  if (endpoint.member.empty()) {
    return absl::FailedPreconditionError(
        "the endpoint has no name to join under; open it with a group and a name");
  }
  const directory::Member member = MemberOf(endpoint);
  RDMAD_RETURN_IF_ERROR(
      memberships_.Join(caller.owner, who, endpoint.group, {&member, 1}, StopOf(endpoint)).front());
  if (member.address.qkey == kTransportQkey) {
    resources_.queues().NameEndpoint(endpoint);
  } else {
    // A datagram carries no name, so its local receivers must know the sender before the first one.
    AwaitSpread(endpoint.group, {kJoined, member}, kCatchUpLimit);
  }

  // Had it moved, closed or failed by now, nothing would be left to change the member.
  const auto now = resources_.objects().Get<resources::Endpoint>(owner, ref);
  if (now.ok() && now->ports != endpoint.ports) Republish(endpoint);
  const auto queue =
      resources_.objects().Get<resources::QueuePair>(owner, {endpoint.queue_pair.handle});
  if (queue.ok() && queue->failure == rings::Failure::kNone) return endpoint;
  Leave(endpoint);
  return queue.ok() ? absl::AbortedError(rings::Describe(queue->failure)) : queue.status();
}

absl::Status Endpoints::Close(const Caller& caller, const Ref& ref) {
  RDMAD_ASSIGN_OR_RETURN(const auto endpoint,
                         resources_.objects().Get<resources::Endpoint>(caller, ref));
  if (endpoint.owner == resources::kDaemon && caller.owner != resources::kDaemon) {
    return absl::PermissionDeniedError(
        "that endpoint is the daemon's own, and answers ping; it closes when the daemon stops");
  }
  Destroy(endpoint);
  Leave(endpoint);
  return absl::OkStatus();
}

void Endpoints::Republish(const EndpointInfo& endpoint) {
  if (endpoint.member.empty()) return;
  // So that the last to write has read the latest.
  const std::lock_guard lock(republishing_);
  const auto latest =
      resources_.objects().Get<resources::Endpoint>({endpoint.owner}, {endpoint.handle});
  if (latest.ok()) memberships_.Replace(endpoint.owner, endpoint.group, MemberOf(*latest));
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
  resources_.objects().Destroy(Kind::kProtectionDomain, endpoint.domain.handle);
  resources_.objects().Destroy(Kind::kCompletionQueue, endpoint.completion_queue.handle);
}

Memberships::Stop Endpoints::StopOf(const EndpointInfo& endpoint) {
  return std::bind_front(&resources::Queues::FailEndpoint, &resources_.queues(),
                         endpoint.completion_queue.engine, endpoint.queue_pair.handle);
}

void Endpoints::Carry(Archive& archive) {
  std::unique_lock lock(followers_mutex_);
  const auto followers = followers_;
  lock.unlock();
  decltype(inherited_followers_) following;
  for (const auto& [table, weak] : followers) {
    if (const auto follower = weak.lock()) following[table] = {follower->who(), follower->group()};
  }
  archive(following);
  std::map<uint64_t, Memberships::Stop> stops;
  if (archive.loading()) {
    inherited_followers_ = std::move(following);
    for (const EndpointInfo& each :
         resources_.objects().List<resources::Endpoint>({.admin = true}, 0, SIZE_MAX))
      stops[each.queue_pair.address.incarnation] = StopOf(each);
  }
  memberships_.Carry(archive, [&](uint64_t incarnation) { return stops[incarnation]; });
}

void Endpoints::TakeOver() {
  for (const EndpointInfo& moved : resources_.succession().TakeMoved()) Republish(moved);
  for (const auto& [table, each] : std::exchange(inherited_followers_, {})) {
    const auto& [who, group] = each;
    const auto follower = std::make_shared<Follower>(
        resources_.addresses(), directory_, rules_, table, who, group,
        resources_.accounts().Of(who)->HoldGroup(group).value_or(nullptr));
    resources_.addresses().SetSource(table, follower);
    const std::lock_guard lock(followers_mutex_);
    followers_[table] = follower;
  }
  ApplyRules();
}

}  // namespace rdmad::endpoints
