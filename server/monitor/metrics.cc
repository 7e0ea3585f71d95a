#include "server/monitor/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>
#include <utility>

#include "server/monitor/monitor.h"
#include "server/monitor/port_counters.h"

namespace rdmad::monitor {
namespace {

using SeriesLabels = std::vector<prometheus::ClientMetric::Label>;

class Families {
 public:
  // A name that ends in _total is a counter, and any other a gauge.
  template <typename Number>
  void Add(const std::string& name, const std::string& help, Number value,
           SeriesLabels labels = {}) {
    const prometheus::MetricType type =
        name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    prometheus::ClientMetric& series = AddSeries(name, help, type, std::move(labels));
    series.counter.value = series.gauge.value = static_cast<double>(value);
  }

  prometheus::ClientMetric& AddSeries(const std::string& name, const std::string& help,
                                      prometheus::MetricType type, SeriesLabels labels) {
    prometheus::MetricFamily& family = by_name_[name];
    family.name = "rdmad_" + name;
    family.help = help;
    family.type = type;
    prometheus::ClientMetric& series = family.metric.emplace_back();
    series.label = std::move(labels);
    return series;
  }

  std::vector<prometheus::MetricFamily> Take() {
    std::vector<prometheus::MetricFamily> families;
    families.reserve(by_name_.size());
    for (auto& [name, family] : by_name_) families.push_back(std::move(family));
    return families;
  }

