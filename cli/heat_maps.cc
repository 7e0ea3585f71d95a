#include "cli/heat_maps.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <span>
#include <tuple>

#include "absl/strings/str_format.h"

namespace rdmad::cli {

// Each scale darkens in one hue, so that it can be read without telling colours apart.
const char kHeatMapStyle[] = R"(
.maps { display: flex; flex-wrap: wrap; gap: 8px 40px }
figure { margin: 0; max-width: 100%; overflow-x: auto }
figcaption { font-weight: 600; margin-bottom: 4px }
.map { border-collapse: separate; border-spacing: 1px; font-size: 12px; line-height: 1 }
.map th { font-weight: 400; padding: 0 4px; text-align: right }
.map th div { max-width: 150px; overflow: hidden; text-overflow: ellipsis; white-space: nowrap;
              line-height: 13px }
.map thead th { padding: 4px 0; vertical-align: bottom }
.map thead th + th div { writing-mode: vertical-rl; rotate: 180deg; max-height: 150px; margin: auto;
                         text-align: left }
.map td { min-width: 14px; height: 14px; padding: 0; text-align: center; background: #f6f7f8 }
.map.roomy td { min-width: 40px; height: 28px }
.map th.absent { color: #a3121f; font-weight: 600 }
.legend, .tiles { display: flex; flex-wrap: wrap; gap: 2px; font-size: 12px; margin: 8px 0 }
.legend { width: 0; min-width: 100% }
.legend span, .tiles span { padding: 1px 6px; white-space: nowrap }
.tiles span { max-width: 100%; overflow: hidden; text-overflow: ellipsis }
#maps .loss0 { background: #cfe8d5 }
#maps .loss1 { background: #fdc98a }
#maps .loss2 { background: #f78f52 }
#maps .loss3 { background: #cf3a22; color: #fff }
#maps .loss4 { background: #750012; color: #fff }
#maps .rtt0 { background: #d6e5f4 }
#maps .rtt1 { background: #a3c7e6 }
#maps .rtt2 { background: #5fa3d4 }
#maps .rtt3 { background: #2569ad; color: #fff }
#maps .rtt4 { background: #0a2c61; color: #fff }
#maps .unprobed { background: #f6f7f8 }
#maps .gone { background: repeating-linear-gradient(45deg, #fff 0 3px, #d3d7dc 3px 6px) }
)";

namespace {

constexpr size_t kMaxMapRows = 32;
constexpr size_t kMaxRowsWithFigures = 12;

// How one of the two figures is drawn.
struct HeatScale {
  const char* name;  // Its classes are this and a step of 0 to 4.
  const char* caption;
  std::array<double, 4> limits;  // The most that each step but the last holds.
  std::function<std::optional<double>(const PairFigures&)> value;
  std::string (*text)(double);

  std::string ClassOf(double figure) const {
    return absl::StrCat(name, std::ranges::lower_bound(limits, figure) - limits.begin());
  }
};

HeatScale LossScale() {
  return {"loss", "Probes lost", {0, 0.01, 0.1, 0.5}, &PairFigures::loss, LossText};
}

// Steps are multiples of the median, so that an even fabric looks even.
HeatScale RttScale(double median) {
  const auto rtt = [](const PairFigures& pair) {
    return pair.rtt_us > 0 ? std::optional(pair.rtt_us) : std::nullopt;
  };
  return {"rtt",
          "Round trip, in microseconds",
          {1.5 * median, 2 * median, 4 * median, 8 * median},
          rtt,
          ShortRtt};
}

std::string FiguresText(const PairFigures& figures) {
  return absl::StrCat(
      figures.lost, " of ", figures.sent, " lost",
      figures.rtt_us > 0 ? absl::StrFormat(", round trip %.1f us", figures.rtt_us) : ", no answer");
}

Html HeatLegend(const MeshGrid& grid, const HeatScale& scale) {
  Html keys;
  for (const double limit : scale.limits) {
    keys += Html::Tag("span", {{"class", scale.ClassOf(limit)}},
                      limit == 0 ? "none" : "to " + scale.text(limit));
  }
  keys += Html::Tag("span", {{"class", absl::StrCat(scale.name, scale.limits.size())}}, "more");
  keys += Html::Tag("span", {{"class", "unprobed"}}, "no figure");
  if (!grid.absent.empty()) keys += Html::Tag("span", {{"class", "gone"}}, "took no part");
  return Html::Tag("div", {{"class", "legend"}}, keys);
}

// The nodes of one row, and of one column.
struct NodeBlock {
  Html heading;
  bool all_absent = false;
};

std::vector<NodeBlock> NodeBlocks(const MeshGrid& grid, size_t block_size) {
  std::vector<NodeBlock> blocks;
  for (size_t first = 0; first < grid.nodes.size(); first += block_size) {
    const auto nodes =
        std::span(grid.nodes).subspan(first, std::min(block_size, grid.nodes.size() - first));
    const size_t absent = std::ranges::count_if(
        nodes, [&](const std::string& node) { return grid.absent.contains(node); });
    std::string title = nodes.front();
    if (nodes.size() > 1) absl::StrAppend(&title, " to ", nodes.back());
    if (absent != 0) absl::StrAppend(&title, ": ", absent, " took no part");
    blocks.push_back({Html::Tag("th", {{"title", title}, {"class", absent != 0 ? "absent" : ""}},
                                Html::Tag("div", nodes.front() + (nodes.size() > 1 ? " +" : ""))),
                      absent == nodes.size()});
  }
  return blocks;
}

Html HeatMap(const MeshGrid& grid, const HeatScale& scale, size_t block_size) {
  std::map<MeshGrid::Pair, MeshGrid::Pair> worst;  // By cell.
  for (const auto& [pair, figures] : grid.pairs) {
    if (!scale.value(figures)) continue;
    MeshGrid::Pair& known =
        worst.try_emplace({pair.first / block_size, pair.second / block_size}, pair).first->second;
    if (scale.value(figures) > scale.value(grid.pairs.at(known))) known = pair;
  }
  const std::vector<NodeBlock> blocks = NodeBlocks(grid, block_size);
  const bool roomy = blocks.size() <= kMaxRowsWithFigures;
  const auto cell = [&](size_t from, size_t to) {
    const auto found = worst.find({from, to});
    if (found == worst.end()) {
      const bool gone = blocks[from].all_absent || blocks[to].all_absent;
      return Html::Tag("td", {{"class", gone ? "gone" : ""}});
    }
    const auto [sender, receiver] = found->second;
    const PairFigures& figures = grid.pairs.at(found->second);
    const double value = scale.value(figures).value_or(0);
    const std::string title =
        absl::StrCat(grid.nodes[sender], " to ", grid.nodes[receiver], ": ", FiguresText(figures));
    return Html::Tag("td", {{"class", scale.ClassOf(value)}, {"title", title}},
                     roomy ? scale.text(value) : "");
  };
  Html head = Html::Tag("th", Html::Tag("div", "from \\ to"));
  Html rows;
  for (size_t from = 0; from < blocks.size(); ++from) {
    head += blocks[from].heading;
    Html row = blocks[from].heading;
    for (size_t to = 0; to < blocks.size(); ++to) row += cell(from, to);
    rows += Html::Tag("tr", row);
  }
  const Html table =
      Html::Tag("table", {{"id", scale.name}, {"class", roomy ? "map roomy" : "map"}},
                Html::Tag("thead", Html::Tag("tr", head)) + Html::Tag("tbody", rows));
  return Html::Tag("figure",
                   Html::Tag("figcaption", scale.caption) + table + HeatLegend(grid, scale));
}

// Each has the node's name as text, so the browser's search finds it.
Html NodeTiles(const MeshGrid& grid) {
  std::vector<PairFigures> out(grid.nodes.size());
  std::vector<PairFigures> in(grid.nodes.size());
  for (const auto& [pair, figures] : grid.pairs) {
    for (PairFigures* sum : {&out[pair.first], &in[pair.second]}) {
      sum->sent += figures.sent;
      sum->lost += figures.lost;
      sum->rtt_us = std::max(sum->rtt_us, figures.rtt_us);
    }
  }
  const HeatScale scale = LossScale();
  Html tiles;
  for (size_t i = 0; i < grid.nodes.size(); ++i) {
    std::string kind = scale.ClassOf(std::max(out[i].loss(), in[i].loss()));
    std::string title =
        absl::StrFormat("lost %s out and %s in; slowest round trip %.1f us",
                        LossText(out[i].loss()), LossText(in[i].loss()), out[i].rtt_us);
    if (out[i].sent + in[i].sent == 0) std::tie(kind, title) = std::pair("unprobed", "no figure");
    if (grid.absent.contains(grid.nodes[i]))
      std::tie(kind, title) = std::pair("gone", "took no part");
    tiles += Html::Tag("span", {{"class", kind}, {"title", title}}, grid.nodes[i]);
  }
  return Html::Tag("h2", "Every node") +
         Html::Tag("p", "By the share of probes lost into it or out of it, whichever is greater.") +
         Html::Tag("div", {{"class", "tiles"}}, tiles);
}

}  // namespace

Html HeatMaps(const MeshGrid& grid, double median_rtt_us) {
  if (grid.nodes.empty()) return {};
  const size_t block_size = (grid.nodes.size() + kMaxMapRows - 1) / kMaxMapRows;
  Html maps = HeatMap(grid, LossScale(), block_size);
  if (median_rtt_us > 0) maps += HeatMap(grid, RttScale(median_rtt_us), block_size);
  std::string guide = "Rows send, and columns receive. ";
  if (block_size > 1) {
    absl::StrAppend(&guide, "Each stands for ", block_size,
                    " nodes from the one named, and a cell shows its worst pair. ");
  }
  Html section = Html::Tag("h2", "From node to node") +
                 Html::Tag("p", guide + "Point at a cell for its figures.") +
                 Html::Tag("div", {{"class", "maps"}}, maps);
  if (block_size > 1) section += NodeTiles(grid);
  return Html::Tag("section", {{"id", "maps"}}, section);
}

}  // namespace rdmad::cli
