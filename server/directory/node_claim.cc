#include "server/directory/node_claim.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::directory {
namespace {

constexpr std::chrono::seconds kContestLease{5};
constexpr std::chrono::seconds kEchoTime{3};

// Naming the holder keeps a daemon that has lost the name from answering for it.
std::string QuestionPrefix(uint64_t holder) { return absl::StrCat("ask-", holder, "-"); }
std::string AnswerTo(const std::string& question) { return "alive-" + question; }

}  // namespace

NodeClaim::NodeClaim(Backend& backend, Registration& registration, Watches& watches,
                     const std::string& node)
    : backend_(backend),
      registration_(registration),
      group_(kContestPrefix + node),
      subscription_(watches.Subscribe(group_, [this](const auto& update) { Hear(*update); })),
      answerer_([this](const std::stop_token& stop) { RunAnswers(stop); }) {}

absl::Status NodeClaim::Claim(const Member& member) {
  {
    const std::lock_guard lock(mutex_);
    self_ = member;
  }
  // The holder can change while it is asked; the next one is asked in turn.
  for (int attempt = 0; attempt < 3; ++attempt) {
    absl::Status joined = registration_.Join(kNodesGroup, {&member, 1}).front();
    if (!absl::IsAlreadyExists(joined)) return joined;
    const absl::StatusOr<Member> holder = backend_.Resolve(kNodesGroup, member.name);
    if (absl::IsNotFound(holder.status())) continue;
    RDMAD_RETURN_IF_ERROR(holder.status());
    // A Leave of ours that was lost is undone by the repair that follows it.
    if (holder->address.incarnation == member.address.incarnation) break;
    RDMAD_RETURN_IF_ERROR(Contest(member, holder->address.incarnation));
  }
  return absl::UnavailableError("the node's name is changing hands; trying again");
}

absl::Status NodeClaim::Contest(const Member& member, uint64_t holder) {
  const std::string question = absl::StrCat(QuestionPrefix(holder), NewIncarnation());
  RDMAD_ASSIGN_OR_RETURN(const Lease lease, Say(question, member));
  std::unique_lock lock(mutex_);
  // The holder's time starts once watches have brought the question round.
  const bool asked = changed_.wait_for(lock, kEchoTime, [&] { return said_.contains(question); });
  const bool alive = asked && changed_.wait_for(lock, kAnswerTime,
                                                [&] { return said_.contains(AnswerTo(question)); });
  lock.unlock();
  // Silence proves nothing if the directory has gone meanwhile.
  absl::Status unanswered = backend_.Resolve(group_, AnswerTo(question)).status();
  backend_.Revoke(lease.id).IgnoreError();  // It ends by itself.
  if (alive || unanswered.ok()) {
    return absl::AlreadyExistsError(absl::StrCat("another live daemon has the node name ",
                                                 Quote(member.name),
                                                 "; give each its own --node, or stop that one"));
  }
  if (!absl::IsNotFound(unanswered)) return unanswered;
  if (!asked) return absl::UnavailableError("the directory's watches are slow; trying again");
  spdlog::info("the last daemon named {} does not answer; taking the name back", member.name);
  return backend_.Evict(member.name, holder);
}

absl::StatusOr<Lease> NodeClaim::Say(const std::string& words, Member member) {
  member.name = words;
  RDMAD_ASSIGN_OR_RETURN(const Lease lease, backend_.Grant(kContestLease));
  RDMAD_ASSIGN_OR_RETURN(const std::vector<absl::Status> results,
                         backend_.Join(lease.id, group_, {&member, 1}, Takeover::kIfEqual));
  RDMAD_RETURN_IF_ERROR(results.front());
  return lease;
}

void NodeClaim::Hear(const Update& update) {
  const std::lock_guard lock(mutex_);
  for (const Change& change : update.changes) {
    const std::string& name = change.member.name;
    if (change.kind == Change::Kind::kLeft) {
      said_.erase(name);
    } else if (said_.insert(name).second &&
               name.starts_with(QuestionPrefix(self_.address.incarnation))) {
      questions_.insert(name);
    }
  }
  changed_.notify_all();
}

void NodeClaim::RunAnswers(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !questions_.empty(); })) {
    const std::string question = *questions_.begin();
    const Member self = self_;
    lock.unlock();
    const absl::StatusOr<Lease> lease = Say(AnswerTo(question), self);
    lock.lock();
    const auto withdrawn = [&] { return !said_.contains(question); };
    if (!lease.ok() && !changed_.wait_for(lock, stop, kAnswerTime / 10, withdrawn) &&
        !stop.stop_requested()) {
      continue;
    }
    questions_.erase(question);
    if (lease.ok()) spdlog::warn("another daemon has asked for the node name {}", self.name);
  }
}

}  // namespace rdmad::directory
