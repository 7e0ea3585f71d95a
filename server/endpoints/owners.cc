#include "server/endpoints/owners.h"

#include "absl/strings/str_cat.h"

namespace rdmad::endpoints {

Owners::Owners(resources::Manager& manager, directory::Memberships& memberships)
    : manager_(manager), memberships_(memberships) {
  manager_.AddOwner(resources::kOperator, "operator");
  manager_.AddOwner(resources::kDaemon, "daemon");
  memberships_.AddOwner(resources::kOperator);
}

resources::Session Owners::Open(const std::string& client) {
  resources::Session session = sessions_.Add();
  manager_.AddOwner(session.owner, absl::StrCat("session ", session.owner, " (", client, ")"));
  memberships_.AddOwner(session.owner);
  return session;
}

void Owners::Close(const resources::Session& session) {
  manager_.RemoveOwner(session.owner);
  memberships_.RemoveOwner(session.owner);
  sessions_.Remove(session);
}

}  // namespace rdmad::endpoints
