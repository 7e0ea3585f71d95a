#include "common/doctor/compare.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/doctor/findings.h"

namespace rdmad::doctor {
namespace {

constexpr char kClock[] = "clock";
constexpr absl::Duration kClockTolerance = absl::Seconds(2);

using NodesByValue = std::map<std::string, std::vector<std::string>>;

// Traits that a later release adds are not compared, since `version` then differs anyway.
constexpr std::pair<const char*, const char*> kTraits[] = {
    {"version", "install one release of rdmad on every host"},
    {"kernel", "boot the same kernel, which holds the RDMA drivers"},
    {"device_kind", "run `rdmactl doctor` there to see why it uses another kind of device"},
    {"driver", "nothing, if the adapters are meant to differ"},
    {"firmware", "install the same firmware on every adapter"},
    {"mtu", "give the interfaces one MTU; two hosts use the smaller of theirs"},
    {"protocol", "enable the same RoCE version; hosts with different ones cannot talk"},
    {"address_family", "give the ports addresses of one family"},
    {"ports", "run `rdmactl doctor` there to see which port is down or not selected"},
    {"rails", "use the same rail labels in every host's `devices`"},
    {"memlock", "set LimitMEMLOCK=infinity for every daemon"},
    {"lease", "use the same `lease` in every host's config"},
    {"group_rules", "use the same [[groups]] in every host's config, and reload"},
    {kClock, "run NTP on every host; certificates depend on the time"},
};

std::string ClockState(const std::string& reading, const Round& round) {
  int64_t milliseconds = 0;
  if (!absl::SimpleAtoi(reading, &milliseconds)) return "unknown";
  const absl::Time time = absl::FromUnixMillis(milliseconds);
  if (time > round.end + kClockTolerance) return "ahead of " + round.asker;
  if (time < round.start - kClockTolerance) return "behind " + round.asker;
  return "in step with " + round.asker;
}

void AddDifferences(const char* trait, const char* remedy, const NodesByValue& values,
                    v1::DoctorComparison& comparison) {
  if (values.size() < 2) return;
  size_t hosts = 0;
  for (const auto& [value, nodes] : values) hosts += nodes.size();
  const auto majority = std::ranges::find_if(
      values, [&](const auto& entry) { return 2 * entry.second.size() > hosts; });
  for (const auto& [value, nodes] : values) {
    if (majority != values.end() && value == majority->first) continue;
    v1::DoctorComparison::Difference& difference = *comparison.add_differences();
    difference.set_trait(trait);
    difference.set_value(value);
    difference.mutable_nodes()->Add(nodes.begin(), nodes.end());
    difference.set_remedy(remedy);
    if (majority == values.end()) continue;
    difference.set_majority(majority->first);
    difference.set_majority_hosts(majority->second.size());
  }
}

}  // namespace

std::string Summarize(const v1::DoctorReport& report, absl::Time now, size_t max_bytes) {
  v1::DoctorReport summary;
  *summary.mutable_traits() = report.traits();
  (*summary.mutable_traits())[kClock] = absl::StrCat(absl::ToUnixMillis(now));
  for (const Level level : {kFailure, kWarning}) {
    for (const v1::DoctorCheck& check : report.checks()) {
      if (check.level() != level) continue;
      *summary.add_checks() = check;
      if (summary.ByteSizeLong() > max_bytes) summary.mutable_checks()->RemoveLast();
    }
  }
  return summary.SerializeAsString();
}

v1::DoctorComparison Compare(const std::map<std::string, absl::StatusOr<std::string>>& answers,
                             const Round& round) {
  v1::DoctorComparison comparison;
  comparison.set_hosts(answers.size());
  std::map<std::string, NodesByValue> traits;
  // By whether it is only a warning, so that failures come first, and then by name.
  std::map<std::pair<bool, std::string>, v1::DoctorComparison::Finding> findings;
  for (const auto& [node, answer] : answers) {
    v1::DoctorReport report;
    if (!answer.ok() || !report.ParseFromString(*answer)) {
      v1::DoctorComparison::Silence& silence = *comparison.add_silent();
      silence.set_node(node);
      silence.set_kind("absent");
      silence.set_remedy("run `rdmactl doctor` there");
      silence.set_reason(answer.ok() ? "its answer cannot be read"
                                     : std::string(answer.status().message()));
      continue;
    }
    auto& own = *report.mutable_traits();
    own[kClock] = ClockState(own[kClock], round);
    for (const auto& [trait, remedy] : kTraits) {
      traits[trait][own[trait].empty() ? "none" : own[trait]].push_back(node);
    }
    for (const v1::DoctorCheck& check : report.checks()) {
      v1::DoctorComparison::Finding& finding = findings[{check.ok(), check.name()}];
      if (finding.nodes().empty()) *finding.mutable_check() = check;
      if (finding.nodes().empty() || *finding.nodes().rbegin() != node) finding.add_nodes(node);
    }
  }
  for (const auto& [trait, remedy] : kTraits) {
    AddDifferences(trait, remedy, traits[trait], comparison);
  }
  for (auto& [key, finding] : findings) *comparison.add_findings() = std::move(finding);
  return comparison;
}

}  // namespace rdmad::doctor
