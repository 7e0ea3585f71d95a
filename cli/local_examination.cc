#include "cli/local_examination.h"

#include <unistd.h>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/config/config.h"
#include "common/doctor/gather.h"
#include "common/doctor/judge.h"
#include "common/os/cpus.h"
#include "dataplane/device/selection/selection.h"
#include "dataplane/device/soft/port.h"

namespace rdmad::cli {
namespace {

constexpr char kPackagedConfig[] = "/etc/rdmad/rdmad.toml";

config::Config LoadSettings(std::string path, v1::DoctorReport& report) {
  if (path.empty() && ::access(kPackagedConfig, F_OK) != 0 && errno == ENOENT) {
    doctor::Check(report, "config").Skip("there is none, so defaults are assumed; give --config");
    return {};
  }
  if (path.empty()) path = kPackagedConfig;
  const doctor::Check check(report, "config", path);
  absl::StatusOr<config::Config> loaded = config::Load(path);
  if (loaded.ok()) {
    check.Pass("it can be read; `rdmad --check-config` checks every value");
    return *std::move(loaded);
  }
  check.Explain(doctor::kFailure, loaded.status(), "correct the file, or give --config another");
  return {};
}

absl::Status ReadSoftPort(const std::string& where, doctor::Port& port) {
  RDMAD_ASSIGN_OR_RETURN(const auto address, device::soft::FindLocation(where));
  RDMAD_ASSIGN_OR_RETURN(port.state, device::soft::ReadPort(address));
  return absl::OkStatus();
}

doctor::Port TryPort(const device::SelectedDevice& selected) {
  doctor::Port port{.name = "soft:" + selected.soft, .soft = true};
  if (selected.soft.empty()) {
    port = doctor::TryVerbsPort(selected.verbs.name, selected.verbs.port);
  } else if (port.problem = ReadSoftPort(selected.soft, port); !port.problem.ok()) {
    port.obstacle = device::Obstacle::kNoDevice;
  }
  std::erase_if(port.state.gids.entries, [&](const GidEntry& entry) {
    return selected.subnet && !selected.subnet->Contains(entry.gid);
  });
  port.netdev = selected.netdev;
  port.rail = selected.rail;
  return port;
}

}  // namespace

void ExamineLocally(const std::string& config_path, v1::DoctorReport& report) {
  config::Config loaded = LoadSettings(config_path, report);
  const auto texts = [&](const char* key) { return loaded.settings[key].texts; };
  const auto text = [&](const char* key) { return absl::StrJoin(texts(key), ","); };

  doctor::Facts facts = doctor::GatherHost();
  facts.node = text("node");
  facts.ports_named = !texts("devices").empty();
  facts.always_spins = absl::EqualsIgnoreCase(text("spin"), "always");
  const auto selection = device::SelectDevices(texts("devices"), device::ListVerbsPorts());
  if (selection.ok()) {
    for (const device::SelectedDevice& each : *selection) facts.ports.push_back(TryPort(each));
  } else {
    doctor::Check(report, "device")
        .Explain(doctor::kFailure, selection.status(), "correct `devices` in the config");
  }
  if (const auto cpus = os::ParseCpuList(text("cpus")); cpus.ok()) {
    facts.engines = doctor::DescribeEngines(*cpus);
  }
  for (const char* key : {"tls_dir", "etcd_tls_dir"}) {
    if (!text(key).empty()) facts.certificates.push_back(doctor::ReadCertificate(text(key)));
  }
  doctor::Judge(facts, report);
  doctor::Check(report, "service")
      .Skip("devices and files were opened as this user, and not as the daemon's");
}

}  // namespace rdmad::cli
