#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "server/directory/directory.h"

namespace rdmad::fabric {

// Chooses the nodes that this one probes all the time. Half are the next in name order, so that
// every node is probed. The others wander through the cluster, because hosts whose names are close
// tend to share a switch. It reads only a few members: were every daemon to watch them all, a
// cluster's start would cost the directory the square of its size. One thread at a time.
class BackgroundPeers {
 public:
  using Members = absl::StatusOr<std::vector<directory::Member>>;
  // As Directory::ListMembers, for the group "nodes".
  using ListNodes = std::function<Members(const std::string& after, size_t limit)>;

  BackgroundPeers(std::string self, size_t count, ListNodes list)
      : self_(std::move(self)), count_(count), list_(std::move(list)), wanderers_after_(self_) {}

  // As the directory has them now. Fewer than `count` only if there are no more.
  Members Choose();
  // Moves the wandering half on.
  absl::Status Wander();

 private:
  // Other nodes, going round from the last name to the first.
  Members Following(const std::string& name, size_t count) const;

  const std::string self_;
  const size_t count_;
  const ListNodes list_;
  std::string wanderers_after_;
  std::minstd_rand random_{std::random_device()()};
};

}  // namespace rdmad::fabric
