#include "server/endpoints/owners.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"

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
  absl::Status added = Add({session, absl::StrCat("session ", session.owner, " (", client, ")"),
                            who != nullptr ? std::optional(*who) : std::nullopt,
                            ProgramOf(who != nullptr ? AccountOf(*who) : client, pid)});
  if (added.ok()) return session;
  sessions_.Remove(session);
  return added;
}

absl::Status Owners::Add(const Record& record) {
  const auto account = record.who ? resources_.accounts().Of(*record.who) : nullptr;
  RDMAD_RETURN_IF_ERROR(resources_.objects().AddOwner(record.session.owner, record.description,
                                                      account, record.program));
  memberships_.AddOwner(record.session.owner);
  const std::lock_guard lock(mutex_);
  records_[record.session.token] = record;
  return absl::OkStatus();
}

void Owners::Close(const resources::Session& session) {
  resources_.objects().RemoveOwner(session.owner);
  memberships_.RemoveOwner(session.owner);
  sessions_.Remove(session);
  const std::lock_guard lock(mutex_);
  records_.erase(session.token);
}

void Owners::Carry(Archive& archive) {
  std::unique_lock lock(mutex_);
  const auto records = archive.Value(records_);
  lock.unlock();
  archive(sessions_);
  if (!archive.loading()) return;
  for (const auto& [token, record] : records) {
    sessions_.Inherit(record.session);
    Add(record).IgnoreError();  // Quotas are waived now.
    unclaimed_.insert(token);
  }
}

std::optional<resources::Session> Owners::Claim(const std::string& token,
                                                const access::Principal& who) {
  const std::lock_guard lock(mutex_);
  if (!unclaimed_.contains(token)) return std::nullopt;
  const Record& record = records_.at(token);
  if (!record.who || AccountOf(*record.who) != AccountOf(who)) return std::nullopt;
  unclaimed_.erase(token);
  return record.session;
}

void Owners::CloseUnclaimed() {
  constexpr std::chrono::seconds kTimeToClaim{10};
  std::unique_lock lock(mutex_);
  if (!claims_end_) claims_end_ = os::Clock::now() + kTimeToClaim;
  if (os::Clock::now() < *claims_end_) return;
  std::vector<resources::Session> ended;
  for (const std::string& token : std::exchange(unclaimed_, {}))
    ended.push_back(records_.at(token).session);
  lock.unlock();
  for (const resources::Session& session : ended) Close(session);
}

}  // namespace rdmad::endpoints
