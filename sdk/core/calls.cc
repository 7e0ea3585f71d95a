#include "sdk/core/calls.h"

namespace rdmad::core {

void Calls::OnPosted(uint64_t number, uint64_t ticket, uint64_t callee) {
  Call& call = calls_[number];
  call.ticket = ticket;
  call.callee = callee;
  if (call.answer && call.answer->sender->peer.address.incarnation != callee)
    std::exchange(call.answer, std::nullopt)->origin->OnReleased();
  sweep_.Start();
}

void Calls::TakeReplies() {
  for (std::deque<Arrival>& replies = inbox_.replies(); !replies.empty();) {
    Arrival reply = std::move(replies.front());
    replies.pop_front();
    reply.MarkRead(true);
    const auto found = calls_.find(reply.envelope.tag);
    const bool wanted = found != calls_.end() && found->second.waiting() &&
                        (found->second.callee == reply.sender->peer.address.incarnation ||
                         found->second.callee == 0);
    // The application may ask for a later answer first, so this one must not hold that one's room.
    if (wanted && reply.SetAside()) {
      found->second.answer.emplace(std::move(reply));
      continue;
    }
    if (wanted) found->second.failure = ResourcesError("keep the answer");
    reply.origin->Recycle(reply);
    reply.origin->OnReleased();
  }
}

bool Calls::IsReady(Call& call) {
  if (call.ticket != 0 && !call.answer) {
    if (std::optional<Error> outcome = outbox_.outcomes().Claim(call.ticket)) {
      call.ticket = 0;
      if (*outcome) call.failure = *std::move(outcome);
    }
  }
  return !call.waiting();
}

size_t Calls::ListReady(std::span<uint64_t> numbers) {
  size_t count = 0;
  for (auto& [number, call] : calls_) {
    if (count == numbers.size()) break;
    if (IsReady(call)) numbers[count++] = number;
  }
  return count;
}

std::optional<Error> Calls::Claim(uint64_t number, rdmad_message& answer) {
  const auto found = calls_.find(number);
  if (found == calls_.end()) {
    return Error{RDMAD_INVALID_ARGUMENT, "that call has ended, or never was one; await each once"};
  }
  Call& call = found->second;
  if (!IsReady(call)) return std::nullopt;
  Error outcome = call.answer ? Error() : std::move(call.failure);
  if (call.answer) answer = inbox_.Hold(*std::move(call.answer));
  if (call.ticket != 0) outbox_.outcomes().Unwatch(call.ticket);
  calls_.erase(found);
  return outcome;
}

void Calls::Forget(uint64_t number) {
  const auto node = calls_.extract(number);
  if (!node) return;
  const Call& call = node.mapped();
  if (call.ticket != 0) outbox_.outcomes().Unwatch(call.ticket);
  if (call.answer) call.answer->origin->OnReleased();
}

void Calls::FailAll(const Error& reason) {
  for (auto& [number, call] : calls_) {
    if (call.waiting()) call.failure = reason.OfMessage(true);
  }
}

void Calls::Clear() {
  while (!calls_.empty()) Forget(calls_.begin()->first);
}

void Calls::Sweep() {
  std::map<uint64_t, Probe> earlier = std::exchange(probes_, {});
  std::map<uint64_t, Error> verdicts;
  for (auto& [number, call] : calls_) {
    if (!call.waiting()) continue;
    sweep_.Start();
    if (call.callee == 0 || !std::exchange(call.overdue, true)) continue;
    const auto [verdict, first] = verdicts.try_emplace(call.callee);
    if (first) verdict->second = Check(call.callee, earlier);
    if (verdict->second) call.failure = verdict->second.OfMessage(true);
  }
  for (const auto& [callee, probe] : earlier) outbox_.outcomes().Unwatch(probe.ticket);
}

Error Calls::Check(uint64_t callee, std::map<uint64_t, Probe>& earlier) {
  auto last = earlier.extract(callee);
  Probe& probe = probes_[callee] = last ? std::move(last.mapped()) : Probe();
  // It takes effect a sweep late: a callee that closes stops receiving before its answers have
  // left.
  if (probe.failure) return outbox_.expects_large_messages() ? Error() : probe.failure;
  if (probe.ticket != 0) {
    std::optional<Error> outcome = outbox_.outcomes().Claim(probe.ticket);
    if (!outcome) return {};
    probe = {.failure = *std::move(outcome)};
    probe.failure.text.resize(std::min(probe.failure.text.rfind(" ("), probe.failure.text.size()));
    if (probe.failure) return {};
  }
  probe.failure = outbox_.Post({.address = outbox_.AddressOf(callee)},
                               {.kind = rings::TagKind::kReply}, {}, probe.ticket);
  return {};
}

}  // namespace rdmad::core
