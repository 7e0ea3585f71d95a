#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "server/directory/backend.h"

namespace rdmad::directory {

// The directory server's memory of nodes whose lease ended before they left. It logs those that
// vanish and return. It has no lock and no clock.
class VanishedNodes {
 public:
  // The changes are those of kNodesGroup.
  void Apply(std::span<const Change> changes, TimePoint now);
  void Forget(const std::string& node);
  std::vector<std::string> List(TimePoint now) const;
  void Carry(Archive& archive) { archive(since_, by_age_); }

 private:
  bool Remove(const std::string& node);

  std::map<std::string, TimePoint> since_;
  std::set<std::pair<TimePoint, std::string>> by_age_;
};

}  // namespace rdmad::directory
