#include "server/fabric/probing.h"

#include <algorithm>

#include "server/directory/census.h"
#include "server/endpoints/member_path.h"
#include "server/fabric/participant.h"
#include "server/fabric/report.h"
#include "server/fabric/sampling.h"
#include "server/fabric/survey.h"

namespace rdmad::fabric {
namespace {

// RC gives no choice of path.
void UseMessages(SurveyPlan& plan) {
  plan.messages = true;
  plan.options.set_paths(1);
}

bool HasRcOnlyPort(const directory::Member& node) {
  return std::ranges::any_of(endpoints::PortsOf(node),
                             [](const PortAddress& port) { return IsRcOnly(port.address.qpn); });
}

v1::FabricReport Stamp(v1::FabricReport report, const SurveyPlan& plan, size_t nodes,
                       os::Clock::time_point start) {
  report.set_nodes(nodes);
  if (plan.messages) {
    report.add_notes(
        "a port cannot answer datagrams, so the probes were reliable messages on one path: they "
        "show what is "
        "blocked, but not loss");
  }
  *report.mutable_options() = plan.options;
  report.set_seconds(std::chrono::duration<double>(os::Clock::now() - start).count());
  return report;
}

}  // namespace

absl::StatusOr<v1::FabricReport> PingPaths(resources::Resources& resources,
                                           directory::Directory& directory,
                                           peer_rpc::PeerRpc& peers,
                                           const v1::PingPathsRequest& request,
                                           const std::function<bool()>& cancelled) {
  const os::Clock::time_point start = os::Clock::now();
  SurveyPlan plan{.pairs = {{directory.node(), request.node()}}};
  RDMAD_ASSIGN_OR_RETURN(plan.options, CompleteOptions(request.options()));
  RDMAD_ASSIGN_OR_RETURN(const directory::Member member,
                         directory.Resolve(directory::kNodesGroup, request.node()));
  RDMAD_ASSIGN_OR_RETURN(const resources::Path path,
                         endpoints::SelectPathTo(resources, request.device(), member));
  const std::string port = resources::PortName(path.device);
  if (!path.device.can_answer_datagrams() || IsRcOnly(path.peer.qpn)) UseMessages(plan);
  plan.only_ports = {port, path.peer_port};
  RDMAD_ASSIGN_OR_RETURN(const Measurements found, Survey(peers, plan, cancelled));
  v1::FabricReport report = ReportPing(found, directory.node(), port);
  if (report.links().empty() && report.faults().empty()) {
    return absl::UnavailableError("a node has not yet published that port; try again shortly");
  }
  return Stamp(std::move(report), plan, request.node() == directory.node() ? 1 : 2, start);
}

absl::StatusOr<v1::FabricReport> Mesh(resources::Resources& resources,
                                      directory::Directory& directory, peer_rpc::PeerRpc& peers,
                                      const v1::MeshRequest& request,
                                      const std::function<bool()>& cancelled) {
  const os::Clock::time_point start = os::Clock::now();
  SurveyPlan plan;
  RDMAD_ASSIGN_OR_RETURN(plan.options, CompleteOptions(request.options()));
  RDMAD_RETURN_IF_ERROR(CheckRange("peers", request.peers(), kMaxPeers));
  for (const resources::PortReport& port : resources.ports().ListPorts()) {
    if (!port.info.can_answer_datagrams()) UseMessages(plan);
  }
  const auto& expected = request.expected_nodes();
  RDMAD_ASSIGN_OR_RETURN(const directory::Census census,
                         directory::TakeCensus(directory, {expected.begin(), expected.end()}));
  const std::vector<directory::Member>& nodes = census.present;
  if (std::ranges::any_of(nodes, HasRcOnlyPort)) UseMessages(plan);
  for (const auto& [a, b] : SamplePairs(nodes.size(), request.peers() != 0 ? request.peers() : 8)) {
    plan.pairs.emplace(nodes[a].name, nodes[b].name);
  }
  RDMAD_ASSIGN_OR_RETURN(const Measurements found, Survey(peers, plan, cancelled));
  v1::FabricReport report = ReportMesh(found, census.absent);
  if (plan.pairs.empty()) {
    report.add_notes("nothing was probed, as no two daemons share this directory");
  }
  if (request.with_node_pairs()) AddNodePairs(found, report);
  return Stamp(std::move(report), plan, nodes.size() + census.absent.size(), start);
}

}  // namespace rdmad::fabric
