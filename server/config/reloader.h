#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "server/config/options.h"
#include "server/declared/declared_objects.h"
#include "server/fabric/background_probes.h"
#include "server/monitor/event_log.h"
#include "server/rpc/page_server.h"
#include "server/rpc/services.h"

namespace rdmad::server {

// Keeps the group rules, the declared objects, the metrics server and background probing as the
// config file has them. Safe from any thread.
class Reloader {
 public:
  using Metrics = std::unique_ptr<rpc::PageServer>;
  using MetricsStarter = std::function<absl::StatusOr<Metrics>(const tls::HostPort& address)>;

  Reloader(const Options& options, access::GroupRules& rules, resources::Resources& resources,
           endpoints::Endpoints& endpoints, fabric::BackgroundProbes& probes,
           monitor::EventLog& events, MetricsStarter start_metrics,
           std::function<void()> apply_rules)
      : options_(options),
        rules_(rules),
        objects_(resources, endpoints),
        probes_(probes),
        events_(events),
        start_metrics_(std::move(start_metrics)),
        apply_rules_(std::move(apply_rules)) {}
  ~Reloader();

  // Applies the options, and from then on reloads at each SIGHUP, which every thread must block.
  // A successor cannot turn back, so it keeps its predecessor's objects if it cannot apply its own.
  absl::Status Start(std::optional<declared::State> inherited);
  // For a hand-over: no reload runs until the hold is dropped.
  auto Hold() { return std::pair{std::unique_lock(mutex_), objects_.Hold()}; }

  // Logs what it does. A failure changes nothing.
  absl::StatusOr<rpc::ReloadReport> Reload();
  absl::StatusOr<std::string> Export() { return objects_.Export(); }
  // As in rdmad.v1.DaemonStatus. The cause can quote the file.
  std::string Problem(bool with_cause) const;

 private:
  absl::StatusOr<declared::Outcome> ApplyFile();
  void NoteProblem(const absl::Status& reload);
  // Null for no address.
  absl::StatusOr<Metrics> StartMetrics(const std::optional<tls::HostPort>& address) const;

  const Options& options_;
  access::GroupRules& rules_;
  declared::DeclaredObjects objects_;
  fabric::BackgroundProbes& probes_;
  monitor::EventLog& events_;
  const MetricsStarter start_metrics_;
  const std::function<void()> apply_rules_;
  mutable std::mutex problem_mutex_;  // Not held during a reload.
  std::string problem_;
  std::string problem_cause_;
  std::mutex mutex_;
  Metrics metrics_;
  std::optional<tls::HostPort> metrics_address_;
  std::jthread hangups_;
};

}  // namespace rdmad::server
