#pragma once

#include <optional>
#include <vector>

#include "rdmad/v1/monitor.pb.h"
#include "server/objects/resources.h"

namespace rdmad::rpc {

// A daemon's totals at one moment.
struct ActivityReading {
  // Without a caller it has no endpoints.
  static ActivityReading Take(resources::Resources& resources,
                              const std::optional<resources::Caller>& caller);

  resources::Report report;
  std::vector<resources::EndpointLoad> endpoints;
  os::Clock::time_point time;
};

// Fills in all that follows from two readings.
v1::Activity ActivityBetween(const ActivityReading& before, const ActivityReading& now,
                             size_t max_endpoints);

}  // namespace rdmad::rpc
