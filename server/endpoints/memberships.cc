#include "server/endpoints/memberships.h"

#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/validation.h"

namespace rdmad::endpoints {
namespace {

absl::Status OwnerGone() {
  return absl::FailedPreconditionError("the session has ended; open a new one and join again");
}

directory::Member Identified(const std::string& name, uint64_t incarnation) {
  return {.name = name, .address = {.incarnation = incarnation}};
}

}  // namespace

absl::Status ValidateClientGroup(const std::string& group) {
  RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
  if (group != directory::kNodesGroup) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("group ", Quote(group), " is the daemons' own; choose another name"));
}

directory::Member Memberships::Batch::Stored(Member member) const {
  member.name = viewer.KeyOf(member.name);
  member.owner = viewer.owner;
  return member;
}

directory::Member Memberships::Joined::Release(const std::string& name) const {
  batch->charge.Remove(access::Quota::kMembers);
  return batch->Stored(Identified(name, incarnation));
}

Memberships::Memberships(directory::Directory& directory, const access::GroupRules& rules,
                         access::Accounts& accounts)
    : directory_(directory), rules_(rules), accounts_(accounts) {
  directory_.OnDisplaced(std::bind_front(&Memberships::OnDisplaced, this));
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
  for (const auto& [group, names] : removed.mapped()) {
    std::vector<Member> members;
    members.reserve(names.size());
    for (const auto& [name, joined] : names) members.push_back(joined.Release(name));
    directory_.Leave(group, members);
  }
}

absl::StatusOr<std::shared_ptr<Memberships::Batch>> Memberships::Admit(uint64_t owner,
                                                                       const access::Principal& who,
                                                                       const std::string& group,
                                                                       size_t members) {
  if (const std::lock_guard lock(mutex_); !owners_.contains(owner)) return OwnerGone();
  RDMAD_RETURN_IF_ERROR(ValidateClientGroup(group));
  auto batch = std::make_shared<Batch>(Batch{who});
  RDMAD_ASSIGN_OR_RETURN(batch->viewer, rules_.Admit(who, group, /*joins=*/true));
  batch->charge = access::Charge(accounts_.Of(who));
  RDMAD_ASSIGN_OR_RETURN(batch->group_hold, batch->charge.account()->HoldGroup(group));
  RDMAD_RETURN_IF_ERROR(batch->charge.Add(access::Quota::kMembers, members));
  return batch;
}

std::vector<absl::Status> Memberships::Join(uint64_t owner, const access::Principal& who,
                                            const std::string& group,
                                            std::span<const Member> members, Stop stop) {
  const uint64_t rules_version = rules_.version();
  const absl::StatusOr<std::shared_ptr<Batch>> admitted = Admit(owner, who, group, members.size());
  std::vector<absl::Status> results(members.size(), admitted.status());
  if (!admitted.ok()) return results;
  Batch& batch = **admitted;
  batch.stop = std::move(stop);

  // The rules may have changed since its present holder joined.
  std::map<std::string, Member> holders;
  for (const Member& holder : OtherHolders(directory_, batch.viewer, group, members))
    holders.emplace(holder.name, holder);
  std::vector<Member> valid;
  for (size_t i = 0; i < members.size(); ++i) {
    results[i].Update(ValidateName("member name", members[i].name));
    results[i].Update(ValidateMember(members[i]));
    if (!batch.stop) results[i].Update(ValidateClientQkey(members[i].address.qkey));
    if (const auto holder = holders.find(members[i].name); holder != holders.end())
      results[i].Update(NameTaken(group, holder->second));
    if (results[i].ok()) valid.push_back(batch.Stored(members[i]));
  }
  if (valid.empty()) return results;
  directory::MergeResults(results, directory_.Join(group, valid));

  std::vector<Member> joined;
  for (size_t i = 0; i < members.size(); ++i) {
    if (results[i].ok())
      joined.push_back(batch.Stored(Identified(members[i].name, members[i].address.incarnation)));
  }
  batch.charge.Remove(access::Quota::kMembers, members.size() - joined.size());
  if (!Record(owner, group, *admitted, joined)) {
    directory_.Leave(group, joined);
    for (absl::Status& result : results) result.Update(OwnerGone());
  }
  if (rules_.version() != rules_version) ApplyRules();
  return results;
}

void Memberships::Replace(uint64_t owner, const std::string& group, const Member& member) {
  std::unique_lock lock(mutex_);
  const auto groups = owners_.find(owner);
  const Joined* joined = groups != owners_.end() ? Find(groups->second, group, member) : nullptr;
  if (joined == nullptr) return;
  const Member stored = joined->batch->Stored(member);
  lock.unlock();
  directory_.Replace(group, stored);
}

