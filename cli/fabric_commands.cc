// mesh, ping --paths, and node forget.
#include "cli/fabric_commands.h"

#include <algorithm>
#include <fstream>
#include <memory>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "cli/commands.h"
#include "cli/mesh_grid.h"
#include "cli/mesh_page.h"
#include "cli/node_list.h"
#include "common/base/text.h"
#include "common/os/errors.h"
#include "rdmad/v1/fabric.grpc.pb.h"

namespace rdmad::cli {
namespace {

using v1::FabricReport;

constexpr size_t kMaxMatrixNodes = 12;
constexpr size_t kWorstShown = 5;
constexpr size_t kFabricColumns = 88;

v1::ProbeOptions ProbeOptionsOf(const SweepArguments& arguments) {
  v1::ProbeOptions options;
  options.set_paths(arguments.paths);
  options.set_count(std::min<uint64_t>(arguments.count, UINT32_MAX));
  options.set_size(arguments.size);
  options.set_traffic_class(arguments.traffic_class);
  options.set_timeout_seconds(arguments.timeout);
  return options;
}

std::string Hanging(const std::string& label, const std::string& text) {
  std::string lines = label;
  size_t column = label.size();
  for (const absl::string_view word : absl::StrSplit(Printable(text), ' ')) {
    if (column > label.size() && column + 1 + word.size() > kFabricColumns) {
      absl::StrAppend(&lines, "\n", std::string(label.size(), ' '));
      column = label.size();
    }
    absl::StrAppend(&lines, " ", word);
    column += 1 + word.size();
  }
  return lines + "\n";
}

std::string DeviceKinds(const FabricReport& report) {
  std::set<std::string> kinds;
  for (const FabricReport::Port& port : report.ports()) {
    if (!port.device_kind().empty()) kinds.insert(port.device_kind());
  }
  return absl::StrJoin(kinds, ",");
}

std::string Conclusion(const FabricReport& report) {
  std::string text = "\n";
  for (const std::string& note : report.notes()) text += Hanging("note:  ", note);
  for (const FabricReport::Fault& fault : report.faults()) {
    text += Hanging("FAULT: ", fault.summary()) + Hanging("remedy:", fault.remedy());
  }
  return report.faults().empty() ? text + "no fault found\n" : text;
}

absl::Status FabricVerdict(const FabricReport& report) {
  const int faults = report.faults_size();
  if (faults == 0) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("found ", faults, faults == 1 ? " fault" : " faults"));
}

template <typename Rows>
std::string FabricTable(const Rows& rows, size_t limit, std::vector<std::string> columns) {
  Listing listing(false, std::move(columns));
  for (const auto& row : rows) {
    if (listing.size() < limit) listing.Add(Record(row));
  }
  return listing.Render();
}

std::string MatrixCell(const MeshGrid& grid, const MeshGrid::Pair& pair) {
  const auto found = grid.pairs.find(pair);
  if (found == grid.pairs.end()) return ".";
  const PairFigures& figures = found->second;
  if (figures.lost != 0) return LossText(figures.loss());
  return figures.rtt_us == 0 ? "ok" : ShortRtt(figures.rtt_us);
}

std::string Matrix(const FabricReport& report) {
  const MeshGrid grid(report);
  std::vector<size_t> shown;
  int width = 6;
  for (size_t i = 0; i < grid.nodes.size(); ++i) {
    if (grid.absent.contains(grid.nodes[i])) continue;
    shown.push_back(i);
    width = std::max(width, static_cast<int>(grid.nodes[i].size()));
  }
  std::string text = "\nRound trip in microseconds, or the share lost on the way there:\n";
  absl::StrAppendFormat(&text, "%-*s", width + 3, "from \\ to");
  for (size_t i = 1; i <= shown.size(); ++i) absl::StrAppendFormat(&text, " %5d", i);
  size_t number = 0;
  for (const size_t from : shown) {
    absl::StrAppendFormat(&text, "\n%2d %-*s", ++number, width, Printable(grid.nodes[from]));
    for (const size_t to : shown)
      absl::StrAppendFormat(&text, " %5s", MatrixCell(grid, {from, to}));
  }
  return text + "\n";
}

std::string WorstOfMesh(const FabricReport& report) {
  std::vector<FabricReport::Path> paths(report.paths().begin(), report.paths().end());
  std::stable_sort(paths.begin(), paths.end(), [](const auto& a, const auto& b) {
    return std::pair(a.sent() - a.received(), a.rtt_p50_us()) >
           std::pair(b.sent() - b.received(), b.rtt_p50_us());
  });
  return absl::StrCat(
      "\nThe worst ports:\n",
      FabricTable(report.ports(), kWorstShown,
                  {"node", "port", "sent", "lost_out", "lost_in", "rtt_p50_us"}),
      "\nThe worst paths:\n",
      FabricTable(paths, kWorstShown,
                  {"path", "udp_source_port", "sent", "lost_small", "lost_full", "rtt_p50_us"}));
}

Record FabricRecord(const FabricReport& report) {
  return Record(report)
      .Add("lost", report.sent() - report.received())
      .Add("device_kind", DeviceKinds(report))
      .Add("ok", report.faults().empty());
}

std::string FabricTotals(const FabricReport& report) {
  const auto software = [](const FabricReport::Port& port) { return !port.hardware(); };
  return absl::StrFormat(
      "%d paths, %d bytes and the full MTU, %s\n"
      "%d probes sent, %d lost; median round trip %.1f us on %s devices%s\n",
      report.options().paths(), report.options().size(),
      report.options().traffic_class() != 0
          ? absl::StrCat("traffic class ", report.options().traffic_class())
          : "the daemons' traffic class",
      report.sent(), report.sent() - report.received(), report.rtt_p50_us(),
      Printable(DeviceKinds(report)),
      std::any_of(report.ports().begin(), report.ports().end(), software) ? " (software)" : "");
}

struct MeshArguments {
  SweepArguments sweep;
  uint32_t peers = 0;
  ExpectArguments expect;
  std::string html;
};

size_t NodesThatTookPart(const FabricReport& report) {
  return report.nodes() - report.absent_nodes_size();
}

std::string MeshSummary(const FabricReport& report) {
  return absl::StrCat(
      report.absent_nodes().empty() ? "" : absl::StrCat(NodesThatTookPart(report), " of "),
      report.nodes(), report.nodes() == 1 ? " node" : " nodes",
      report.sent() != 0 ? ", " + FabricTotals(report) : "");
}

std::string MeshText(const FabricReport& report) {
  std::string text = MeshSummary(report);
  if (report.sent() != 0) {
    text += NodesThatTookPart(report) <= kMaxMatrixNodes ? Matrix(report) : WorstOfMesh(report);
  }
  return text + Conclusion(report);
}

absl::Status SaveMeshPage(const FabricReport& report, const std::string& path) {
  const std::string page = MeshPage(report, MeshSummary(report), absl::Now());
  if (path == "-") return Write(page);
  std::ofstream file(path);
  file << page;
  file.close();
  if (file.good()) return absl::OkStatus();
  const absl::Status error = os::LastError("cannot write " + Quote(path));
  return {error.code(),
          absl::StrCat(error.message(), "; give --html a file that this user can write")};
}

absl::Status RunMesh(const Context& context, const MeshArguments& arguments) {
  const bool only_page = arguments.html == "-";
  if (only_page && context.json()) {
    return UsageError("--json and `--html -` both use standard output; give --html a file");
  }
  RDMAD_ASSIGN_OR_RETURN(const std::set<std::string> expected, ExpectedNodes(arguments.expect));
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  v1::MeshRequest request;
  request.set_peers(arguments.peers);
  request.set_with_node_pairs(!arguments.html.empty());
  request.mutable_expected_nodes()->Add(expected.begin(), expected.end());
  *request.mutable_options() = ProbeOptionsOf(arguments.sweep);
  RDMAD_ASSIGN_OR_RETURN(const FabricReport report,
                         client.Call(&v1::Fabric::Stub::Mesh, request, kNoDeadline));
  if (!only_page) {
    RDMAD_RETURN_IF_ERROR(context.json() ? context.Print(FabricRecord(report))
                                         : Write(MeshText(report)));
  }
  if (!arguments.html.empty()) RDMAD_RETURN_IF_ERROR(SaveMeshPage(report, arguments.html));
  return FabricVerdict(report);
}

struct ForgetArguments {
  std::vector<std::string> lists;
  bool all = false;
};

absl::Status ForgetNodes(const Context& context, const ForgetArguments& arguments) {
  if (arguments.lists.empty() && !arguments.all) {
    return UsageError("name the nodes to forget, or give --all");
  }
  RDMAD_ASSIGN_OR_RETURN(const std::set<std::string> nodes, ReadNodeLists(arguments.lists));
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  v1::ForgetNodesRequest request;
  request.mutable_nodes()->Add(nodes.begin(), nodes.end());
  request.set_all(arguments.all);
  RDMAD_ASSIGN_OR_RETURN(const v1::ForgetNodesResponse response,
                         client.Call(&v1::Fabric::Stub::ForgetNodes, request, kNoDeadline));
  return context.Print(Record(response));
}

}  // namespace

