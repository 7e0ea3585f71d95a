// The stored format: keys and values. Every later release must read it; docs/etcd.md describes it.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "server/directory/directory.h"

namespace rdmad::etcd {

// Ours follow the prefix with a '+', which no prefix holds, so even nested prefixes share no key.
// A ',' ends the group's name: it is in no name and sorts before all their characters, so keys are
// in the order of groups and then of members.
class Keys {
 public:
  static absl::StatusOr<Keys> Under(std::string_view prefix);

  std::string Epoch() const { return prefix_ + "+epoch"; }

  // Each message replaces the last, and reaches its listeners as an event.
  std::string Channel(const std::string& channel) const { return prefix_ + "+relay/" + channel; }
  // Outlasts the node's record unless the node asks to leave; see roster.h.
  std::string Roster(const std::string& node) const { return prefix_ + "+roster/" + node; }
  std::string RosterEnd() const { return prefix_ + "+roster0"; }
  // The first key of the group. A Leave writes it along with its deletes, which tells watchers
  // that those were asked for.
  std::string LeaveMarker(const std::string& group) const { return members_ + group + ','; }
  std::string Member(const std::string& group, const std::string& name) const {
    return LeaveMarker(group) + name;
  }
  // Past the group's keys, and not past those of the next group.
  std::string GroupEnd(const std::string& group) const { return members_ + group + '-'; }
  // Where the groups that ListGroups hides begin.
  std::string Hidden() const;

  // The group and the name in a key from the range of members. Without a ',' both are empty.
  std::pair<std::string_view, std::string_view> Split(std::string_view key) const;

 private:
  explicit Keys(const std::string& prefix) : prefix_(prefix), members_(prefix + "+members/") {}

  std::string prefix_;
  std::string members_;
};

// The first key that sorts after `key`.
inline std::string After(const std::string& key) { return key + '\0'; }

// Equal members give equal bytes.
std::string EncodeRecord(const std::string& group, const directory::Member& member);

std::string EncodeMessage(const directory::RelayMessage& message);
// Unset if it is not one of ours.
std::optional<directory::RelayMessage> DecodeMessage(const std::string& channel,
                                                     const std::string& value);

// `group` and `name` are those of its key. A record of a later version gives UNIMPLEMENTED.
absl::StatusOr<directory::Member> DecodeRecord(std::string_view group, std::string_view name,
                                               std::string_view record);

}  // namespace rdmad::etcd
