#include "server/endpoints/owners.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace rdmad::endpoints {
namespace {

resources::Program ProgramOf(std::string user, pid_t pid) {
  std::string command;
  if (pid != 0) std::getline(std::ifstream(absl::StrCat("/proc/", pid, "/comm")), command);
  // A process can give itself any bytes as its name.
  std::ranges::replace_if(
      command, [](char c) { return !absl::ascii_isprint(c); }, '?');
  return {std::move(user), static_cast<uint32_t>(pid), command};
}

}  // namespace

Owners::Owners(resources::Resources& resources, Memberships& memberships)
    : resources_(resources), memberships_(memberships) {
  // With no account, neither can be refused.
  resources_.objects()
      .AddOwner(resources::kOperator, "operator", nullptr, {"operator"})
      .IgnoreError();
  resources_.objects()
      .AddOwner(resources::kDaemon, "daemon", nullptr, ProgramOf("daemon", getpid()))
      .IgnoreError();
  memberships_.AddOwner(resources::kOperator);
}

absl::StatusOr<resources::Session> Owners::Open(const std::string& client,
                                                const access::Principal* who, pid_t pid) {
  resources::Session session = sessions_.Add();
  const std::string description = absl::StrCat("session ", session.owner, " (", client, ")");
  const auto account = who != nullptr ? resources_.accounts().Of(*who) : nullptr;
  if (absl::Status added =
          resources_.objects().AddOwner(session.owner, description, account,
                                        ProgramOf(who != nullptr ? AccountOf(*who) : client, pid));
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
