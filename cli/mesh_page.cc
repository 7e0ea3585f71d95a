#include "cli/mesh_page.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/heat_maps.h"

namespace rdmad::cli {
namespace {

using ReportedFault = v1::FabricReport::Fault;

// More would push the maps far down the page, so the others are folded away.
constexpr int kOpenFaults = 5;
constexpr size_t kPairsOfAFault = 8;
constexpr size_t kWorstPairs = 10;

// The policy is a second guard behind the escaping.
constexpr char kPageHead[] = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)";

constexpr char kPageStyle[] = R"(
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 1360px;
       margin: 0 auto; padding: 16px 24px; print-color-adjust: exact }
header { padding: 12px 16px; color: #fff; background: #1a6b36 }
header.faulty { background: #a3121f }
header.idle { background: #555e68 }
h1 { font-size: 24px; margin: 0 }
h2 { font-size: 17px; margin: 20px 0 4px }
h3 { font-size: 14px; margin: 0 }
p { margin: 2px 0 6px }
header p { margin: 0 }
p, h3, dd, .figures td { overflow-wrap: anywhere }
article { border-left: 4px solid #a3121f; background: #fbf3f3; padding: 6px 12px; margin: 6px 0 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 12px; margin: 2px 0 0 }
dt, footer { color: #555e68 }
dd { margin: 0 }
summary { cursor: pointer; font-weight: 600 }
footer { margin-top: 20px }
.figures { border-collapse: collapse; font-variant-numeric: tabular-nums }
.figures td, .figures th { padding: 2px 12px; text-align: right; border-bottom: 1px solid #dde1e5 }
.figures .lossy { background: #fbf3f3; color: #a3121f; font-weight: 600 }
)";

std::string VerdictOf(const v1::FabricReport& report) {
  const int faults = report.faults_size();
  if (faults == 0) return report.sent() == 0 ? "Nothing was probed" : "No fault found";
  return absl::StrCat(faults, faults == 1 ? " fault found" : " faults found");
}

Html PageHeader(const v1::FabricReport& report, const std::string& summary) {
  Html lines = Html::Tag("h1", VerdictOf(report));
  for (const absl::string_view line : absl::StrSplit(summary, '\n', absl::SkipEmpty())) {
    lines += Html::Tag("p", std::string(line));
  }
  for (const std::string& note : report.notes()) lines += Html::Tag("p", "Note: " + note);
  const char* calm = report.sent() == 0 ? "idle" : "";
  return Html::Tag("header", {{"class", report.faults().empty() ? calm : "faulty"}}, lines);
}

std::string PathsOfFault(const ReportedFault& fault, uint32_t paths) {
  std::vector<std::string> parts;
  if (!fault.udp_source_ports().empty()) {
    parts.push_back("UDP source port " + absl::StrJoin(fault.udp_source_ports(), ", "));
  }
  if (!fault.flow_labels().empty()) {
    parts.push_back("flow label " + absl::StrJoin(fault.flow_labels(), ", "));
  }
  if (parts.empty()) parts.push_back(absl::StrCat("any of the ", paths));
  if (fault.size() != 0) parts.push_back(absl::StrCat("at ", fault.size(), " bytes only"));
  parts.push_back(absl::StrCat(fault.lost(), " of ", fault.sent(), " probes lost"));
  return absl::StrJoin(parts, "; ");
}

bool IsAtFault(const ReportedFault& fault, const std::string& from, const std::string& to) {
  const auto joins = [&](const std::string& node, const std::string& peer) {
    return node == fault.node() && (fault.peer().empty() || peer == fault.peer());
  };
  return fault.node().empty() || (fault.direction() != "in" && joins(from, to)) ||
         (fault.direction() != "out" && joins(to, from));
}

std::string PairsOfFault(const ReportedFault& fault, const MeshGrid& grid,
                         const std::vector<MeshGrid::Pair>& worst_first) {
  std::vector<std::string> shown;
  size_t count = 0;
  for (const MeshGrid::Pair& pair : worst_first) {
    const PairFigures& figures = grid.pairs.at(pair);
    if (figures.lost == 0) break;
    const std::string& from = grid.nodes[pair.first];
    const std::string& to = grid.nodes[pair.second];
    if (!IsAtFault(fault, from, to) || ++count > kPairsOfAFault) continue;
    shown.push_back(absl::StrCat(from, " to ", to, " (", LossText(figures.loss()), ")"));
  }
  if (count > shown.size()) shown.push_back(absl::StrCat("and ", count - shown.size(), " more"));
  return absl::StrJoin(shown, ", ");
}

Html FaultList(const v1::FabricReport& report, const MeshGrid& grid,
               const std::vector<MeshGrid::Pair>& worst_first) {
  const auto item = [](const char* term, const std::string& text) {
    return text.empty() ? Html() : Html::Tag("dt", term) + Html::Tag("dd", text);
  };
  Html open;
  Html folded;
  for (int i = 0; i < report.faults_size(); ++i) {
    const ReportedFault& fault = report.faults(i);
    Html facts;
    if (fault.lost() != 0) {
      facts += item("Paths", PathsOfFault(fault, report.options().paths()));
      facts += item("Pairs", PairsOfFault(fault, grid, worst_first));
    }
    facts += item("Remedy", fault.remedy());
    (i < kOpenFaults ? open : folded) +=
        Html::Tag("article", Html::Tag("h3", fault.summary()) + Html::Tag("dl", facts));
  }
  if (report.faults_size() <= kOpenFaults) return open;
  const std::string more = absl::StrCat(report.faults_size() - kOpenFaults, " more");
  return open + Html::Tag("details", Html::Tag("summary", more) + folded);
}

Html FigureRow(const char* tag, const std::vector<std::string>& cells, bool lossy = false) {
  Html row;
  for (const std::string& cell : cells) row += Html::Tag(tag, cell);
  return Html::Tag("tr", {{"class", lossy ? "lossy" : ""}}, row);
}

std::string RttCell(double rtt_us) { return rtt_us > 0 ? absl::StrFormat("%.1f", rtt_us) : "-"; }

Html PairTable(const MeshGrid& grid, const std::vector<MeshGrid::Pair>& worst_first) {
  Html rows = FigureRow("th", {"from", "to", "sent", "lost", "round trip (us)"});
  for (size_t i = 0; i < std::min(worst_first.size(), kWorstPairs); ++i) {
    const auto [from, to] = worst_first[i];
    const PairFigures& figures = grid.pairs.at(worst_first[i]);
    rows += FigureRow("td",
                      {grid.nodes[from], grid.nodes[to], absl::StrCat(figures.sent),
                       absl::StrCat(figures.lost), RttCell(figures.rtt_us)},
                      figures.lost != 0);
  }
  return Html::Tag("h2", "The worst pairs") + Html::Tag("table", {{"class", "figures"}}, rows);
}

Html PathTable(const v1::FabricReport& report) {
  Html rows = FigureRow("th", {"path", "flow label", "UDP source port", "sent", "small lost",
                               "full size lost", "round trip (us)"});
  for (const v1::FabricReport::Path& path : report.paths()) {
    rows += FigureRow("td",
                      {absl::StrCat(path.path()), absl::StrCat(path.flow_label()),
                       path.udp_source_port() != 0 ? absl::StrCat(path.udp_source_port()) : "-",
                       absl::StrCat(path.sent()), absl::StrCat(path.lost_small()),
                       absl::StrCat(path.lost_full()), RttCell(path.rtt_p50_us())},
                      path.sent() != path.received());
  }
  return Html::Tag("h2", "Every path") + Html::Tag("table", {{"class", "figures"}}, rows);
}

}  // namespace

std::string MeshPage(const v1::FabricReport& report, const std::string& summary, absl::Time when) {
  const MeshGrid grid(report);
  std::vector<MeshGrid::Pair> worst_first;
  worst_first.reserve(grid.pairs.size());
  for (const auto& [pair, figures] : grid.pairs) worst_first.push_back(pair);
  std::ranges::stable_sort(worst_first, std::greater(), [&](const MeshGrid::Pair& pair) {
    const PairFigures& figures = grid.pairs.at(pair);
    return std::pair(figures.loss(), figures.rtt_us);
  });
  Html body = PageHeader(report, summary) + FaultList(report, grid, worst_first) +
              HeatMaps(grid, report.rtt_p50_us());
  if (report.sent() != 0) body += PairTable(grid, worst_first) + PathTable(report);
  body += Html::Tag(
      "footer", absl::FormatTime("rdmactl mesh, %Y-%m-%d %H:%M:%S UTC", when, absl::UTCTimeZone()));
  return absl::StrCat(kPageHead, Html::Tag("title", "rdmad mesh: " + VerdictOf(report)).markup(),
                      "<style>", kPageStyle, kHeatMapStyle, "</style></head>\n",
                      Html::Tag("body", body).markup(), "</html>\n");
}

}  // namespace rdmad::cli
