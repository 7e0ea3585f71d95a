#pragma once

#include <future>
#include <map>
#include <memory>
#include <string>

#include "server/directory/directory.h"
#include "server/monitor/event_log.h"

namespace rdmad::monitor {

// Logs the daemons that come and go, for as long as it lives.
class NodeEvents {
 public:
  // Waits a moment to learn who is there already, since that is no event.
  NodeEvents(directory::Directory& directory, EventLog& log);

 private:
  void Apply(const directory::Update& update);
  void Log(const std::string& node, const char* change, const char* detail);

  EventLog& log_;
  std::map<std::string, uint64_t> incarnations_;
  bool informed_ = false;
  std::promise<void> first_update_;
  std::unique_ptr<directory::Subscription> subscription_;  // Last, so that it ends first.
};

}  // namespace rdmad::monitor
