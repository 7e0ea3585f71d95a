#include "server/directory/leased_directory.h"

#include <optional>
#include <utility>

#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/node_claim.h"
#include "server/directory/registration.h"
#include "server/directory/shared_secret.h"
#include "server/directory/validation.h"
#include "server/directory/watches.h"

namespace rdmad::directory {
namespace {

class LeasedDirectory final : public Directory, private Relay {
 public:
  LeasedDirectory(Backend& backend, std::string node, std::chrono::milliseconds lease,
                  uint64_t host)
      : backend_(backend),
        node_(std::move(node)),
        host_(host),
        registration_(backend, lease),
        // A broken feed is the first sign of a restart, so it also starts the registration again.
        watches_(backend, lease, host,
                 [this](const std::stop_token& stop) { registration_.AwaitBackend(stop); }) {}

  std::vector<absl::Status> Join(const std::string& group,
                                 std::span<const Member> members) override {
    std::vector<absl::Status> results(members.size(), ValidateName("group name", group));
    std::vector<Member> valid;
    for (size_t i = 0; i < members.size(); ++i) {
      results[i].Update(ValidateMember(members[i]));
      if (results[i].ok()) valid.push_back(Stamped(members[i]));
    }
    if (!valid.empty()) MergeResults(results, registration_.Join(group, valid));
    return results;
  }

  absl::Status ClaimNode(const Member& member) override {
    RDMAD_RETURN_IF_ERROR(ValidateMember(member));
    if (!claim_) claim_.emplace(backend_, registration_, relay(), node_);
    return claim_->Claim(Stamped(member));
  }

  void Replace(const std::string& group, const Member& member) override {
    if (ValidateMember(member).ok()) registration_.Replace(group, Stamped(member));
  }

  void Leave(const std::string& group, std::span<const Member> members) override {
    registration_.Leave(group, members);
  }

  absl::StatusOr<Member> Resolve(const std::string& group, const std::string& name) override {
    RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
    RDMAD_RETURN_IF_ERROR(ValidateKey(name));
    RDMAD_ASSIGN_OR_RETURN(Member member, backend_.Resolve(group, name));
    WithholdLoopback(member, host_);
    return member;
  }

  absl::StatusOr<std::vector<GroupSummary>> ListGroups(const std::string& after,
                                                       size_t limit) override {
    return backend_.ListGroups(after, limit);
  }

  absl::StatusOr<std::vector<Member>> ListMembers(const std::string& group,
                                                  const std::string& after, size_t limit) override {
    RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
    RDMAD_ASSIGN_OR_RETURN(std::vector<Member> members, backend_.ListMembers(group, after, limit));
    for (Member& member : members) WithholdLoopback(member, host_);
    return members;
  }

  absl::StatusOr<std::vector<std::string>> ListVanished() override {
    return backend_.ListVanished();
  }

  absl::Status ForgetVanished(std::span<const std::string> nodes) override {
    return backend_.ForgetVanished(nodes);
  }

  std::unique_ptr<Subscription> Subscribe(const std::string& group, Watcher watcher) override {
    return Watch(group, std::move(watcher), nullptr);
  }

  std::unique_ptr<Subscription> SubscribeAs(const Viewer& viewer, const std::string& group,
                                            Watcher watcher) override {
    return Watch(group, std::move(watcher), &viewer);
  }

  void OnDisplaced(Registration::DisplacedCallback callback) override {
    registration_.OnDisplaced(std::move(callback));
  }

  std::unique_ptr<Subscription> ShareSecret(std::string proposal,
                                            SharedSecret::Adopt adopt) override {
    return std::make_unique<SharedSecret>(registration_, watches_, node_, std::move(proposal),
                                          std::move(adopt));
  }

  Relay& relay() override { return *this; }
  void Carry(Archive& archive) override { registration_.Carry(archive); }

  std::optional<Member> TakeOver() override {
    std::optional<Member> own = registration_.TakeOver();
    if (own)
      claim_.emplace(backend_, registration_, relay(), node_).Defend(own->address.incarnation);
    return own;
  }

  absl::Status health() const override { return registration_.health(); }
  std::string node() const override { return node_; }

 private:
  absl::Status Send(std::span<const RelayMessage> messages) override {
    std::vector<RelayMessage> stamped(messages.begin(), messages.end());
    for (RelayMessage& message : stamped) message.node = node_;
    return backend_.Relay(stamped);
  }

  std::unique_ptr<Subscription> Listen(const std::string& channel, Listener listener) override {
    return watches_.Subscribe(channel, [listener = std::move(listener)](const auto& update) {
      if (update->message) listener(*update->message);
    });
  }

  std::unique_ptr<Subscription> Watch(const std::string& group, Watcher watcher,
                                      const Viewer* viewer) {
    if (ValidateName("group name", group).ok())
      return watches_.Subscribe(group, std::move(watcher), viewer);
    // Such a group is empty for ever, and its name could break the feed that all watches share.
    watcher(std::make_shared<const Update>(Update{.snapshot = true}));
    return std::make_unique<Subscription>();
  }

  Member Stamped(Member member) const {
    member.node = node_;
    member.host = HasLoopback(member) ? host_ : 0;
    member.problem.clear();
    if (member.ports.size() == 1 && member.ports.front() == PortAddress{member.address})
      member.ports = {};
    return member;
  }

  Backend& backend_;
  const std::string node_;
  const uint64_t host_;
  Registration registration_;
  Watches watches_;
  std::optional<NodeClaim> claim_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Directory>> OpenDirectory(Backend& backend, const std::string& node,
                                                         std::chrono::milliseconds lease,
                                                         uint64_t host) {
  RDMAD_RETURN_IF_ERROR(ValidateName("node name", node));
  RDMAD_RETURN_IF_ERROR(ValidateLeasePeriod(lease));
  return std::make_unique<LeasedDirectory>(backend, node, lease, host);
}

}  // namespace rdmad::directory
