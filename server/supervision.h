#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "server/objects/resources.h"
#include "server/runtime/executor.h"

namespace rdmad::server {

// Feeds systemd's watchdog while every engine and the control thread answer. It has its own
// threads, so waiting for the directory or for a device does not count as being stuck.
class Watchdog {
 public:
  Watchdog(resources::Resources& resources, std::chrono::microseconds timeout);
  ~Watchdog();

 private:
  void Feed();
  // Returns when `round_trip` has. If that is late, the log first names `who`.
  void Await(const std::string& who, const std::function<void()>& round_trip);

  resources::Resources& resources_;
  const std::chrono::microseconds timeout_;
  absl::Notification stop_;
  runtime::Executor asker_{"rdmad-watchdog", 1};
  std::thread thread_;
};

// Tells systemd that the daemon is ready when made, and that it stops when destroyed. Does nothing
// unless the daemon is a service.
class Supervision {
 public:
  Supervision(std::string node, resources::Resources& resources,
              const absl::Status& directory_health);
  ~Supervision();

  // Keeps the line in `systemctl status` true.
  void ShowStatus(const absl::Status& directory_health);

 private:
  const std::string node_;
  std::string shown_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace rdmad::server
