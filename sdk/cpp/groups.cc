#include "rdmad/groups.h"

#include <poll.h>

#include <array>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "rdmad/addresses.h"
#include "sdk/cpp/background.h"
#include "sdk/cpp/process.h"

namespace rdmad {
namespace {

absl::StatusOr<MemberPath> ParseNamedPath(std::string_view text) {
  RDMAD_ASSIGN_OR_RETURN(MemberPath path, ParseMemberPath(text));
  if (!path.name.empty()) return path;
  return absl::InvalidArgumentError(Quote(text) + " names no member; write GROUP/NAME");
}

}  // namespace

absl::StatusOr<std::vector<v1::Member>> ListMembers(const Client& client, std::string_view group,
                                                    Deadline deadline) {
  RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
  v1::ListMembersRequest request;
  request.set_group(std::string(group));
  request.set_page_size(1000);
  std::vector<v1::Member> members;
  do {
    RDMAD_ASSIGN_OR_RETURN(v1::ListMembersResponse page,
                           client.Call(&v1::Directory::Stub::ListMembers, request, deadline));
    for (v1::Member& member : *page.mutable_members()) members.push_back(std::move(member));
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return members;
}

absl::StatusOr<v1::Member> ResolveMember(const Client& client, std::string_view path,
                                         Deadline deadline) {
  RDMAD_ASSIGN_OR_RETURN(const MemberPath parsed, ParseNamedPath(path));
  v1::ResolveRequest request;
  request.set_group(parsed.group);
  request.set_name(parsed.name);
  return client.Call(&v1::Directory::Stub::Resolve, request, deadline);
}

absl::StatusOr<std::vector<v1::Member>> WaitForMembers(const Client& client, std::string_view group,
                                                       size_t count, Deadline deadline) {
  // A watch, and not Wait and then a list, by when some could have left.
  RDMAD_ASSIGN_OR_RETURN(const auto watch, GroupWatch::Open(client, group));
  for (bool synced = false; !synced || watch->members().size() < count;) {
    const absl::StatusOr<GroupEvent> event = watch->Next(deadline);
    if (absl::IsDeadlineExceeded(event.status())) {
      const std::string seen = synced
                                   ? absl::StrCat("has ", watch->members().size(), " of ", count,
                                                  " members; start the others, or wait longer")
                                   : "was not listed in time; see `rdmactl status`, or wait longer";
      return absl::DeadlineExceededError(absl::StrCat("group ", Quote(group), " ", seen));
    }
    RDMAD_RETURN_IF_ERROR(event.status());
    RDMAD_RETURN_IF_ERROR(event->problem);
    synced |= event->kind == GroupEvent::Kind::kSynced;
  }
  std::vector<v1::Member> members;
  members.reserve(watch->members().size());
  for (const auto& named : watch->members()) members.push_back(named.second);
  return members;
}

class Membership::Keeper {
 public:
  Keeper(Client client, std::string_view group, v1::Member member, os::Descriptor stopping)
      : group_(group),
        member_(std::move(member)),
        stopping_(std::move(stopping)),
        client_(std::move(client)) {}

  ~Keeper() {
    if (!thread_.joinable()) return;
    thread_.request_stop();
    eventfd_write(stopping_.get(), 1);
    thread_.join();
    Leave(client_);
  }

  absl::Status Start() {
    RDMAD_RETURN_IF_ERROR(Register(client_, {}));
    thread_ = sdk::StartWithoutSignals([this](const std::stop_token& stop) { Run(stop); });
    return absl::OkStatus();
  }

  absl::Status Check(Deadline deadline) const {
    std::unique_lock lock(mutex_);
    RDMAD_RETURN_IF_ERROR(problem_);
    const Client client = client_;
    lock.unlock();
    // A daemon that was cut off from the directory can lose the name, and does not tell us.
    const std::string path = group_ + "/" + member_.name();
    RDMAD_ASSIGN_OR_RETURN(const v1::Member holder, ResolveMember(client, path, deadline));
    if (holder.address().incarnation() == member_.address().incarnation()) return absl::OkStatus();
    return absl::AlreadyExistsError(
        absl::StrCat("a member on node ", Quote(holder.node()), " took ", Quote(path),
                     " during an outage; stop it, and this one returns"));
  }

  const v1::Member& member() const { return member_; }

 private:
  static constexpr std::chrono::seconds kLeaveTimeout{5};

  void Run(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::array<pollfd, 2> either{{{client_.session_descriptor()}, {stopping_.get(), POLLIN}}};
      if (poll(either.data(), either.size(), -1) > 0 && either[0].revents != 0) Return(stop);
    }
  }

  void Return(const std::stop_token& stop) {
    Record(client_, client_.DaemonGoneError());
    for (sdk::OutagePauses pauses; !problem_.ok() && pauses.Pause(stop);) {
      const absl::StatusOr<Client> client = client_.Reconnect(kNoWait);
      Record(client.value_or(client_), client.ok() ? Register(*client, stop) : client.status());
    }
  }

  void Record(Client client, absl::Status problem) {
    const std::lock_guard lock(mutex_);
    client_ = std::move(client);
    problem_ = std::move(problem);
  }

  absl::Status Register(const Client& client, const std::stop_token& stop) const {
    v1::JoinRequest request;
    request.set_group(group_);
    *request.add_members() = member_;
    v1::JoinResponse response;
    const auto context = client.NewContext(After(kCallTimeout));
    const std::stop_callback cancel(stop, [&] { context->TryCancel(); });
    absl::Status status = client.Translate(
        client.stub<v1::Directory::Stub>().Join(context.get(), request, &response));
    if (absl::IsDeadlineExceeded(status)) Leave(client);  // It may have joined all the same.
    return status.ok() ? ToStatus(response.results(0).status()) : status;
  }

  // If this fails, the member was not there or goes with the session.
  void Leave(const Client& client) const {
    v1::LeaveRequest request;
    request.set_group(group_);
    v1::LeaveRequest::Item& item = *request.add_members();
    item.set_name(member_.name());
    item.set_incarnation(member_.address().incarnation());
    client.Call(&v1::Directory::Stub::Leave, request, After(kLeaveTimeout)).IgnoreError();
  }

  const std::string group_;
  const v1::Member member_;
  const os::Descriptor stopping_;

  mutable std::mutex mutex_;  // Only the thread writes these two, so it reads them without it.
  Client client_;
  absl::Status problem_;

  std::jthread thread_;
};

absl::StatusOr<std::unique_ptr<Membership>> Membership::Join(const Client& client,
                                                             std::string_view path,
                                                             const Address& address,
                                                             std::string_view blob) {
  RDMAD_ASSIGN_OR_RETURN(const MemberPath parsed, ParseNamedPath(path));
  v1::Member member;
  member.set_name(parsed.name);
  *member.mutable_address() = ToMessage(address);
  member.set_blob(std::string(blob));
  return Join(client, parsed.group, std::move(member));
}

absl::StatusOr<std::unique_ptr<Membership>> Membership::Join(const Client& client,
                                                             std::string_view group,
                                                             v1::Member member) {
  RDMAD_RETURN_IF_ERROR(sdk::CheckNotForked());
  RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
  RDMAD_RETURN_IF_ERROR(ValidateName("member name", member.name()));
  if (client.session_descriptor() < 0) {
    return absl::FailedPreconditionError(
        "a membership must end with its process; connect with ClientOptions::session set");
  }
  if (member.address().incarnation() == 0) {
    member.mutable_address()->set_incarnation(NewIncarnation());
  }
  RDMAD_ASSIGN_OR_RETURN(os::Descriptor stopping, sdk::NewEventDescriptor());
  std::unique_ptr<Membership> membership(new Membership);
  membership->keeper_ =
      std::make_unique<Keeper>(client, group, std::move(member), std::move(stopping));
  RDMAD_RETURN_IF_ERROR(membership->keeper_->Start());
  return membership;
}

Membership::Membership() = default;

Membership::~Membership() {
  if (sdk::Forked()) std::ignore = keeper_.release();  // Its thread and member are the parent's.
}

absl::Status Membership::CheckRegistered(Deadline deadline) const {
  RDMAD_RETURN_IF_ERROR(sdk::CheckNotForked());
  return keeper_->Check(deadline);
}

const v1::Member& Membership::member() const { return keeper_->member(); }

}  // namespace rdmad
