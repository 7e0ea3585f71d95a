#include "server/directory/memberships.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/validation.h"

namespace rdmad::directory {
namespace {

absl::Status OwnerGone() {
  return absl::FailedPreconditionError("the session has ended; open a new one and join again");
}

Member Identified(const std::string& name, uint64_t incarnation) {
  return {.name = name, .address = {.incarnation = incarnation}};
}

}  // namespace

absl::Status ValidateClientGroup(const std::string& group) {
  RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
  if (group != kNodesGroup) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("group ", Quote(group), " is the daemons' own; choose another name"));
}

void Memberships::AddOwner(uint64_t owner) {
  const std::lock_guard lock(mutex_);
  owners_.try_emplace(owner);
}

void Memberships::RemoveOwner(uint64_t owner) {
  std::unique_lock lock(mutex_);
  const auto removed = owners_.extract(owner);
  lock.unlock();
  if (removed.empty()) return;
  for (const auto& [group, incarnations] : removed.mapped()) {
    std::vector<Member> members;
    members.reserve(incarnations.size());
    for (const auto& [name, incarnation] : incarnations) {
      members.push_back(Identified(name, incarnation));
    }
    directory_.Leave(group, members);
  }
}

std::vector<absl::Status> Memberships::Join(uint64_t owner, const std::string& group,
                                            std::span<const Member> members, bool own_endpoints) {
  std::vector<absl::Status> results(members.size(),
                                    HasOwner(owner) ? ValidateClientGroup(group) : OwnerGone());
  std::vector<Member> valid;
  for (size_t i = 0; i < members.size(); ++i) {
    results[i].Update(ValidateMember(members[i]));
    if (!own_endpoints) results[i].Update(ValidateClientQkey(members[i].address.qkey));
    if (results[i].ok()) valid.push_back(members[i]);
  }
  if (valid.empty()) return results;
  MergeResults(results, directory_.Join(group, valid));

  std::vector<Member> joined;
  for (size_t i = 0; i < members.size(); ++i) {
    if (results[i].ok()) {
      joined.push_back(Identified(members[i].name, members[i].address.incarnation));
    }
  }
  if (!Record(owner, group, joined)) {
    directory_.Leave(group, joined);
    for (absl::Status& result : results) result.Update(OwnerGone());
  }
  return results;
}

std::vector<absl::Status> Memberships::Leave(uint64_t owner, const std::string& group,
                                             std::span<const Member> members) {
  std::vector<Member> leaving;
  const auto forget = [&](Incarnations& joined, const Member& member) {
    const auto found = joined.find(member.name);
    if (found == joined.end()) {
      return absl::NotFoundError(
          absl::StrCat("the caller has not joined ", Quote(member.name), " to group ", Quote(group),
                       "; only the session that joined a member can remove it"));
    }
    if (member.address.incarnation != 0 && member.address.incarnation != found->second) {
      return absl::FailedPreconditionError(absl::StrCat(Quote(member.name), " now has incarnation ",
                                                        found->second,
                                                        "; give that one, or 0 for any"));
    }
    leaving.push_back(Identified(member.name, found->second));
    joined.erase(found);
    return absl::OkStatus();
  };

  std::vector<absl::Status> results(members.size(), OwnerGone());
  {
    const std::lock_guard lock(mutex_);
    const auto groups = owners_.find(owner);
    if (groups == owners_.end()) return results;
    Incarnations& joined = groups->second[group];
    for (size_t i = 0; i < members.size(); ++i) results[i] = forget(joined, members[i]);
    if (joined.empty()) groups->second.erase(group);
  }
  if (!leaving.empty()) directory_.Leave(group, leaving);
  return results;
}

absl::Status Memberships::Leave(uint64_t owner, const std::string& group, const std::string& name,
                                uint64_t incarnation) {
  const Member member = Identified(name, incarnation);
  return Leave(owner, group, {&member, 1}).front();
}

bool Memberships::HasOwner(uint64_t owner) {
  const std::lock_guard lock(mutex_);
  return owners_.contains(owner);
}

bool Memberships::Record(uint64_t owner, const std::string& group,
                         std::span<const Member> members) {
  const std::lock_guard lock(mutex_);
  const auto groups = owners_.find(owner);
  if (groups == owners_.end()) return false;
  for (const Member& member : members) {
    groups->second[group][member.name] = member.address.incarnation;
  }
  return true;
}

}  // namespace rdmad::directory
