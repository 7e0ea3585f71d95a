#include "server/directory/node_claim.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace rdmad::directory {
namespace {

constexpr char kQuestion[] = "is-alive";
constexpr char kAnswer[] = "alive";
constexpr std::chrono::seconds kEchoTime{3};
constexpr int kQuestions = 6;

// Naming the holder keeps a daemon that has lost the name from answering for it.
std::string QuestionPrefix(uint64_t holder) { return absl::StrCat(holder, "-"); }

}  // namespace

NodeClaim::NodeClaim(Backend& backend, Registration& registration, Relay& relay,
                     const std::string& node)
    : backend_(backend),
      registration_(registration),
      relay_(relay),
      node_(node),
      subscription_(relay.Listen(NodeChannel(node), std::bind_front(&NodeClaim::OnMessage, this))) {
}

void NodeClaim::Defend(uint64_t incarnation) {
  const std::lock_guard lock(mutex_);
  incarnation_ = incarnation;
}

absl::Status NodeClaim::Claim(const Member& member) {
  Defend(member.address.incarnation);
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
  std::unique_lock lock(mutex_);
  question_ = absl::StrCat(QuestionPrefix(holder), NewIncarnation());
  echoes_ = 0;
  answered_ = false;
  const RelayMessage question{NodeChannel(node_), kQuestion, question_};
  // Silence proves something only while the relay works, so only questions that come back count.
  const TimePoint give_up = std::chrono::steady_clock::now() + kEchoTime + kAnswerTime;
  while (!answered_ && echoes_ < kQuestions) {
    if (std::chrono::steady_clock::now() >= give_up)
      return absl::UnavailableError("the directory's watches are slow; trying again");
    lock.unlock();
    RDMAD_RETURN_IF_ERROR(relay_.Send({&question, 1}));
    lock.lock();
    changed_.wait_for(lock, kAnswerTime / kQuestions, [this] { return answered_; });
  }
  if (answered_) {
    return absl::AlreadyExistsError(absl::StrCat("another live daemon has the node name ",
                                                 Quote(member.name),
                                                 "; give each its own --node, or stop that one"));
  }
  lock.unlock();
  spdlog::info("the last daemon named {} does not answer; taking the name back", member.name);
  return backend_.Evict(member.name, holder);
}

void NodeClaim::OnMessage(const RelayMessage& message) {
  if (message.node != node_) return;
  const std::lock_guard lock(mutex_);
  if (message.payload == question_) {
    echoes_ += message.kind == kQuestion ? 1 : 0;
    answered_ |= message.kind == kAnswer;
    return changed_.notify_all();
  }
  if (message.kind != kQuestion || !message.payload.starts_with(QuestionPrefix(incarnation_)))
    return;
  if (std::exchange(logged_question_, message.payload) != message.payload)
    spdlog::warn("another daemon has asked for the node name {}", node_);
  answerers_.Post([this, answer = RelayMessage{message.channel, kAnswer, message.payload}] {
    relay_.Send({&answer, 1}).IgnoreError();  // The question will be repeated.
  });
}

}  // namespace rdmad::directory
