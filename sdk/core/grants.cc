#include "sdk/core/grants.h"

namespace rdmad::core {

void Grants::Detach(const Error& cause) {
  backend_ = nullptr;
  for (const auto& [request, sharing] : std::exchange(sharing_, {})) {
    if (const Answer answer = sharing.answer.lock()) answer->emplace(cause, Token());
  }
  grants_.clear();
}

Error Grants::Share(std::span<std::byte> memory, uint32_t access, uint64_t peer,
                    uint32_t lifetime_ms, Answer& answer) {
  Buffer shared;
  if (!backend_->FindShared(memory.data(), memory.size(), shared)) {
    return {RDMAD_INVALID_ARGUMENT,
            "the daemon cannot reach that memory; share all or part of one buffer that this "
            "endpoint has allocated or adopted since it last opened"};
  }
  backend_->Post({.user_data = ++last_request_,
                  .region = shared.region(),
                  .offset = shared.offset(),
                  .peer = peer,
                  .length = lifetime_ms,
                  .immediate = access,
                  .opcode = rings::Opcode::kShare,
                  .tag = memory.size()});
  answer = std::make_shared<Answer::element_type>();
  sharing_[last_request_] = {std::move(shared), lifetime_ms, answer};
  return {};
}

void Grants::OnCompletion(const rings::Completion& completion) {
  if (completion.opcode == rings::Opcode::kShare) return OnShared(completion);
  grants_.erase(completion.user_data);
}

void Grants::OnShared(const rings::Completion& completion) {
  Sharing sharing = std::move(sharing_.extract(completion.user_data).mapped());
  const Answer answer = sharing.answer.lock();
  if (completion.status != 0) {
    if (answer != nullptr) answer->emplace(ExplainCompletion(completion, true, ""), Token());
    return;
  }
  const Token token{backend_->info().address.incarnation, completion.grant()};
  grants_[token.key.generation] = {std::move(sharing.memory), token};
  if (answer == nullptr) return Revoke(token);
  answer->emplace(Error(), token);
  if (sharing.lifetime_ms == 0) return;
  grants_[token.key.generation].expires_at =
      Clock::now() + std::chrono::milliseconds(sharing.lifetime_ms);
  sweep_.Start();
}

// The engine refuses an expired grant by itself. This gives back its buffer and its quota.
void Grants::RevokeExpired() {
  const Clock::time_point now = Clock::now();
  for (const auto& [generation, grant] : grants_) {
    if (grant.expires_at <= now) Revoke(grant.token);
    if (grant.expires_at != Clock::time_point::max()) sweep_.Start();
  }
}

bool Grants::Holds(const Token& token) const {
  const auto found = grants_.find(token.key.generation);
  return found != grants_.end() && found->second.token.incarnation == token.incarnation &&
         found->second.token.key.secret == token.key.secret;
}

void Grants::Revoke(const Token& token) {
  const uint64_t generation = token.key.generation;
  if (!Holds(token) || std::exchange(grants_[generation].revoking, true)) return;
  backend_->Post({.user_data = generation, .opcode = rings::Opcode::kRevoke, .tag = generation});
}

void Grants::RevokeAll() {
  for (const auto& [generation, grant] : grants_) Revoke(grant.token);
  for (auto& [request, sharing] : sharing_) {
    if (const Answer answer = std::exchange(sharing.answer, {}).lock())
      answer->emplace(ClosedError(), Token());
  }
}

}  // namespace rdmad::core
