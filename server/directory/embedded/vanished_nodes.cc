#include "server/directory/embedded/vanished_nodes.h"

#include <spdlog/spdlog.h>

namespace rdmad::directory {

void VanishedNodes::Apply(std::span<const Change> changes, TimePoint now) {
  for (const Change& change : changes) {
    const std::string& node = change.member.name;
    if (change.kind == Change::Kind::kJoined) {
      if (Remove(node)) spdlog::info("node {} has returned", node);
    } else if (change.expired) {
      spdlog::warn("node {} vanished without leaving: its daemon died, or is cut off", node);
      since_.emplace(node, now);
      by_age_.emplace(now, node);
      if (since_.size() > kMaxVanished) Remove(by_age_.begin()->second);
    }
  }
}

void VanishedNodes::Forget(const std::string& node) {
  if (Remove(node)) spdlog::info("node {} is forgotten, on request", node);
}

std::vector<std::string> VanishedNodes::List(TimePoint now) const {
  std::vector<std::string> nodes;
  for (const auto& [node, since] : since_) {
    if (now - since < kVanishedMemory) nodes.push_back(node);
  }
  return nodes;
}

bool VanishedNodes::Remove(const std::string& node) {
  const auto entry = since_.extract(node);
  if (!entry.empty()) by_age_.erase({entry.mapped(), entry.key()});
  return !entry.empty();
}

}  // namespace rdmad::directory
