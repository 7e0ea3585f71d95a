#include "server/monitor/node_events.h"

#include <set>
#include <utility>

namespace rdmad::monitor {

NodeEvents::NodeEvents(directory::Directory& directory, EventLog& log) : log_(log) {
  const std::future<void> informed = first_update_.get_future();
  subscription_ = directory.Subscribe(
      directory::kNodesGroup,
      [this](const std::shared_ptr<const directory::Update>& update) { Apply(*update); });
  if (directory.health().ok()) informed.wait_for(std::chrono::seconds(2));
}

void NodeEvents::Apply(const directory::Update& update) {
  if (update.snapshot) {
    std::set<std::string> present;
    for (const directory::Change& change : update.changes) present.insert(change.member.name);
    std::erase_if(incarnations_, [&](const auto& node) {
      const bool gone = !present.contains(node.first);
      if (gone) Log(node.first, "left", "it went while the directory was away");
      return gone;
    });
  }
  for (const auto& [kind, member, expired] : update.changes) {
    if (kind == directory::Change::Kind::kLeft) {
      incarnations_.erase(member.name);
      Log(member.name, expired ? "lapsed" : "left", expired ? "it died or is cut off" : "");
      continue;
    }
    const uint64_t before = std::exchange(incarnations_[member.name], member.address.incarnation);
    if (before == member.address.incarnation) continue;
    Log(member.name, before == 0 ? "joined" : "restarted", "");
  }
  if (!std::exchange(informed_, true)) first_update_.set_value();
}

void NodeEvents::Log(const std::string& node, const char* change, const char* detail) {
  if (informed_) log_.Add({EventKind::kNode, node, change, detail, directory::kNodesGroup});
}

}  // namespace rdmad::monitor
