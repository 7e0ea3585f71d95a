#include "server/fabric/background_peers.h"

#include <algorithm>

#include "common/base/status.h"

namespace rdmad::fabric {
namespace {

constexpr size_t kLongestWander = 64;  // In nodes.

void AddNewNodes(std::vector<directory::Member> from, const std::string& except, size_t most,
                 std::vector<directory::Member>& to) {
  for (directory::Member& node : from) {
    const auto same = [&](const directory::Member& other) { return other.name == node.name; };
    if (to.size() < most && node.name != except && std::none_of(to.begin(), to.end(), same)) {
      to.push_back(std::move(node));
    }
  }
}

}  // namespace

BackgroundPeers::Members BackgroundPeers::Choose() {
  RDMAD_ASSIGN_OR_RETURN(auto peers, Following(self_, count_));
  if (peers.size() < count_ || wanderers_after_ == self_) return peers;
  peers.resize((count_ + 1) / 2);
  RDMAD_ASSIGN_OR_RETURN(auto far, Following(wanderers_after_, count_));
  AddNewNodes(std::move(far), self_, count_, peers);
  return peers;
}

absl::Status BackgroundPeers::Wander() {
  RDMAD_ASSIGN_OR_RETURN(const auto ahead, Following(wanderers_after_, kLongestWander));
  if (!ahead.empty()) wanderers_after_ = ahead[random_() % ahead.size()].name;
  return absl::OkStatus();
}

BackgroundPeers::Members BackgroundPeers::Following(const std::string& name, size_t count) const {
  std::vector<directory::Member> nodes;
  for (const std::string& after : {name, std::string()}) {
    if (nodes.size() == count) break;
    RDMAD_ASSIGN_OR_RETURN(auto page, list_(after, count + 1));  // One of them may be this node.
    AddNewNodes(std::move(page), self_, count, nodes);
  }
  return nodes;
}

}  // namespace rdmad::fabric
