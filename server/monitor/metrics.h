#pragma once

#include <string>

namespace rdmad::monitor {

class Monitor;

inline constexpr char kMetricsContentType[] = "text/plain; version=0.0.4; charset=utf-8";

struct MetricsLabels {
  std::string node;
  std::string version;
};

// The daemon's state now, in Prometheus's text format. Safe from any thread that may block.
std::string RenderMetrics(Monitor& monitor, const MetricsLabels& labels);

}  // namespace rdmad::monitor
