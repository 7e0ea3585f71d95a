#include "cli/mesh_grid.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace rdmad::cli {
namespace {

// Pads each number, so that they sort by value.
std::string NaturalOrderKey(const std::string& name) {
  constexpr size_t kDigits = 20;
  std::string key;
  for (auto at = name.begin(); at != name.end();) {
    const auto end = std::find_if_not(at, name.end(), absl::ascii_isdigit);
    if (end == at) {
      key += *at++;
    } else {
      key.append(kDigits - std::min<size_t>(end - at, kDigits), '0').append(at, end);
      at = end;
    }
  }
  return key;
}

}  // namespace

MeshGrid::MeshGrid(const v1::FabricReport& report)
    : absent(report.absent_nodes().begin(), report.absent_nodes().end()) {
  const auto& links = report.node_pairs().empty() ? report.links() : report.node_pairs();
  std::map<std::string, size_t> places;
  for (const std::string& node : absent) places[node];
  for (const v1::FabricReport::Port& port : report.ports()) places[port.node()];
  for (const v1::FabricReport::Link& link : links) {
    places[link.node()];
    places[link.peer()];
  }
  std::set<std::pair<std::string, std::string>> ordered;
  for (const auto& [node, place] : places) ordered.emplace(NaturalOrderKey(node), node);
  for (const auto& [key, node] : ordered) {
    places[node] = nodes.size();
    nodes.push_back(node);
  }
  for (const v1::FabricReport::Link& link : links) {
    PairFigures& pair = pairs[{places[link.node()], places[link.peer()]}];
    pair.sent += link.sent();
    pair.lost += link.sent() - link.received();
    pair.rtt_us = std::max(pair.rtt_us, link.rtt_p50_us());
  }
}

std::string LossText(double loss) {
  if (loss > 0 && loss < 0.01) return "<1%";
  return absl::StrFormat("%.0f%%", loss < 1 ? std::min(100 * loss, 99.0) : 100);
}

std::string ShortRtt(double rtt_us) {
  if (rtt_us >= 10'000) return absl::StrFormat("%.0fms", rtt_us / 1000);
  return absl::StrFormat("%.*f", rtt_us < 10 ? 1 : 0, rtt_us);
}

}  // namespace rdmad::cli
