#include "server/fabric/diagnosis.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "server/fabric/localize.h"

namespace rdmad::fabric {
namespace {

// IPv6, UDP and the RDMA headers, as a device counts them when it picks its MTU.
constexpr uint32_t kHeaderRoom = 80;

std::string Named(const MeasuredPort& port) {
  return absl::StrCat(port.node, " (", port.name, ")");
}

bool IsTotal(const Loss& loss) { return loss.lost * 100 >= loss.sent * 95; }

// A problem's text ends with its remedy, after a semicolon.
Fault FaultOfProblem(Fault fault, const std::string& problem) {
  const size_t end = problem.find("; ");
  absl::StrAppend(&fault.summary, ": ", problem.substr(0, end));
  fault.remedy =
      end != std::string::npos ? problem.substr(end + 2) : "run `rdmactl doctor` on that host";
  return fault;
}

// Fills in the place, and says it in words.
std::string Place(const Measurements& measurements, const Loss& loss, Fault& fault) {
  fault.direction = "both";
  if (loss.scope == Scope::kEverywhere) return "all over the fabric";
  const MeasuredPort& port = measurements.ports[loss.port];
  fault.node = port.node;
  if (!loss.whole_node) fault.port = port.name;
  const std::string name = loss.whole_node ? "every port of " + port.node : Named(port);
  if (loss.scope == Scope::kInto) fault.direction = "in";
  if (loss.scope == Scope::kOutOf || loss.scope == Scope::kLink) fault.direction = "out";
  if (loss.scope == Scope::kInto) return "into " + name;
  if (loss.scope == Scope::kOutOf) return "out of " + name;
  if (loss.scope == Scope::kPort) return "into and out of " + name;
  const MeasuredPort& peer = measurements.ports[loss.peer];
  fault.peer = peer.node;
  fault.peer_port = peer.name;
  return loss.scope == Scope::kLink ? absl::StrCat("from ", Named(port), " to ", Named(peer))
                                    : absl::StrCat("between ", Named(port), " and ", Named(peer));
}

std::string RemedyOf(const Fault& fault) {
  const bool one_port = !fault.node.empty() && fault.peer.empty();
  const std::string where = one_port             ? absl::StrCat(fault.node, " and its switch port")
                            : fault.node.empty() ? "the switches"
                                                 : "both hosts and the switches between them";
  if (fault.kind == "source_port") {
    return absl::StrCat("switches choose a link by this, so look for a bad member of an ECMP or ",
                        "bonded group, or a filter, at ", where);
  }
  if (fault.kind == "mtu") {
    return absl::StrCat("raise the MTU at ", where, " to at least ", fault.size + kHeaderRoom,
                        ", or lower it on every host");
  }
  if (fault.kind == "blocked") {
    return absl::StrCat("check the link, the routes and any filter of UDP port 4791 at ", where);
  }
  return absl::StrCat("check cables, optics, and the error and discard counters at ", where);
}

Fault FaultOfLoss(const Measurements& measurements, const Loss& loss) {
  Fault fault{.sent = loss.sent, .lost = loss.lost};
  const std::string place = Place(measurements, loss, fault);
  for (const PathKey path : loss.paths) {
    if (path > kLastNumberedPath) {
      fault.udp_source_ports.push_back(path);
    } else {
      fault.flow_labels.push_back(FlowLabelOfPath(path - 1));
    }
  }
  std::string which = "probes";
  if (loss.full_size_only) {
    fault.size = loss.example->full_size;
    absl::StrAppend(&which, " of ", fault.size, " bytes");
  }
  for (const auto& [what, values] : {std::pair(" from UDP port ", &fault.udp_source_ports),
                                     std::pair(" with flow label ", &fault.flow_labels)}) {
    if (!values->empty()) absl::StrAppend(&which, what, absl::StrJoin(*values, ", "));
  }
  const double percent = 100.0 * static_cast<double>(loss.lost) / static_cast<double>(loss.sent);
  if (!loss.paths.empty()) {
    fault.kind = "source_port";
  } else if (IsTotal(loss)) {
    fault.kind = loss.full_size_only ? "mtu" : "blocked";
  } else {
    fault.kind = "loss";
  }
  fault.summary = absl::StrFormat("%.3g%% of %s are lost %s", percent, which, place);
  fault.remedy = RemedyOf(fault);
  if (!loss.example->problem.empty()) {
    absl::StrAppend(&fault.remedy, "; ", measurements.ports[loss.example->from].node,
                    " could not send: ", loss.example->problem);
  }
  return fault;
}

// The same loss at every port of a host is one fault, of the host.
std::vector<Loss> MergePorts(const Measurements& measurements, const std::vector<Loss>& losses) {
  std::map<std::string, std::set<uint32_t>> probed;
  for (const MeasuredLink& link : measurements.links) {
    probed[measurements.ports[link.from].node].insert(link.from);
  }
  const auto likeness = [&](const Loss& loss) {
    return std::tuple(measurements.ports[loss.port].node, loss.scope, loss.paths,
                      loss.full_size_only, IsTotal(loss));
  };
  std::vector<Loss> merged;
  for (const Loss& loss : losses) {
    Loss sum = loss;
    sum.sent = sum.lost = 0;
    std::set<uint32_t> ports;
    for (const Loss& other : losses) {
      if (likeness(other) != likeness(loss)) continue;
      ports.insert(other.port);
      sum.sent += other.sent;
      sum.lost += other.lost;
    }
    const bool of_port = loss.scope != Scope::kLink && loss.scope != Scope::kPair;
    sum.whole_node =
        of_port && ports.size() > 1 && ports == probed[measurements.ports[loss.port].node];
    if (!sum.whole_node) merged.push_back(loss);
    if (sum.whole_node && loss.port == *ports.begin()) merged.push_back(sum);
  }
  return merged;
}

}  // namespace

std::vector<Fault> Diagnose(const Measurements& measurements) {
  std::vector<Fault> faults;
  faults.reserve(measurements.absent.size());
  for (const auto& [node, problem] : measurements.absent) {
    faults.push_back(FaultOfProblem(
        {.kind = "absent", .node = node, .summary = node + " took no part"}, problem));
  }
  for (const MeasuredPort& port : measurements.ports) {
    if (port.problem.empty()) continue;
    faults.push_back(FaultOfProblem({.kind = "port_down",
                                     .node = port.node,
                                     .port = port.name,
                                     .summary = Named(port) + " took no part"},
                                    port.problem));
  }

  // What a receiver may have dropped itself says nothing about the fabric.
  std::vector<const MeasuredLink*> trusted;
  std::map<uint32_t, Fault> overloaded;
  for (const MeasuredLink& link : measurements.links) {
    if (!link.overrun || link.lost() == 0) {
      trusted.push_back(&link);
      continue;
    }
    overloaded[link.to].sent += measurements.sent(link);
    overloaded[link.to].lost += link.lost();
  }
  for (const Loss& loss : MergePorts(measurements, Localize(trusted, measurements.count))) {
    faults.push_back(FaultOfLoss(measurements, loss));
  }
  for (const auto& [index, counts] : overloaded) {
    const MeasuredPort& port = measurements.ports[index];
    faults.push_back({.kind = "overloaded",
                      .node = port.node,
                      .port = port.name,
                      .direction = "in",
                      .sent = counts.sent,
                      .lost = counts.lost,
                      .summary = Named(port) + " cannot keep up with what it receives",
                      .remedy = "give its engine a core of its own (--cpus), and on a soft device "
                                "raise net.core.rmem_max"});
  }
  return faults;
}

std::vector<Fault> FindSmallMtus(const Measurements& measurements) {
  std::map<std::pair<std::string, std::string>, std::map<uint32_t, size_t>> tallies;
  for (const MeasuredPort& port : measurements.ports) {
    if (port.problem.empty()) ++tallies[{port.rail, port.device_kind}][port.mtu];
  }
  std::vector<Fault> faults;
  for (const MeasuredPort& port : measurements.ports) {
    if (!port.problem.empty()) continue;
    const auto& tally = tallies.at({port.rail, port.device_kind});
    const uint32_t usual =
        std::max_element(tally.rbegin(), tally.rend(), [](const auto& a, const auto& b) {
          return a.second < b.second;
        })->first;
    if (port.mtu >= usual) continue;
    faults.push_back({.kind = "small_mtu",
                      .node = port.node,
                      .port = port.name,
                      .direction = "both",
                      .size = port.mtu,
                      .summary = absl::StrCat(Named(port), " has an MTU of ", port.mtu,
                                              ", and most have ", usual),
                      .remedy = absl::StrCat("raise the MTU of its interface to at least ",
                                             usual + kHeaderRoom, ", and restart its daemon")});
  }
  return faults;
}

}  // namespace rdmad::fabric
