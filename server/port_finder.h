#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/os/poller.h"
#include "dataplane/device/netlink.h"
#include "dataplane/device/selection/selection.h"
#include "server/objects/resources.h"

namespace rdmad::server {

// One for each NUMA node that has one of these ports.
std::vector<int> DefaultCpus(const std::vector<device::SelectedDevice>& selection);

// The ports that --device selects now. It fails if a value is wrong, or if none matches anything.
absl::StatusOr<std::vector<device::SelectedDevice>> SelectPresent(
    const std::vector<std::string>& specs);

// Opens the ports that --device selects, also those that come later. One thread.
class PortFinder {
 public:
  // `events` reports `tag` when a port or an interface has changed.
  PortFinder(std::vector<std::string> specs, const device::Options& options,
             resources::Resources& resources, os::Poller& events, uint64_t tag)
      : specs_(std::move(specs)),
        options_(options),
        resources_(resources),
        events_(events),
        tag_(tag) {}

  // Fails if no port opens, or if one that was named is there and does not.
  absl::Status Start();
  // Opens those that have come. True if the host has changed lately, so that more may.
  bool Poll();

 private:
  // Gives the problem that would stop a start.
  absl::Status Scan();
  absl::Status Open(const device::SelectedDevice& selected);

  const std::vector<std::string> specs_;
  const device::Options options_;
  resources::Resources& resources_;
  os::Poller& events_;
  const uint64_t tag_;
  std::optional<device::Netlink> changes_;
  std::set<std::string> open_;
  std::set<std::string> ever_matched_;  // Values of --device.
  std::set<std::string> problems_;      // Of the last scan, so that each is logged once.
  std::set<std::string> inventory_;
  os::Clock::time_point changed_at_ = os::Clock::time_point::min();
  os::Clock::time_point scanned_at_;
};

void WarnIfOnlyLoopback(const std::vector<resources::PortReport>& ports);

}  // namespace rdmad::server
