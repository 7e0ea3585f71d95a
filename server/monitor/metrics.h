#pragma once

#include <map>
#include <string>

#include "dataplane/probe/pinger.h"

namespace rdmad::monitor {

class Monitor;

inline constexpr char kMetricsContentType[] = "text/plain; version=0.0.4; charset=utf-8";

struct MetricsLabels {
  std::string node;
  std::string version;
};

// The daemon's state now, in Prometheus's text format. `probes` is by port. Safe from any thread
// that may block.
std::string RenderMetrics(Monitor& monitor, const MetricsLabels& labels,
                          const std::map<std::string, probe::PingTotals>& probes);

}  // namespace rdmad::monitor
