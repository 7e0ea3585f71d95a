#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "server/directory/backend.h"
#include "server/directory/viewer.h"

namespace rdmad::directory {

// A daemon's copy of one group. It turns what arrives from the back end, over any number of
// connections and epochs, into one snapshot and then deltas. It has no lock and no clock.
class GroupView {
 public:
  // A directory that has started afresh is empty until the daemons register again, so members that
  // it lacks are kept for `grace`.
  explicit GroupView(std::chrono::milliseconds grace) : grace_(grace) {}

  // These give what watchers must be told, or null.
  std::shared_ptr<const Update> Apply(const std::shared_ptr<const Update>& update, TimePoint now);
  std::shared_ptr<const Update> Expire(TimePoint now);

  // Nothing expires from now until the next snapshot: what happens meanwhile cannot be known.
  void Disconnect() { connected_ = false; }

  // When Expire will have work.
  std::optional<TimePoint> deadline() const;

  bool has_snapshot() const { return has_snapshot_; }
  Update Snapshot() const;

  bool has_had_private_keys() const { return has_had_private_keys_; }
  // Under any key.
  template <typename Visit>
  void ForEachHolder(const std::string& name, Visit&& visit) const {
    for (auto at = members_.lower_bound(name); at != members_.end() && NameIn(at->first) == name;
         ++at) {
      visit(at->second);
    }
  }

 private:
  void ApplyChange(const Change& change, std::vector<Change>& news);
  void RemoveMissing(const Update& snapshot, TimePoint now, std::vector<Change>& news);
  std::shared_ptr<const Update> Delta(std::vector<Change> news) const;

  std::chrono::milliseconds grace_;
  bool has_snapshot_ = false;
  bool has_had_private_keys_ = false;
  bool connected_ = false;
  Cursor cursor_;
  std::map<std::string, Member> members_;
  std::set<std::string> unconfirmed_;  // Those of members_ that this epoch has not seen.
  TimePoint grace_end_;
};

}  // namespace rdmad::directory
