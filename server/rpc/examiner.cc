#include "server/rpc/examiner.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/doctor/compare.h"
#include "common/doctor/gather.h"
#include "common/doctor/judge.h"
#include "server/directory/census.h"

namespace rdmad::rpc {
namespace {

// Its task is the number of nodes, which spares each of them listing all the others.
constexpr char kDoctorMethod[] = "doctor";

doctor::Port ExaminePort(const resources::PortReport& report) {
  const device::Info& info = report.info;
  const bool soft = info.kind == "soft";
  // A problem that the port's last state does not explain means that the device has gone.
  const bool explained = report.problem.ok() || !report.state.active ||
                         BestGid(report.state.gids, {.netdev = report.netdev}) == nullptr;
  const bool open = report.state.mtu != 0 && explained;
  doctor::Port port;
  const bool absent = info.port == 0;
  if (soft || absent) {
    port = {.name = info.name, .soft = soft};
  } else {
    port = open ? doctor::DescribeVerbsPort(info.name, info.port)
                : doctor::TryVerbsPort(info.name, info.port);
  }
  port.rail = report.rail;
  port.netdev = report.netdev;
  port.state = report.state;
  if (open || port.obstacle != device::Obstacle::kNone) return port;
  port.obstacle = device::Obstacle::kOther;
  port.problem = soft || absent ? report.problem
                                : absl::FailedPreconditionError(absl::StrCat(
                                      "the daemon could not open the port, and will try again: ",
                                      report.problem.message()));
  return port;
}

// Equal for equal rules, on every host that runs this release.
std::string DigestOfRules(const std::vector<access::GroupRule>& rules) {
  if (rules.empty()) return "none";
  std::string text;
  for (const access::GroupRule& rule : rules) {
    absl::StrAppend(&text, "\n", rule.name);
    for (const auto* callers : {&rule.join, &rule.watch}) {
      for (const access::CallerPattern& caller : *callers) {
        absl::StrAppend(&text, " ", caller.uid ? absl::StrCat(*caller.uid) : "", ":",
                        caller.certificate);
      }
      text += ";";
    }
    for (const std::string& node : rule.nodes) absl::StrAppend(&text, " ", node);
  }
  const auto digest = static_cast<uint32_t>(std::hash<std::string>()(text));
  return absl::StrCat(rules.size(), " with digest ", absl::Hex(digest, absl::kZeroPad8));
}

}  // namespace

Examiner::Examiner(Setup setup, resources::Resources& resources, directory::Directory& directory,
                   peer_rpc::PeerRpc& peers)
    : setup_(std::move(setup)),
      resources_(resources),
      directory_(directory),
      peers_(peers),
      service_(peers.Serve(
          kDoctorMethod,
          [this](const std::string& task, const std::stop_token&) -> absl::StatusOr<std::string> {
            uint32_t nodes = 0;
            if (!absl::SimpleAtoi(task, &nodes)) {
              return absl::InvalidArgumentError(
                  "the task makes no sense; run one release of rdmad on every host");
            }
            const v1::DoctorReport report = Examine(/*for_admin=*/false, nodes);
            return doctor::Summarize(report, absl::Now(), peer_rpc::PeerRpc::kMaxBytes);
          })) {}

doctor::Daemon Examiner::DescribeDaemon(std::optional<uint64_t> nodes) const {
  doctor::Daemon daemon{
      .directory = setup_.directory,
      .directory_health = directory_.health(),
      .reaches_other_hosts = setup_.reaches_other_hosts,
      .settings = {{"version", setup_.version},
                   {"lease", absl::FormatDuration(absl::FromChrono(setup_.lease))},
                   {"group_rules", DigestOfRules(setup_.rules())}}};
  if (!daemon.directory_health.ok()) return daemon;
  if (!nodes) {
    const auto listed = directory::ListNodes(directory_);
    daemon.directory_health = listed.status();
    if (!listed.ok()) return daemon;
    nodes = listed->size();
  }
  daemon.nodes = *nodes;
  daemon.registration = directory_.Resolve(directory::kNodesGroup, setup_.node).status();
  return daemon;
}

v1::DoctorReport Examiner::Examine(bool for_admin, std::optional<uint64_t> nodes) const {
  doctor::Facts facts = doctor::GatherHost();
  facts.node = setup_.node;
  facts.ports_named = setup_.ports_named;
  facts.always_spins = setup_.always_spins;
  facts.certificates = setup_.certificates();
  for (const resources::PortReport& port : resources_.ports().ListPorts()) {
    facts.ports.push_back(ExaminePort(port));
  }
  const resources::Report status = resources_.statistics().Status();
  std::vector<int> cpus;
  cpus.reserve(status.engines.size());
  for (const resources::EngineReport& engine : status.engines) cpus.push_back(engine.cpu);
  facts.engines = doctor::DescribeEngines(cpus);
  for (size_t i = 0; i < cpus.size(); ++i)
    facts.engines[i].allowed_cpus = status.engines[i].allowed_cpus;
  facts.daemon = DescribeDaemon(nodes);
  facts.daemon->config_problem = setup_.config_problem(for_admin);
  facts.daemon->counters = status.counters;

  v1::DoctorReport report;
  doctor::Judge(facts, report);
  return report;
}

absl::StatusOr<v1::DoctorComparison> Examiner::Compare(
    const std::set<std::string>& expected, std::chrono::milliseconds timeout,
    const std::function<bool()>& cancelled) const {
  RDMAD_RETURN_IF_ERROR(directory_.health());
  RDMAD_ASSIGN_OR_RETURN(const directory::Census census,
                         directory::TakeCensus(directory_, expected));
  const std::string task = absl::StrCat(census.present.size());
  // This one is examined even if it has failed to register.
  std::map<std::string, std::string> tasks{{setup_.node, task}};
  for (const directory::Member& node : census.present) tasks[node.name] = task;
  const absl::Time start = absl::Now();
  RDMAD_ASSIGN_OR_RETURN(const auto answers, peers_.Ask(kDoctorMethod, tasks, timeout, cancelled));
  v1::DoctorComparison comparison = doctor::Compare(answers, {setup_.node, start, absl::Now()});
  for (const directory::AbsentNode& absent : census.absent) {
    if (answers.contains(absent.node)) continue;
    v1::DoctorComparison::Silence& silence = *comparison.add_silent();
    silence.set_node(absent.node);
    silence.set_kind(absent.kind);
    silence.set_reason(absent.reason);
    silence.set_remedy(absent.remedy);
    comparison.set_hosts(comparison.hosts() + 1);
  }
  return comparison;
}

}  // namespace rdmad::rpc
