// What one caller sees of a group.
//
// A member is kept under a key. That is its name if an admin joined it, or if a rule shares the
// group. Otherwise it is NAME+OWNER, so that each owner has names of its own, which nobody else can
// take. '+' sorts before all the characters of a name, so the holders of one name are adjacent.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/directory/directory.h"

namespace rdmad::directory {

class GroupView;

inline constexpr char kOwnerMark = '+';

inline std::string_view NameIn(std::string_view key) { return key.substr(0, key.find(kOwnerMark)); }
inline bool IsPrivate(std::string_view key) {
  return key.find(kOwnerMark) != std::string_view::npos;
}
absl::Status ValidateKey(const std::string& key);

struct Viewer {
  std::string KeyOf(const std::string& name) const {
    return shared || owner.empty() ? name : name + kOwnerMark + owner;
  }
  bool Sees(const Member& stored) const;
  // Of two that it sees with one name, whether the name means the first.
  bool Prefers(const Member& stored, const Member& other) const;

  std::string owner;      // As in Member.
  bool shared = false;    // A rule lets it meet other owners here.
  bool sees_all = false;  // An admin who looks, rather than sends.
  // Whose members that rule admits. They may have joined before there was one.
  std::function<bool(const std::string& owner)> admits;
};

// All of these give members under their names.

// Null if it sees no change. `group` has had the update.
std::shared_ptr<const Update> ShowUpdate(const Viewer& viewer, const GroupView& group,
                                         const std::shared_ptr<const Update>& update);

absl::StatusOr<Member> Resolve(Directory& directory, const Viewer& viewer, const std::string& group,
                               const std::string& name);

// Those that it sees with these names, under another key than it would give them. A failure gives
// none.
std::vector<Member> OtherHolders(Directory& directory, const Viewer& viewer,
                                 const std::string& group, std::span<const Member> members);

// As Directory::ListMembers, but these keep their keys, for the next call's `after`. One who sees
// all gets every holder of a name.
absl::StatusOr<std::vector<Member>> ListMembers(Directory& directory, const Viewer& viewer,
                                                const std::string& group, std::string after,
                                                size_t limit);

inline Member UnderItsName(Member stored) {
  stored.name.resize(NameIn(stored.name).size());
  return stored;
}

}  // namespace rdmad::directory
