#include "server/endpoints/owners.h"

#include "absl/strings/str_cat.h"

namespace rdmad::endpoints {

Owners::Owners(resources::Resources& resources, Memberships& memberships)
    : resources_(resources), memberships_(memberships) {
  // With no account, neither can be refused.
  resources_.objects().AddOwner(resources::kOperator, "operator").IgnoreError();
  resources_.objects().AddOwner(resources::kDaemon, "daemon").IgnoreError();
  memberships_.AddOwner(resources::kOperator);
}

absl::StatusOr<resources::Session> Owners::Open(const std::string& client,
                                                const access::Principal* who) {
  resources::Session session = sessions_.Add();
  const std::string description = absl::StrCat("session ", session.owner, " (", client, ")");
  const auto account = who != nullptr ? resources_.accounts().Of(*who) : nullptr;
  if (absl::Status added = resources_.objects().AddOwner(session.owner, description, account);
      !added.ok()) {
    sessions_.Remove(session);
    return added;
  }
  memberships_.AddOwner(session.owner);
  return session;
}

void Owners::Close(const resources::Session& session) {
  resources_.objects().RemoveOwner(session.owner);
  memberships_.RemoveOwner(session.owner);
  sessions_.Remove(session);
}

}  // namespace rdmad::endpoints
