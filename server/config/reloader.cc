#include "server/config/reloader.h"

#include <pthread.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace rdmad::server {
namespace {

// For a log, and for one gRPC message.
std::vector<std::string> Abridge(std::vector<std::string> lines) {
  constexpr size_t kMostLines = 1000;
  if (const size_t count = lines.size(); count > kMostLines) {
    lines.resize(kMostLines);
    lines.push_back(absl::StrCat("and ", count - kMostLines, " more"));
  }
  return lines;
}

std::string MetricsAddress(const std::optional<tls::HostPort>& address) {
  return address ? ToString(*address) : "";
}

rpc::ReloadReport LogOutcome(declared::Outcome outcome) {
  rpc::ReloadReport report{Abridge(std::move(outcome.changes)),
                           Abridge(std::move(outcome.waiting))};
  for (const std::string& line : report.changes) spdlog::info("{}", line);
  for (const std::string& line : report.waiting) spdlog::warn("{}", line);
  return report;
}

}  // namespace

Reloader::~Reloader() {
  if (hangups_.request_stop()) pthread_kill(hangups_.native_handle(), SIGHUP);
}

absl::Status Reloader::Start(std::optional<declared::State> inherited) {
  RDMAD_ASSIGN_OR_RETURN(metrics_, StartMetrics(options_.metrics));
  metrics_address_ = options_.metrics;
  if (inherited) objects_.Hold().second = std::move(*inherited);
  if (absl::StatusOr<declared::Outcome> outcome = objects_.Apply(options_.objects); outcome.ok()) {
    LogOutcome(*std::move(outcome));
  } else if (inherited) {
    spdlog::error("the declared objects stay as they were: {}",
                  std::string(outcome.status().message()));
    NoteProblem(outcome.status());
  } else {
    return outcome.status();
  }
  probes_.SetPeers(options_.probe_peers);
  hangups_ = std::jthread([this](const std::stop_token& stop) {
    sigset_t hangup;
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    for (int signal = 0; sigwait(&hangup, &signal) == 0 && !stop.stop_requested();) {
      Reload().IgnoreError();
    }
  });
  return absl::OkStatus();
}

absl::StatusOr<rpc::ReloadReport> Reloader::Reload() {
  const std::lock_guard lock(mutex_);
  absl::StatusOr<declared::Outcome> outcome = ApplyFile();
  NoteProblem(outcome.status());
  if (!outcome.ok()) {
    const std::string why =
        absl::StrCat("the reload failed, and changed nothing: ", outcome.status().message());
    spdlog::error("{}", why);
    events_.Add(
        {monitor::EventKind::kReload, "", "failed", std::string(outcome.status().message())});
    return absl::FailedPreconditionError(why);
  }
  const size_t changes = outcome->changes.size();
  rpc::ReloadReport report = LogOutcome(*std::move(outcome));
  spdlog::info("reloaded the config; changes: {}", changes);
  events_.Add({monitor::EventKind::kReload, "", "applied", absl::StrCat("changes: ", changes)});
  return report;
}

void Reloader::NoteProblem(const absl::Status& reload) {
  std::error_code ignored;
  // A start does without a default file that is missing.
  const bool has_file = options_.file_is_required
                            ? !std::filesystem::is_other(options_.file, ignored)
                            : std::filesystem::is_regular_file(options_.file, ignored);
  const absl::Status start = reload.ok() || !has_file ? absl::OkStatus() : CheckNextStart(options_);
  const std::lock_guard lock(problem_mutex_);
  problem_ = !start.ok()                ? "the next start would refuse the config file"
             : !reload.ok() && has_file ? "the last reload failed, so the config file is not in use"
                                        : "";
  problem_cause_ = std::string(start.ok() ? reload.message() : start.message());
}

std::string Reloader::Problem(bool with_cause) const {
  const std::lock_guard lock(problem_mutex_);
  if (problem_.empty()) return "";
  return problem_ + (with_cause ? ": " + problem_cause_ : "; an admin's `rdmactl status` says why");
}

absl::StatusOr<Reloader::Metrics> Reloader::StartMetrics(
    const std::optional<tls::HostPort>& address) const {
  if (!address) return nullptr;
  return start_metrics_(*address);
}

absl::StatusOr<declared::Outcome> Reloader::ApplyFile() {
  RDMAD_ASSIGN_OR_RETURN(Options next, Reread(options_));
  const std::string address = MetricsAddress(next.metrics);
  const bool moves = address != MetricsAddress(metrics_address_);
  // It runs after `metrics` has gone, and so has let go of the port.
  const absl::Cleanup restore = [this] {
    if (metrics_ != nullptr) return;
    absl::StatusOr<Metrics> again = StartMetrics(metrics_address_);
    if (again.ok()) {
      metrics_ = *std::move(again);
    } else {
      spdlog::error("{}", std::string(again.status().message()));
    }
  };
  Metrics metrics;
  if (moves) {
    // One port cannot be bound on every address and on one of them at once.
    if (next.metrics && metrics_address_ && next.metrics->port == metrics_address_->port) {
      metrics_.reset();
    }
    RDMAD_ASSIGN_OR_RETURN(metrics, StartMetrics(next.metrics));
  }
  RDMAD_ASSIGN_OR_RETURN(declared::Outcome outcome, objects_.Apply(std::move(next.objects)));
  const size_t count = next.groups.size();
  if (rules_.Replace(std::move(next.groups))) {
    apply_rules_();
    outcome.changes.push_back(absl::StrCat("changed the group rules, which now number ", count));
  }
  if (moves) {
    metrics_address_ = next.metrics;
    metrics_ = std::move(metrics);
    outcome.changes.push_back(address.empty() ? "stopped serving metrics"
                                              : "moved the metrics to " + Quote(address));
  }
  if (probes_.SetPeers(next.probe_peers)) {
    outcome.changes.push_back(absl::StrCat("changed probe_peers to ", next.probe_peers));
  }
  return outcome;
}

}  // namespace rdmad::server
