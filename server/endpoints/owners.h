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

  // A successor keeps each session until its client has had time to claim it.
  void Carry(Archive& archive);
  // Unset unless that session is unclaimed, and that user's.
  std::optional<resources::Session> Claim(const std::string& token, const access::Principal& who);
  // Call it now and then, from the time that clients can come.
  void CloseUnclaimed();

 private:
  struct Record {
    void Carry(Archive& archive) { archive(session, description, who, program); }

    resources::Session session;
    std::string description;
    std::optional<access::Principal> who;
    resources::Program program;
  };

  absl::Status Add(const Record& record);

  resources::Resources& resources_;
  Memberships& memberships_;
  resources::Sessions sessions_;
  std::mutex mutex_;                       // For the rest.
  std::map<std::string, Record> records_;  // By token.
  std::set<std::string> unclaimed_;
  std::optional<os::Clock::time_point> claims_end_;
};

}  // namespace rdmad::endpoints
