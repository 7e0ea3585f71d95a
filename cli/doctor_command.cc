// doctor.
#include <algorithm>
#include <memory>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "cli/local_examination.h"
#include "cli/node_list.h"
#include "common/doctor/findings.h"
#include "rdmad/v1/doctor.grpc.pb.h"

namespace rdmad::cli {
namespace {

constexpr std::chrono::seconds kExaminationTimeout{15};
constexpr int kMaxNodesShown = 8;

struct DoctorArguments {
  bool cluster = false;
  double timeout = 0;
  std::string config;
  ExpectArguments expect;
};

std::string LevelWord(const v1::DoctorCheck& check) {
  if (!check.ok()) return "FAIL";
  return check.level() == doctor::kWarning ? "WARN" : "ok";
}

// A label, a name in a column, and a text; any remedy goes under the text.
std::string DoctorLine(const std::string& label, const std::string& name, const std::string& text,
                       const std::string& remedy = "") {
  std::string line = absl::StrFormat("%-6s %-15s  %s\n", label, Printable(name), Printable(text));
  if (!remedy.empty()) absl::StrAppendFormat(&line, "%24sremedy: %s\n", "", Printable(remedy));
  return line;
}

std::string WhatWasFound(const v1::DoctorCheck& check) {
  return check.subject().empty() ? check.found() : check.subject() + ": " + check.found();
}

std::string SomeNodes(const google::protobuf::RepeatedPtrField<std::string>& nodes) {
  const int shown = std::min(nodes.size(), kMaxNodesShown);
  std::string text = absl::StrJoin(nodes.begin(), nodes.begin() + shown, ", ");
  if (shown < nodes.size()) absl::StrAppend(&text, " and ", nodes.size() - shown, " more");
  return text;
}

// The worst comes last, where the eye is when the command ends.
std::string ReportText(const v1::DoctorReport& report) {
  std::string text;
  for (const v1::DoctorReport::Untested& untested : report.not_tested()) {
    absl::StrAppend(&text, DoctorLine("-", untested.name(), "not tested: " + untested.reason()));
  }
  std::map<doctor::Level, int> counts;
  for (const doctor::Level level : {doctor::kPassed, doctor::kWarning, doctor::kFailure}) {
    for (const v1::DoctorCheck& check : report.checks()) {
      if (check.level() != level) continue;
      if (counts[level]++ == 0) text += "\n";
      text += DoctorLine(LevelWord(check), check.name(), WhatWasFound(check), check.remedy());
    }
  }
  return absl::StrCat(text, "\n", report.node().empty() ? "this host" : Printable(report.node()),
                      ": ", counts[doctor::kPassed], " ok, ", counts[doctor::kWarning], " warned, ",
                      counts[doctor::kFailure], " failed\n");
}

std::string ComparisonText(const v1::DoctorComparison& comparison) {
  std::string text = DoctorLine("-", "peers", "not tested: no path was probed; use `rdmactl mesh`");
  for (const v1::DoctorComparison::Difference& odd : comparison.differences()) {
    const std::string rest = odd.majority_hosts() == 0
                                 ? "no value has a majority"
                                 : absl::StrCat(odd.majority_hosts(), " have ", odd.majority());
    text += DoctorLine("DIFFER", odd.trait(),
                       absl::StrCat(SomeNodes(odd.nodes()), ": ", odd.value(), "; ", rest),
                       odd.remedy());
  }
  const int answered = static_cast<int>(comparison.hosts()) - comparison.silent_size();
  for (int i = comparison.findings_size() - 1; i >= 0; --i) {
    const v1::DoctorComparison::Finding& finding = comparison.findings(i);
    const v1::DoctorCheck& check = finding.check();
    std::string where = finding.nodes_size() == answered && answered > 1
                            ? "every host"
                            : SomeNodes(finding.nodes());
    if (finding.nodes_size() > 1) absl::StrAppend(&where, ", as on ", finding.nodes(0));
    text += DoctorLine(LevelWord(check), check.name(), where + ": " + WhatWasFound(check),
                       check.remedy());
  }
  for (const v1::DoctorComparison::Silence& silence : comparison.silent()) {
    const bool asked = silence.kind() != "vanished" && silence.kind() != "missing";
    text +=
        DoctorLine(asked ? "SILENT" : "GONE", silence.node(), silence.reason(), silence.remedy());
  }
  return absl::StrCat(text, "\n", answered, " of ", comparison.hosts(), " hosts answered",
                      comparison.differences().empty() ? ", and their set-up is alike\n" : "\n");
}

absl::Status CompareHosts(const Context& context, const DoctorArguments& arguments) {
  RDMAD_ASSIGN_OR_RETURN(const std::set<std::string> expected, ExpectedNodes(arguments.expect));
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  const double timeout = arguments.timeout;
  v1::DoctorCompareRequest request;
  request.mutable_expected_nodes()->Add(expected.begin(), expected.end());
  request.set_timeout_seconds(timeout);
  RDMAD_ASSIGN_OR_RETURN(
      const v1::DoctorComparison comparison,
      client.Call(&v1::Doctor::Stub::Compare, request, AfterSeconds(timeout) + kCallTimeout));
  RDMAD_RETURN_IF_ERROR(context.json() ? context.Print(Record(comparison))
                                       : Write(ComparisonText(comparison)));
  std::set<std::string> failing;
  for (const v1::DoctorComparison::Finding& finding : comparison.findings()) {
    if (!finding.check().ok()) failing.insert(finding.nodes().begin(), finding.nodes().end());
  }
  if (failing.empty() && comparison.silent().empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("hosts that fail a check: ", failing.size(),
                   "; that did not answer: ", comparison.silent_size()));
}

absl::StatusOr<v1::DoctorReport> ExamineHost(const Context& context, const std::string& config) {
  const absl::StatusOr<Client> client = context.ConnectAsOperator();
  absl::StatusOr<v1::DoctorReport> answer =
      client.ok() ? client->Call(&v1::Doctor::Stub::Examine, v1::DoctorExamineRequest(),
                                 After(kExaminationTimeout))
                  : client.status();
  if (answer.ok()) {
    doctor::Check(*answer, "daemon").Pass("it runs, and these are its own findings");
    if (!config.empty()) {
      doctor::Check(*answer, "config").Skip("the running daemon's settings were examined instead");
    }
    return answer;
  }
  // This host says nothing about another.
  RDMAD_ASSIGN_OR_RETURN(const ClientOptions options, context.Options());
  if (!options.server.empty()) return answer;

  v1::DoctorReport report;
  // A host may be examined before its daemon is first started.
  const bool not_running = absl::IsUnavailable(client.status());
  doctor::Check(report, "daemon")
      .Explain(not_running ? doctor::kWarning : doctor::kFailure, answer.status(),
               "see its log, and restart it if it is older than rdmactl");
  ExamineLocally(config, report);
  return report;
}

absl::Status RunDoctor(const Context& context, const DoctorArguments& arguments) {
  if (arguments.cluster) return CompareHosts(context, arguments);
  RDMAD_ASSIGN_OR_RETURN(const std::set<std::string> expected, ExpectedNodes(arguments.expect));
  if (!expected.empty()) return UsageError("--expect is for other hosts; add --cluster");
  if (arguments.timeout != 0) return UsageError("--timeout is for other hosts; add --cluster");
  RDMAD_ASSIGN_OR_RETURN(const v1::DoctorReport report, ExamineHost(context, arguments.config));
  RDMAD_RETURN_IF_ERROR(context.json() ? context.Print(Record(report)) : Write(ReportText(report)));
  std::set<std::string> failed;
  for (const v1::DoctorCheck& check : report.checks()) {
    if (!check.ok()) failed.insert(check.name());
  }
  if (failed.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError("failed checks: " + absl::StrJoin(failed, ", "));
}

}  // namespace

void AddDoctorCommand(Command root, const Context& context) {
  const Command command =
      root.Add("doctor", "Find what is wrong with this host's set-up; needs no daemon");
  auto arguments = std::make_shared<DoctorArguments>();
  const Option cluster = command.Flag("--cluster", arguments->cluster,
                                      "Examine every node, and list those that differ");
  command.Seconds("--timeout", arguments->timeout, "How long the nodes have to answer; default 5");
  AddExpectOption(command, arguments->expect);
  command
      .Text("--config", arguments->config,
            "The config file to go by if no daemon runs; default /etc/rdmad/rdmad.toml")
      .Excludes(cluster);
  command.Run([&context, arguments] { return RunDoctor(context, *arguments); });
}

}  // namespace rdmad::cli
