#include "server/directory/viewer.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/group_view.h"
#include "server/directory/validation.h"

namespace rdmad::directory {
namespace {

constexpr size_t kPage = 1000;
// Up to so many names are looked up one by one, and for more the group is listed.
constexpr size_t kMostLookups = 64;

// Under private keys, whoever may see them.
absl::StatusOr<std::vector<Member>> PrivateHolders(Directory& directory, const std::string& group,
                                                   const std::string& name) {
  std::vector<Member> holders;
  for (size_t limit = 4;; limit = kPage) {
    RDMAD_ASSIGN_OR_RETURN(
        auto page,
        directory.ListMembers(group, holders.empty() ? name : holders.back().name, limit));
    std::erase_if(page, [&](const Member& each) { return NameIn(each.name) != name; });
    holders.insert(holders.end(), page.begin(), page.end());
    if (page.size() < limit) return holders;
  }
}

// Those that are not under the viewer's own key for that name. It need not see them.
absl::StatusOr<std::vector<Member>> UnderOtherKeys(Directory& directory, const Viewer& viewer,
                                                   const std::string& group,
                                                   const std::string& name) {
  if (viewer.KeyOf(name) == name) return PrivateHolders(directory, group, name);
  absl::StatusOr<Member> shared = directory.Resolve(group, name);
  if (absl::IsNotFound(shared.status())) return std::vector<Member>();
  RDMAD_RETURN_IF_ERROR(shared.status());
  return std::vector{*std::move(shared)};
}

std::string HowToShare(const std::string& group, const std::string& owners) {
  return absl::StrCat("to let owners meet, add a rule to every host's config: [[groups]] name = ",
                      Quote(group), " join = [", owners, "]");
}

}  // namespace

absl::Status ValidateKey(const std::string& key) {
  const size_t mark = key.find(kOwnerMark);
  RDMAD_RETURN_IF_ERROR(ValidateName("member name", key.substr(0, mark)));
  if (mark == std::string::npos) return absl::OkStatus();
  return ValidateOwner(key.substr(mark + 1));
}

bool Viewer::Sees(const Member& stored) const {
  return sees_all || stored.owner == owner ||
         (shared && (!IsPrivate(stored.name) || (admits && admits(stored.owner))));
}

bool Viewer::Prefers(const Member& stored, const Member& other) const {
  const std::string own_key = KeyOf(std::string(NameIn(stored.name)));
  const auto rank = [&](const Member& member) {
    return std::tuple(member.name != own_key, member.owner != owner, std::string_view(member.name));
  };
  return rank(stored) < rank(other);
}

std::shared_ptr<const Update> ShowUpdate(const Viewer& viewer, const GroupView& group,
                                         const std::shared_ptr<const Update>& update) {
  const auto seen = [&](const Change& change) { return viewer.Sees(change.member); };
  if (!group.has_had_private_keys() && std::ranges::all_of(update->changes, seen)) return update;

  Update shown{update->snapshot, {}, update->cursor, update->refusal};
  for (const Change& change : update->changes) {
    if (!seen(change)) continue;
    const Member* rival = nullptr;
    group.ForEachHolder(std::string(NameIn(change.member.name)), [&](const Member& other) {
      if (other.name != change.member.name && viewer.Sees(other) &&
          (rival == nullptr || viewer.Prefers(other, *rival))) {
        rival = &other;
      }
    });
    if (rival != nullptr && viewer.Prefers(*rival, change.member)) continue;
    if (rival != nullptr && change.kind == Change::Kind::kLeft) {
      shown.changes.push_back({Change::Kind::kJoined, UnderItsName(*rival)});
    } else {
      shown.changes.push_back({change.kind, UnderItsName(change.member), change.expired});
    }
  }
  if (shown.changes.empty() && !shown.snapshot) return nullptr;
  return std::make_shared<const Update>(std::move(shown));
}

absl::StatusOr<Member> Resolve(Directory& directory, const Viewer& viewer, const std::string& group,
                               const std::string& name) {
  RDMAD_RETURN_IF_ERROR(ValidateName("member name", name));
  const absl::StatusOr<Member> own = directory.Resolve(group, viewer.KeyOf(name));
  if (own.ok() && viewer.Sees(*own)) return UnderItsName(*own);
  if (!own.ok() && (!absl::IsNotFound(own.status()) || group == kNodesGroup)) return own.status();

  RDMAD_ASSIGN_OR_RETURN(std::vector<Member> others,
                         UnderOtherKeys(directory, viewer, group, name));
  const Member* best = nullptr;
  for (const Member& other : others) {
    if (viewer.Sees(other) && (best == nullptr || viewer.Prefers(other, *best))) best = &other;
  }
  if (best != nullptr) return UnderItsName(*best);
  if (viewer.shared) return own.status();
  if (!viewer.owner.empty()) {  // It must not learn whether another has that name.
    return absl::NotFoundError(absl::StrCat(
        "group ", Quote(group), " has no member ", Quote(name), " that belongs to ", viewer.owner,
        "; start it, or ", HowToShare(group, Quote(viewer.owner) + ", \"ITS OWNER\"")));
  }
  if (own.ok()) others.push_back(*own);
  if (others.empty()) return own.status();
  return absl::NotFoundError(absl::StrCat(Quote(name), " of group ", Quote(group), " belongs to ",
                                          others.front().owner, "; ",
                                          HowToShare(group, Quote(others.front().owner))));
}

std::vector<Member> OtherHolders(Directory& directory, const Viewer& viewer,
                                 const std::string& group, std::span<const Member> members) {
  std::vector<Member> holders;
  if (viewer.owner.empty() && !viewer.shared) return holders;
  const auto note = [&](const std::vector<Member>& candidates, const auto& is_wanted) {
    for (const Member& each : candidates) {
      const std::string name(NameIn(each.name));
      if (viewer.Sees(each) && each.name != viewer.KeyOf(name) && is_wanted(name))
        holders.push_back(UnderItsName(each));
    }
  };
  if (members.size() <= kMostLookups) {
    for (const Member& member : members) {
      const auto others = UnderOtherKeys(directory, viewer, group, member.name);
      if (!others.ok()) break;
      note(*others, [](const std::string&) { return true; });
    }
    return holders;
  }
  std::set<std::string_view> names;
  for (const Member& member : members) names.insert(member.name);
  for (std::string after;;) {
    const auto page = directory.ListMembers(group, after, kPage);
    if (page.ok()) note(*page, [&](const std::string& name) { return names.contains(name); });
    if (!page.ok() || page->size() < kPage) return holders;
    after = page->back().name;
  }
}

absl::StatusOr<std::vector<Member>> ListMembers(Directory& directory, const Viewer& viewer,
                                                const std::string& group, std::string after,
                                                size_t limit) {
  if (viewer.sees_all) return directory.ListMembers(group, after, limit);
  const std::string listed(NameIn(after));
  std::vector<Member> seen;
  for (size_t batch = std::min(limit, kPage) + 1;; batch = kPage) {
    RDMAD_ASSIGN_OR_RETURN(const auto page, directory.ListMembers(group, after, batch));
    for (const Member& member : page) {
      const bool same_name = !seen.empty() && NameIn(seen.back().name) == NameIn(member.name);
      if (!same_name && seen.size() == limit) return seen;
      if (!viewer.Sees(member) || NameIn(member.name) == listed) continue;
      if (!same_name) {
        seen.push_back(member);
      } else if (viewer.Prefers(member, seen.back())) {
        seen.back() = member;
      }
    }
    if (page.size() < batch) return seen;
    after = page.back().name;
  }
}

}  // namespace rdmad::directory