 private:
  std::map<std::string, prometheus::MetricFamily> by_name_;
};

void AddCounters(const resources::Report& report, Families& out) {
  for (const auto& [name, value] : report.counters) {
    if (name.starts_with("drop_") || name.starts_with("stall_")) continue;
    const std::string help = "What `rdmactl status` shows as " + name + ".";
    if (name.starts_with("open_")) {
      out.Add(name, help, value);
    } else if (name.starts_with("bytes_")) {
      out.Add(name.substr(name.find('_') + 1) + "_bytes_total", help, value);
    } else {
      out.Add(name + "_total", help, value);
    }
  }
  for (const auto& [reason, count] : ByReason(report.counters, "drop_")) {
    out.Add("drops_total", "Packets that the daemon dropped.", count, {{"reason", reason}});
  }
  for (const auto& [reason, count] : ByReason(report.counters, "stall_")) {
    out.Add("stalls_total", "Times that work had to wait.", count, {{"reason", reason}});
  }
  for (const auto& [kind, count] : report.objects) {
    out.Add("objects", "Objects that exist now.", count, {{"kind", kind}});
  }
}

void AddEngine(const std::string& index, const resources::EngineReport& engine, Families& out) {
  for (const auto& [state, time] : {std::pair{"working", engine.time.working},
                                    {"spinning", engine.time.spinning},
                                    {"sleeping", engine.time.sleeping}}) {
    out.Add("engine_seconds_total", "An engine's time, by what it did.",
            std::chrono::duration<double>(time).count(), {{"engine", index}, {"state", state}});
  }
  out.Add("engine_queue_pairs", "Queue pairs that an engine serves.", engine.queue_pairs,
          {{"engine", index}});
}

void AddKernelCounters(const std::string& port, const PortCounters& counters, Families& out) {
  constexpr double kBytesPerWord = 4;
  for (const auto& [name, value] : counters.standard) {
    if (name == "port_xmit_data" || name == "port_rcv_data") {
      out.Add(name == "port_xmit_data" ? "port_sent_bytes_total" : "port_received_bytes_total",
              "Bytes through the port, of all its users.",
              kBytesPerWord * static_cast<double>(value), {{"port", port}});
    } else {
      out.Add("port_stat_total", "A file in the port's counters folder in sysfs.", value,
              {{"port", port}, {"name", name}});
    }
  }
  for (const auto& [name, value] : counters.driver) {
    out.Add("port_hw_stat_total", "A file in the port's hw_counters folder in sysfs.", value,
            {{"port", port}, {"name", name}});
  }
}

void AddPort(const PortHistory& port, Families& out) {
  const device::Info& info = port.info;
  const std::string name = resources::PortName(info);
  out.Add("port_info", "What kind of port it is.", 1,
          {{"port", name},
           {"kind", info.kind},
           {"driver", info.driver},
           {"hardware", info.hardware ? "true" : "false"}});
  out.Add("port_up", "Whether the port can be used.", port.problem.ok(), {{"port", name}});
  out.Add("port_mtu_bytes", "The largest payload of a packet.", port.state.mtu, {{"port", name}});
  out.Add("port_flaps_total", "Times that the port went down.", port.flaps, {{"port", name}});
  if (info.kind != "verbs") return;
  const std::filesystem::path devices = "/sys/class/infiniband";
  AddKernelCounters(
      name, ReadPortCounters(devices / info.name / "ports" / std::to_string(info.port)), out);
}

prometheus::ClientMetric::Histogram RoundTripsOf(const probe::PingTotals& totals) {
  const auto& bounds = probe::PingTotals::kBoundsUs;
  prometheus::ClientMetric::Histogram histogram;
  histogram.sample_sum = std::chrono::duration<double>(totals.round_trip_sum).count();
  for (size_t i = 0; i < totals.round_trips.size(); ++i) {
    histogram.sample_count += totals.round_trips[i];
    histogram.bucket.push_back(
        {histogram.sample_count,
         i < bounds.size() ? bounds[i] / 1e6 : std::numeric_limits<double>::infinity()});
  }
  return histogram;
}

// No label names a peer, so peers that come and go add no series.
void AddProbes(const std::string& port, const probe::PingTotals& totals, Families& out) {
  for (const auto& [index, size] : {std::pair{0, "small"}, {1, "full"}}) {
    const SeriesLabels labels = {{"port", port}, {"size", size}};
    out.Add("probes_total", "Background probes that were answered or lost.",
            totals.answered[index] + totals.lost[index], labels);
    out.Add("probes_lost_total", "Background probes that got no answer.", totals.lost[index],
            labels);
  }
  out.Add("probe_peers", "Nodes that the port probes.", totals.peers, {{"port", port}});
  out.Add("probe_silent_peers", "Nodes that have stopped answering the port's probes.",
          totals.silent_peers, {{"port", port}});
  out.AddSeries("probe_round_trip_seconds", "Round trips of small background probes.",
                prometheus::MetricType::Histogram, {{"port", port}})
      .histogram = RoundTripsOf(totals);
}

}  // namespace

std::string RenderMetrics(Monitor& monitor, const MetricsLabels& labels,
                          const std::map<std::string, probe::PingTotals>& probes) {
  Families out;
  out.Add("build_info", "The daemon's node name and release.", 1,
          {{"node", labels.node}, {"version", labels.version}});
  const resources::Report report = monitor.resources().statistics().Status();
  AddCounters(report, out);
  for (size_t i = 0; i < report.engines.size(); ++i) {
    AddEngine(std::to_string(i), report.engines[i], out);
  }
  for (const PortHistory& port : monitor.ports()) AddPort(port, out);
  for (const auto& [port, totals] : probes) AddProbes(port, totals, out);
  out.Add("directory_up", "Whether the directory can be used.", monitor.directory().health().ok());
  if (const std::optional<Certificate> certificate = monitor.certificate()) {
    out.Add("certificate_expiry_timestamp_seconds", "When the daemon's certificate expires.",
            absl::ToUnixSeconds(certificate->expires));
    out.Add("certificate_usable", "Whether the TLS files on disk can be used.",
            certificate->problem.empty());
  }
  const EventLog::Counts events = monitor.events().counts();
  for (size_t kind = 0; kind < events.size(); ++kind) {
    // Those are seen only while somebody follows the events.
    if (static_cast<EventKind>(kind) == EventKind::kNode) continue;
    out.Add("events_total", "What `rdmactl events` prints.", events[kind],
            {{"kind", kEventKindNames[kind]}});
  }
  return prometheus::TextSerializer().Serialize(out.Take());
}

}  // namespace rdmad::monitor
