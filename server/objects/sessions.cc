#include "server/objects/sessions.h"

#include <cstdlib>

#include "absl/strings/escaping.h"
#include "server/runtime/random.h"

namespace rdmad::resources {

Session Sessions::Add() {
  std::string secret(16, '\0');
  runtime::FillRandomly(secret.data(), secret.size());
  const std::lock_guard lock(mutex_);
  Session session{next_owner_++, absl::BytesToHexString(secret)};
  owners_.emplace(session.token, session.owner);
  return session;
}

void Sessions::Inherit(const Session& session) {
  const std::lock_guard lock(mutex_);
  owners_.emplace(session.token, session.owner);
}

void Sessions::Carry(Archive& archive) {
  const std::lock_guard lock(mutex_);
  archive(next_owner_);
}

void Sessions::Remove(const Session& session) {
  const std::lock_guard lock(mutex_);
  owners_.erase(session.token);
}

absl::StatusOr<OwnerId> Sessions::Find(const std::string& token) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = owners_.find(token); found != owners_.end()) return found->second;
  return absl::UnauthenticatedError(
      "the session has ended, or belongs to another daemon; open a new session");
}

size_t Sessions::size() const {
  const std::lock_guard lock(mutex_);
  return owners_.size();
}

}  // namespace rdmad::resources
