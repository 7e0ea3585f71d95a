#include "server/fabric/report.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/str_cat.h"
#include "server/fabric/diagnosis.h"

namespace rdmad::fabric {
namespace {

using Report = v1::FabricReport;

// These keep a report within one gRPC message.
constexpr size_t kMaxFaults = 256;
constexpr size_t kMaxRows = 4096;
constexpr size_t kMaxReportBytes = 4'000'000;

struct Totals {
  void Add(const MeasuredPath& path, uint32_t count) {
    sent += 2 * uint64_t{count};
    lost += path.lost_small + path.lost_full;
    if (path.small_rtt_ns != 0) times.push_back(path.small_rtt_ns);
  }
  void Add(const MeasuredLink& link, uint32_t count) {
    for (const MeasuredPath& path : link.paths) Add(path, count);
  }

  uint64_t sent = 0;
  uint64_t lost = 0;
  std::vector<uint32_t> times;
};

uint32_t Median(std::vector<uint32_t> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

template <typename Row>
void SetTotals(const Totals& totals, Row& row) {
  row.set_sent(totals.sent);
  row.set_received(totals.sent - totals.lost);
  row.set_rtt_p50_us(Median(totals.times) / 1e3);
}

void AddFaults(const std::vector<Fault>& faults, Report& report) {
  for (const Fault& fault : faults) {
    if (report.faults_size() == kMaxFaults) {
      return report.add_notes(absl::StrCat("only the first ", kMaxFaults, " faults are listed"));
    }
    Report::Fault& row = *report.add_faults();
    row.set_kind(fault.kind);
    row.set_node(fault.node);
    row.set_port(fault.port);
    row.set_direction(fault.direction);
    row.set_peer(fault.peer);
    row.set_peer_port(fault.peer_port);
    row.mutable_udp_source_ports()->Add(fault.udp_source_ports.begin(),
                                        fault.udp_source_ports.end());
    row.mutable_flow_labels()->Add(fault.flow_labels.begin(), fault.flow_labels.end());
    row.set_size(fault.size);
    row.set_sent(fault.sent);
    row.set_lost(fault.lost);
    row.set_summary(fault.summary);
    row.set_remedy(fault.remedy);
  }
}

// Links that do not start at `origin`, if there is one, are the way back.
void AddPaths(const Measurements& found, std::optional<uint32_t> origin, Report& report) {
  Totals all;
  for (size_t i = 0; !found.links.empty() && i < found.links.front().paths.size(); ++i) {
    Report::Path& row = *report.add_paths();
    Totals totals;
    std::vector<uint32_t> full_times;
    std::vector<uint32_t> source_ports;
    for (const MeasuredLink& link : found.links) {
      const MeasuredPath& path = link.paths[i];
      if (origin && link.from != *origin) {
        row.set_lost_back(path.lost_small + path.lost_full);
        continue;
      }
      totals.Add(path, found.count);
      all.Add(path, found.count);
      row.set_lost_small(row.lost_small() + path.lost_small);
      row.set_lost_full(row.lost_full() + path.lost_full);
      if (path.full_rtt_ns != 0) full_times.push_back(path.full_rtt_ns);
      if (path.udp_source_port != 0) source_ports.push_back(path.udp_source_port);
    }
    row.set_path(i);
    row.set_flow_label(FlowLabelOfPath(i));
    row.set_udp_source_port(Median(source_ports));  // A majority holds the middle.
    row.set_full_rtt_p50_us(Median(full_times) / 1e3);
    SetTotals(totals, row);
  }
  SetTotals(all, report);
}

template <typename Row, typename Rank>
void AddWorst(std::vector<Row> rows, Rank rank, google::protobuf::RepeatedPtrField<Row>& field) {
  std::stable_sort(rows.begin(), rows.end(),
                   [&](const Row& a, const Row& b) { return rank(a) > rank(b); });
  rows.resize(std::min(rows.size(), kMaxRows));
  for (Row& row : rows) *field.Add() = std::move(row);
}

void AddPortsAndLinks(const Measurements& found, std::optional<uint32_t> origin, Report& report) {
  std::vector<Totals> out(found.ports.size());
  std::vector<Report::Port> ports(found.ports.size());
  std::vector<Report::Link> links;
  for (const MeasuredLink& link : found.links) {
    out[link.from].Add(link, found.count);
    ports[link.to].set_lost_in(ports[link.to].lost_in() + link.lost());
    Report::Link& row = links.emplace_back();
    row.set_node(found.ports[link.from].node);
    row.set_port(found.ports[link.from].name);
    row.set_peer(found.ports[link.to].node);
    row.set_peer_port(found.ports[link.to].name);
    row.set_full_size(link.full_size);
    Totals totals;
    totals.Add(link, found.count);
    SetTotals(totals, row);
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    const MeasuredPort& port = found.ports[i];
    ports[i].set_node(port.node);
    ports[i].set_port(port.name);
    ports[i].set_gid(port.gid);
    ports[i].set_device_kind(port.device_kind);
    ports[i].set_hardware(port.hardware);
    ports[i].set_mtu(port.mtu);
    ports[i].set_sent(out[i].sent);
    ports[i].set_lost_out(out[i].lost);
    ports[i].set_rtt_p50_us(Median(out[i].times) / 1e3);
  }
  const auto ours = [&](const auto& row) {
    return origin && row.node() == found.ports[*origin].node &&
           row.port() == found.ports[*origin].name;
  };
  AddWorst(
      std::move(ports),
      [&](const Report::Port& row) {
        return std::tuple(ours(row), row.lost_in() + row.lost_out(), row.rtt_p50_us());
      },
      *report.mutable_ports());
  AddWorst(
      std::move(links),
      [&](const Report::Link& row) {
        return std::tuple(ours(row), row.sent() - row.received(), row.rtt_p50_us());
      },
      *report.mutable_links());
}

void AddNotes(const Measurements& found, Report& report) {
  std::vector<bool> probed(found.ports.size());
  for (const MeasuredLink& link : found.links) probed[link.from] = true;
  bool soft_roce = false;
  std::vector<const MeasuredPort*> unpaired;
  for (size_t i = 0; i < found.ports.size(); ++i) {
    const MeasuredPort& port = found.ports[i];
    soft_roce |= port.device_kind == "verbs" && !port.hardware;
    if (!probed[i] && port.problem.empty() && !found.absent.contains(port.node)) {
      unpaired.push_back(&port);
    }
  }
  if (soft_roce) {
    report.add_notes("Soft-RoCE ignores the flow label, so all its paths have one source port");
  }
  if (!unpaired.empty()) {
    report.add_notes(absl::StrCat("ports not probed, for want of a peer: ", unpaired.size(),
                                  ", such as ", unpaired[0]->name, " of ", unpaired[0]->node));
  }
}

Report BuildReport(const Measurements& found, const std::vector<Fault>& faults,
                   std::optional<uint32_t> origin) {
  Report report;
  AddFaults(faults, report);
  AddPaths(found, origin, report);
  AddPortsAndLinks(found, origin, report);
  AddNotes(found, report);
  for (const auto& [node, problem] : found.absent) report.add_absent_nodes(node);
  return report;
}

}  // namespace

v1::FabricReport ReportMesh(const Measurements& measurements,
                            std::span<const directory::AbsentNode> absent) {
  std::vector<Fault> faults = Diagnose(measurements);
  for (Fault& fault : FindSmallMtus(measurements)) faults.push_back(std::move(fault));
  // These come last, so that a dead rack does not push the fabric's faults out of the list.
  for (const directory::AbsentNode& each : absent) {
    faults.push_back({.kind = each.kind,
                      .node = each.node,
                      .summary = absl::StrCat(each.node, " ", each.reason),
                      .remedy = each.remedy});
  }
  Report report = BuildReport(measurements, faults, std::nullopt);
  for (const directory::AbsentNode& each : absent) report.add_absent_nodes(each.node);
  return report;
}

void AddNodePairs(const Measurements& measurements, v1::FabricReport& report) {
  std::map<std::pair<std::string, std::string>, Report::Link> pairs;
  for (const MeasuredLink& link : measurements.links) {
    Totals totals;
    totals.Add(link, measurements.count);
    Report::Link& row =
        pairs[{measurements.ports[link.from].node, measurements.ports[link.to].node}];
    row.set_sent(row.sent() + totals.sent);
    row.set_received(row.received() + totals.sent - totals.lost);
    row.set_rtt_p50_us(std::max(row.rtt_p50_us(), Median(totals.times) / 1e3));
  }
  std::vector<Report::Link*> rows;
  for (auto& [nodes, row] : pairs) {
    row.set_node(nodes.first);
    row.set_peer(nodes.second);
    rows.push_back(&row);
  }
  std::ranges::stable_sort(rows, std::greater(), [](const Report::Link* row) {
    return std::pair(row->sent() - row->received(), row->rtt_p50_us());
  });
  constexpr size_t kFramingBytes = 3;
  size_t bytes = report.ByteSizeLong();
  for (Report::Link* row : rows) {
    bytes += row->ByteSizeLong() + kFramingBytes;
    if (bytes > kMaxReportBytes) {
      return report.add_notes(absl::StrCat("only the worst ", report.node_pairs_size(), " of ",
                                           rows.size(), " pairs of nodes are shown"));
    }
    *report.add_node_pairs() = std::move(*row);
  }
}

v1::FabricReport ReportPing(const Measurements& measurements, const std::string& node,
                            const std::string& port) {
  std::optional<uint32_t> origin;
  for (uint32_t i = 0; i < measurements.ports.size(); ++i) {
    if (measurements.ports[i].node == node && measurements.ports[i].name == port) origin = i;
  }
  return BuildReport(measurements, Diagnose(measurements), origin);
}

}  // namespace rdmad::fabric