absl::Status PingPaths(const Context& context, const std::string& node, const std::string& device,
                       const SweepArguments& arguments) {
  RDMAD_RETURN_IF_ERROR(ValidateName("node name", node));
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  v1::PingPathsRequest request;
  request.set_node(node);
  request.set_device(device);
  *request.mutable_options() = ProbeOptionsOf(arguments);
  RDMAD_ASSIGN_OR_RETURN(const FabricReport report,
                         client.Call(&v1::Fabric::Stub::PingPaths, request, kNoDeadline));
  if (context.json()) {
    RDMAD_RETURN_IF_ERROR(context.Print(FabricRecord(report).Add("node", node)));
    return FabricVerdict(report);
  }
  std::string text = node;
  if (report.sent() != 0) {
    absl::StrAppend(&text, ", from ", Printable(report.links(0).port()), ": ", FabricTotals(report),
                    "\n",
                    FabricTable(report.paths(), SIZE_MAX,
                                {"path", "flow_label", "udp_source_port", "sent", "lost_small",
                                 "lost_full", "lost_back", "rtt_p50_us", "full_rtt_p50_us"}));
  }
  RDMAD_RETURN_IF_ERROR(Write(text + Conclusion(report)));
  return FabricVerdict(report);
}

void AddFabricCommands(Command root, const Context& context) {
  const auto mesh = std::make_shared<MeshArguments>();
  const Command command =
      root.Add("mesh", "Have every node probe some others, path by path, and name the faults");
  command.Number("--peers", mesh->peers, "How many others each node probes (default: 8)",
                 {.min = 1, .max = 64});
  command.Number("--paths", mesh->sweep.paths, "How many flow labels to try (default: 16)",
                 {.min = 1, .max = 256});
  command.Number("-c,--count", mesh->sweep.count,
                 "Probes for each direction, path and size (default: 4)", {.min = 1, .max = 1000});
  command.Size("--size", mesh->sweep.size, "Bytes in the small probes (default: 64)",
               {.min = 8, .max = 4096});
  command.Number("--traffic-class", mesh->sweep.traffic_class,
                 "The traffic class: DSCP times 4 (default: each daemon's own)", {.max = 255});
  command.Seconds("--timeout", mesh->sweep.timeout,
                  "How long a node may take to respond (default: 5)");
  command.Text("--html", mesh->html, "Also write a page with heat maps to this file");
  AddExpectOption(command, mesh->expect);
  command.Run([&context, mesh] { return RunMesh(context, *mesh); });

  const auto forget = std::make_shared<ForgetArguments>();
  const Command forget_command =
      root.Add("node", "Manage the cluster's nodes")
          .Add("forget", "Stop counting nodes that have vanished for good as faults");
  const Option lists = forget_command.Texts("LIST", forget->lists, kNodeListHelp);
  forget_command.Flag("--all", forget->all, "Every node that has vanished").Excludes(lists);
  forget_command.Run([&context, forget] { return ForgetNodes(context, *forget); });
}

}  // namespace rdmad::cli
