#pragma once

#include <string>

#include "server/endpoints/memberships.h"
#include "server/objects/resources.h"
#include "server/objects/sessions.h"

namespace rdmad::endpoints {

// Starts and ends sessions, in everything that an owner can hold. Safe from any thread.
class Owners {
 public:
  Owners(resources::Resources& resources, Memberships& memberships);
  // So that the operator's members leave, and do not expire.
  ~Owners() { memberships_.RemoveOwner(resources::kOperator); }

  const resources::Sessions& sessions() const { return sessions_; }

  // `client` describes it to an operator, as in "uid 1000, pid 42". Without `who` it has no quotas.
  absl::StatusOr<resources::Session> Open(const std::string& client, const access::Principal* who,
                                          pid_t pid = 0);

  // Deletes its objects and has its members leave, which may wait for the directory.
  void Close(const resources::Session& session);

 private:
  resources::Resources& resources_;
  Memberships& memberships_;
  resources::Sessions sessions_;
};

}  // namespace rdmad::endpoints