std::vector<absl::Status> Memberships::Leave(uint64_t owner, const std::string& group,
                                             std::span<const Member> members) {
  std::vector<Member> leaving;
  const auto forget = [&](Names& joined, const Member& member) {
    const auto found = joined.find(member.name);
    if (found == joined.end()) {
      return absl::NotFoundError(
          absl::StrCat("the caller has not joined ", Quote(member.name), " to group ", Quote(group),
                       "; only the session that joined a member can remove it"));
    }
    if (member.address.incarnation != 0 &&
        member.address.incarnation != found->second.incarnation) {
      return absl::FailedPreconditionError(absl::StrCat(Quote(member.name), " now has incarnation ",
                                                        found->second.incarnation,
                                                        "; give that one, or 0 for any"));
    }
    leaving.push_back(found->second.Release(member.name));
    joined.erase(found);
    return absl::OkStatus();
  };

  std::vector<absl::Status> results(members.size(), OwnerGone());
  {
    const std::lock_guard lock(mutex_);
    const auto groups = owners_.find(owner);
    if (groups == owners_.end()) return results;
    Names& joined = groups->second[group];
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

void Memberships::ApplyRules() {
  std::map<std::string, std::vector<Member>> leaving;
  std::unique_lock lock(mutex_);
  for (auto& [owner, groups] : owners_) {
    for (auto& [group, names] : groups) {
      std::map<const Batch*, bool> allowed;
      for (auto next = names.begin(); next != names.end();) {
        const auto at = next++;
        const Batch& batch = *at->second.batch;
        const auto [verdict, is_new] = allowed.try_emplace(&batch);
        if (is_new) verdict->second = rules_.Admit(batch.who, group, /*joins=*/true).ok();
        if (verdict->second) continue;
        if (batch.stop) batch.stop(rings::Failure::kNotAllowed);
        leaving[group].push_back(at->second.Release(at->first));
        names.erase(at);
      }
    }
  }
  lock.unlock();
  for (const auto& [group, members] : leaving) directory_.Leave(group, members);
}

bool Memberships::Record(uint64_t owner, const std::string& group,
                         const std::shared_ptr<Batch>& batch, std::span<const Member> stored) {
  const std::lock_guard lock(mutex_);
  const auto groups = owners_.find(owner);
  if (groups == owners_.end()) return false;
  for (const Member& member : stored)
    groups->second[group][UnderItsName(member).name] = {member.address.incarnation, batch};
  return true;
}

const Memberships::Joined* Memberships::Find(const Groups& groups, const std::string& group,
                                             const Member& member) {
  const auto names = groups.find(group);
  if (names == groups.end()) return nullptr;
  const auto found = names->second.find(member.name);
  return found != names->second.end() && found->second.incarnation == member.address.incarnation
             ? &found->second
             : nullptr;
}

void Memberships::OnDisplaced(const std::string& group, const Member& stored) {
  const Member member = UnderItsName(stored);
  const std::lock_guard lock(mutex_);
  for (const auto& [owner, groups] : owners_) {
    const Joined* joined = Find(groups, group, member);
    if (joined != nullptr && joined->batch->stop && joined->batch->viewer.owner == stored.owner)
      joined->batch->stop(rings::Failure::kNameTaken);
  }
}

void Memberships::Carry(Archive& archive, const std::function<Stop(uint64_t)>& stop_of) {
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<uint64_t, std::string>> places;
  for (const auto& [owner, groups] : owners_) {
    for (const auto& [group, names] : groups) places.emplace_back(owner, group);
  }
  archive(places);
  for (const auto& [owner, group] : places)
    CarryNames(archive, group, owners_[owner][group], stop_of);
}

void Memberships::CarryNames(Archive& archive, const std::string& group, Names& names,
                             const std::function<Stop(uint64_t)>& stop_of) {
  using Members = std::vector<std::pair<std::string, uint64_t>>;
  std::map<std::shared_ptr<Batch>, Members> by_batch;
  for (const auto& [name, joined] : names)
    by_batch[joined.batch].emplace_back(name, joined.incarnation);
  std::vector<std::pair<std::shared_ptr<Batch>, Members>> batches(by_batch.begin(), by_batch.end());
  batches.resize(archive.Count(batches.size()));
  for (auto& [batch, members] : batches) {
    if (archive.loading()) batch = std::make_shared<Batch>();
    archive(batch->who, batch->viewer.owner, batch->viewer.shared, members);
    const bool is_endpoint = archive.Value(batch->stop != nullptr);
    if (!archive.loading() || !archive.ok()) continue;
    // Quotas are waived now.
    batch->charge = access::Charge(accounts_.Of(batch->who));
    batch->charge.Add(access::Quota::kMembers, members.size()).IgnoreError();
    batch->group_hold = batch->charge.account()->HoldGroup(group).value_or(nullptr);
    if (is_endpoint) batch->stop = stop_of(members.front().second);
    for (auto& [name, incarnation] : members) names[std::move(name)] = {incarnation, batch};
  }
}

}  // namespace rdmad::endpoints
