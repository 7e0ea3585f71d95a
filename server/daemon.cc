#include "server/daemon.h"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/os/errors.h"
#include "common/os/run_directory.h"
#include "server/certificate_reports.h"
#include "server/config/reloader.h"
#include "server/endpoints/node.h"
#include "server/fabric/agent.h"
#include "server/fabric/background_probes.h"
#include "server/monitor/metrics.h"
#include "server/monitor/monitor.h"
#include "server/own_address.h"
#include "server/port_finder.h"
#include "server/rpc/attach_server.h"
#include "server/rpc/connection_limit.h"
#include "server/rpc/directory_host.h"
#include "server/rpc/directory_service.h"
#include "server/rpc/examiner.h"
#include "server/rpc/grpc_server.h"
#include "server/run_directory_lock.h"
#include "server/supervision.h"

namespace rdmad::server {
namespace {

constexpr uint64_t kStopTag = 0;
constexpr uint64_t kPortTag = 1;
// Some changes of a port raise no event.
constexpr int kRefreshMs = 2000;
constexpr int kUnsettledRefreshMs = 250;

absl::StatusOr<Reloader::Metrics> ServeMetrics(const tls::HostPort& address,
                                               std::function<std::string()> render) {
  RDMAD_ASSIGN_OR_RETURN(auto sockets, rpc::ListenForMetrics(address));
  auto server = rpc::PageServer::Start(
      std::move(sockets), {"/metrics", monitor::kMetricsContentType, std::move(render)});
  if (server.ok())
    spdlog::info("serving metrics at http://{}/metrics, to anybody", ToString(address));
  return server;
}

absl::Status OpenToGroup(const std::string& socket) {
  if (chmod(socket.c_str(), 0660) == 0) return absl::OkStatus();
  return os::LastError("cannot set the mode of " + Quote(socket));
}

// Says each new problem once. Fails only if the daemon must give way to another.
absl::Status Announce(endpoints::Node& node, absl::Status& last) {
  absl::Status status = node.Announce();
  if (absl::IsAlreadyExists(status)) return status;
  if (std::exchange(last, status) == status) return absl::OkStatus();
  if (status.ok()) {
    spdlog::info("this node now answers ping");
  } else {
    spdlog::warn("this node does not answer ping yet: {}", std::string(status.message()));
  }
  return absl::OkStatus();
}

absl::Status FollowPorts(os::Poller& events, PortFinder& finder, resources::Resources& resources,
                         const directory::Directory& directory, endpoints::Node& node,
                         absl::Status& announced, std::vector<CertificateMonitor>& certificates,
                         Supervision& supervision, monitor::Monitor& observer) {
  for (bool unsettled = false;;) {
    for (const epoll_event& event :
         events.Wait(unsettled || !announced.ok() ? kUnsettledRefreshMs : kRefreshMs)) {
      if (event.data.u64 == kStopTag) return absl::OkStatus();
    }
    for (CertificateMonitor& monitor : certificates) monitor.Poll();
    unsettled = finder.Poll();
    unsettled |= resources.ports().RefreshPorts();
    observer.Poll();
    supervision.ShowStatus(directory.health());
    // While the directory is away, only its own back-off tries to reach it.
    if (directory.health().ok()) RDMAD_RETURN_IF_ERROR(Announce(node, announced));
  }
}

}  // namespace

absl::Status RunDaemon(const Options& options, int stop_descriptor) {
  RDMAD_ASSIGN_OR_RETURN(const auto selection, SelectPresent(options.devices));
  RDMAD_ASSIGN_OR_RETURN(const os::Descriptor lock, LockRunDirectory(options.run_directory));
  umask(0177);  // Sockets start as the owner's alone.
  RDMAD_ASSIGN_OR_RETURN(os::Poller events, os::Poller::Create());
  RDMAD_RETURN_IF_ERROR(events.Add(stop_descriptor, kStopTag));

  std::vector<CertificateMonitor> certificates = MonitorCertificates(options);
  access::GroupRules rules(options.node, options.groups);

  const std::string location = DirectoryIsOwnAddress(options) ? "" : options.directory;
  // The directory comes first because it must outlive the vectors that follow its groups.
  RDMAD_ASSIGN_OR_RETURN(
      const auto host,
      rpc::DirectoryHost::Create(location, options.node, options.lease,
                                 {options.tls, options.etcd_prefix, options.etcd_tls, rules}));
  directory::Directory& directory = host->directory();
  const std::vector<int> cpus = options.cpus.empty() ? DefaultCpus(selection) : options.cpus;
  RDMAD_ASSIGN_OR_RETURN(const auto resources,
                         resources::Resources::Start(cpus, options.spin, options.limits));
  PortFinder finder(options.devices, options.device, *resources, events, kPortTag);
  RDMAD_RETURN_IF_ERROR(finder.Start());
  if (options.reaches_other_hosts) WarnIfOnlyLoopback(resources->ports().ListPorts());

  const auto secret =
      directory.ShareSecret(resources::Keyring::NewSecret(),
                            std::bind_front(&resources::Keyring::Adopt, &resources->keyring()));
  endpoints::Memberships memberships(directory, rules, resources->accounts());
  endpoints::Owners owners(*resources, memberships);
  endpoints::Endpoints endpoints(*resources, directory, rules, memberships);
  endpoints::Benchmarks benchmarks(*resources, endpoints, directory);
  peer_rpc::PeerRpc peers(directory);
  const auto probes = fabric::ServeProbes(*resources, endpoints, directory, peers);
  endpoints::Node node(options.node, *resources, endpoints, directory);
  absl::Status announced = directory.health();
  if (announced.ok()) {
    RDMAD_RETURN_IF_ERROR(Announce(node, announced));
  } else {
    spdlog::info("waiting for the directory at {}, and serving local calls meanwhile",
                 Quote(location));
  }

  monitor::Monitor observer(*resources, directory,
                            [&] { return ObserveCertificates(certificates); });
  rpc::LongCalls watches(
      {rpc::kMaxWatchStreams,
       "Watch and Wait calls, its limit; end some, or follow the group with an address vector",
       &resources->accounts()});
  fabric::BackgroundProbes background({*resources, endpoints, directory},
                                      std::bind_front(&monitor::Monitor::OnProbeLoss, &observer));
  const auto render_metrics = [&] {
    return monitor::RenderMetrics(observer, {options.node, RDMAD_VERSION}, background.totals());
  };
  Reloader reloader(
      options, rules, *resources, endpoints, background, observer.events(),
      [&](const tls::HostPort& at) { return ServeMetrics(at, render_metrics); },
      [&] {
        endpoints.ApplyRules();
        watches.WakeAll();
        host->registry_service().ApplyRules();
      });
  RDMAD_RETURN_IF_ERROR(reloader.Start());

  const rpc::Examiner examiner(
      {.node = options.node,
       .version = RDMAD_VERSION,
       .directory = location,
       .lease = options.lease,
       .ports_named = !options.devices.empty(),
       .always_spins = options.spin == os::Clock::duration::max(),
       .reaches_other_hosts = options.reaches_other_hosts,
       .certificates = [&] { return ExamineCertificates(certificates); },
       .rules = [&] { return rules.Current(); },
       .config_problem = [&](bool with_cause) { return reloader.Problem(with_cause); }},
      *resources, directory, peers);

  const std::string& folder = options.run_directory;
  const absl::Cleanup remove_sockets = [&] {
    for (const char* name : {os::kAdminSocket, os::kClientSocket, os::kAttachSocket}) {
      unlink((folder + name).c_str());
    }
  };
  RDMAD_ASSIGN_OR_RETURN(
      const auto attach,
      rpc::AttachServer::Start(folder + os::kAttachSocket, owners, {*resources, endpoints},
                               rpc::MaxConnections(resources->accounts())));
  RDMAD_RETURN_IF_ERROR(OpenToGroup(folder + os::kAttachSocket));

  runtime::EventLoop gateway_loop("rdmad-gateway");  // Its copies must hold up no timer.
  rpc::LongCalls exchanges({}, gateway_loop);
  rpc::LongCalls sessions({});
  rpc::Renewals renewals;
  const rpc::Backends backends{
      .node = options.node,
      .version = RDMAD_VERSION,
      .directory_location = location.empty() ? "embedded" : location,
      .listen = options.listen ? ToString(*options.listen) : "",
      .certificate = [&certificates] { return ReportCertificates(certificates); },
      .reload = [&reloader] { return reloader.Reload(); },
      .export_objects = [&reloader] { return reloader.Export(); },
      .config_problem = [&reloader](bool with_cause) { return reloader.Problem(with_cause); },
      .rules = rules,
      .watches = watches,
      .sessions = sessions,
      .renewals = renewals,
      .resources = *resources,
      .directory = directory,
      .memberships = memberships,
      .owners = owners,
      .endpoints = endpoints,
      .benchmarks = benchmarks,
      .monitor = &observer,
      .examiner = &examiner,
      .peers = peers,
      .gateway = {exchanges, resources->accounts(),
                  std::bind_front(&rpc::AttachServer::Connect, attach.get())}};
  std::unique_ptr<rpc::GrpcServer> tcp;
  if (options.listen) {
    RDMAD_ASSIGN_OR_RETURN(tcp, rpc::GrpcServer::OnTcp(*options.listen, options.tls, backends,
                                                       host->registry_service()));
    spdlog::info("listening on {}, with mutual TLS", backends.listen);
  }
  // admin.sock comes last, so that a daemon which answers there is ready.
  RDMAD_ASSIGN_OR_RETURN(const auto clients,
                         rpc::GrpcServer::OnClientSocket(folder + os::kClientSocket, backends));
  RDMAD_RETURN_IF_ERROR(OpenToGroup(folder + os::kClientSocket));
  RDMAD_ASSIGN_OR_RETURN(const auto admin,
                         rpc::GrpcServer::OnAdminSocket(folder + os::kAdminSocket, backends,
                                                        host->registry_service()));

  spdlog::info("node {} is ready in {}, with engines on CPU {}", options.node, Quote(folder),
               absl::StrJoin(cpus, ","));
  Supervision supervision(options.node, *resources, directory.health());
  // Endpoints that end from then on do so with the daemon, and not because their clients have.
  const absl::Cleanup begin_stop = [&] {
    resources->engines().PostToAll(&engine::Loop::BeginStop);
  };
  RDMAD_RETURN_IF_ERROR(FollowPorts(events, finder, *resources, directory, node, announced,
                                    certificates, supervision, observer));
  spdlog::info("stopping");
  return absl::OkStatus();
}

}  // namespace rdmad::server
