#include "server/daemon.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/os/errors.h"
#include "common/os/run_directory.h"
#include "common/os/unix_socket.h"
#include "server/certificate_reports.h"
#include "server/config/reloader.h"
#include "server/endpoints/node.h"
#include "server/fabric/agent.h"
#include "server/fabric/background_probes.h"
#include "server/handover/predecessor.h"
#include "server/handover/successor.h"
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
constexpr uint64_t kSuccessorTag = 2;
// Some changes of a port raise no event.
constexpr int kRefreshMs = 2000;
constexpr int kUnsettledRefreshMs = 250;

// `sockets` is empty unless they are open already.
absl::StatusOr<Reloader::Metrics> ServePages(const tls::HostPort& address,
                                             std::vector<os::Descriptor> sockets,
                                             std::vector<rpc::PageServer::Page> pages) {
  if (sockets.empty()) {
    RDMAD_ASSIGN_OR_RETURN(sockets, rpc::ListenForMetrics(address));
  }
  auto server = rpc::PageServer::Start(std::move(sockets), std::move(pages));
  if (server.ok())
    spdlog::info("serving metrics at http://{}/metrics, to anybody", ToString(address));
  return server;
}

// Anybody may ask, so it gives no details.
absl::StatusOr<std::string> ReportReadiness(resources::Resources& resources,
                                            const directory::Directory& directory) {
  if (!directory.health().ok())
    return absl::UnavailableError("not ready: the directory does not answer");
  if (std::ranges::none_of(resources.ports().ListPorts(),
                           [](const auto& port) { return port.problem.ok(); }))
    return absl::UnavailableError("not ready: no port can be used");
  return "ready\n";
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

// `poll` is true while ports may change again soon.
absl::Status RunUntilStopped(os::Poller& events, const std::function<absl::StatusOr<bool>()>& poll,
                             const std::function<absl::Status()>& on_successor) {
  for (bool unsettled = true;;) {
    for (const epoll_event& event : events.Wait(unsettled ? kUnsettledRefreshMs : kRefreshMs)) {
      if (event.data.u64 == kStopTag) return absl::OkStatus();
      if (event.data.u64 == kSuccessorTag) RDMAD_RETURN_IF_ERROR(on_successor());
    }
    RDMAD_ASSIGN_OR_RETURN(unsettled, poll());
  }
}

// It has the lock, or else a predecessor. `successor` is null from the time that it has taken over.
absl::Status Serve(const Options& options, int stop_descriptor, os::Descriptor& lock,
                   std::unique_ptr<handover::Successor>& successor) {
  RDMAD_ASSIGN_OR_RETURN(const auto selection, SelectPresent(options.devices));
  umask(0177);  // Sockets start as the owner's alone.
  RDMAD_ASSIGN_OR_RETURN(os::Poller events, os::Poller::Create());
  RDMAD_RETURN_IF_ERROR(events.Add(stop_descriptor, kStopTag));
  handover::Launcher launcher(options.arguments);

  std::vector<CertificateMonitor> certificates = MonitorCertificates(options);
  access::GroupRules rules(options.node, options.groups);

  const std::string location = DirectoryIsOwnAddress(options) ? "" : options.directory;
  // The directory comes first because it must outlive the vectors that follow its groups.
  RDMAD_ASSIGN_OR_RETURN(
      const auto host,
      rpc::DirectoryHost::Create(location, options.node, options.lease,
                                 {options.tls, options.etcd_prefix, options.etcd_tls, rules}));
  directory::Directory& directory = host->directory();
  std::vector<int> cpus = options.cpus.empty() ? DefaultCpus(selection) : options.cpus;
  resources::Limits limits = options.limits;
  while (successor != nullptr && cpus.size() < successor->engines_in_use())
    cpus.push_back(cpus[limits.spare_engines++]);
  RDMAD_ASSIGN_OR_RETURN(const auto resources,
                         resources::Resources::Start(cpus, options.spin, limits));
  if (successor != nullptr) handover::Successor::HoldEngines(resources->engines());
  PortFinder finder(options.devices, options.device, *resources, events, kPortTag);
  RDMAD_RETURN_IF_ERROR(finder.Start());
  if (options.reaches_other_hosts) WarnIfOnlyLoopback(resources->ports().ListPorts());

  endpoints::Memberships memberships(directory, rules, resources->accounts());
  endpoints::Owners owners(*resources, memberships);
  endpoints::Endpoints endpoints(*resources, directory, rules, memberships);
  RDMAD_ASSIGN_OR_RETURN(const auto attach,
                         rpc::AttachServer::Create(owners, {*resources, endpoints},
                                                   rpc::MaxConnections(resources->accounts())));
  const handover::State state{*resources, *host, owners, endpoints, *attach};

  std::optional<Sockets> sockets;
  std::vector<os::Descriptor> metrics_sockets;
  std::optional<declared::State> inherited_objects;
  std::optional<directory::Member> inherited_node;
  std::unique_ptr<handover::Successor> taken_over;
  if (successor != nullptr) {
    // All that can fail comes first, while the predecessor can still carry on.
    RDMAD_ASSIGN_OR_RETURN(sockets, Sockets::Open(options));
    if (options.metrics) {
      RDMAD_ASSIGN_OR_RETURN(metrics_sockets, rpc::ListenForMetrics(*options.metrics));
    }
    lock = successor->TakeOver(state, inherited_objects.emplace());
    taken_over = std::move(successor);
    inherited_node = directory.TakeOver();
    endpoints.TakeOver();
    access::quotas_waived = false;
    host->registry_service().ApplyRules();
  }

  const auto secret =
      directory.ShareSecret(resources::Keyring::NewSecret(),
                            std::bind_front(&resources::Keyring::Adopt, &resources->keyring()));
  endpoints::Benchmarks benchmarks(*resources, endpoints, directory);
  peer_rpc::PeerRpc peers(directory);
  const auto probes = fabric::ServeProbes(*resources, endpoints, directory, peers);
  endpoints::Node node(options.node, *resources, endpoints, directory, inherited_node);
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
  const std::vector<rpc::PageServer::Page> pages = {
      {"/metrics", monitor::kMetricsContentType,
       [&] {
         return monitor::RenderMetrics(observer, {options.node, RDMAD_VERSION},
                                       background.totals());
       }},
      // The answer needs the control thread and every engine.
      {"/healthz", "text/plain", [&] { return resources->statistics().Status(), "alive\n"; }},
      {"/readyz", "text/plain", [&] { return ReportReadiness(*resources, directory); }}};
  Reloader reloader(
      options, rules, *resources, endpoints, background, observer.events(),
      [&](const tls::HostPort& at) {
        return ServePages(at, std::exchange(metrics_sockets, {}), pages);
      },
      [&] {
        endpoints.ApplyRules();
        watches.WakeAll();
        host->registry_service().ApplyRules();
      });
  RDMAD_RETURN_IF_ERROR(reloader.Start(std::move(inherited_objects)));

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

  if (!sockets) {
    RDMAD_ASSIGN_OR_RETURN(sockets, Sockets::Open(options));
  }
  const absl::Cleanup remove_sockets = [&] { RemoveSockets(options); };
  rpc::Renewals renewals;  // It must outlast the sessions, which leave it as they end.
  rpc::CallGate gate;
  runtime::EventLoop gateway_loop("rdmad-gateway");  // Its copies must hold up no timer.
  rpc::LongCalls exchanges({}, gateway_loop);
  rpc::LongCalls sessions({});
  const rpc::Backends backends{
      .node = options.node,
      .version = RDMAD_VERSION,
      .directory_location = location.empty() ? "embedded" : location,
      .listen = options.listen ? ToString(*options.listen) : "",
      .certificate = [&certificates] { return ReportCertificates(certificates); },
      .reload = [&reloader] { return reloader.Reload(); },
      .export_objects = [&reloader] { return reloader.Export(); },
      .config_problem = [&reloader](bool with_cause) { return reloader.Problem(with_cause); },
      .upgrade = [&launcher] { return launcher.Upgrade(); },
      .rules = rules,
      .watches = watches,
      .sessions = sessions,
      .renewals = renewals,
      .gate = gate,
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
  RDMAD_ASSIGN_OR_RETURN(
      const os::Descriptor successors,
      os::ListenOnUnixSocket(options.run_directory + os::kUpdateSocket, SOCK_SEQPACKET));
  RDMAD_RETURN_IF_ERROR(events.Add(successors.get(), kSuccessorTag));
  Servers servers(*std::move(sockets), options.tls, backends, host->registry_service(), *attach);
  RDMAD_RETURN_IF_ERROR(servers.Start());
  if (options.listen) spdlog::info("listening on {}, with mutual TLS", backends.listen);
  handover::Predecessor predecessor(
      {options.node, state, servers, reloader, gate, launcher, lock, stop_descriptor});

  spdlog::info("node {} is ready in {}, with engines on CPU {}", options.node,
               Quote(options.run_directory), absl::StrJoin(cpus, ","));
  if (taken_over != nullptr) std::exchange(taken_over, nullptr)->AwaitPredecessorsEnd();
  Supervision supervision(options.node, *resources, directory.health());
  // Endpoints that end from then on do so with the daemon, and not because their clients have.
  const absl::Cleanup begin_stop = [&] {
    resources->engines().PostToAll(&engine::Loop::BeginStop);
  };
  const auto poll = [&]() -> absl::StatusOr<bool> {
    for (CertificateMonitor& monitor : certificates) monitor.Poll();
    bool unsettled = finder.Poll();
    unsettled |= resources->ports().RefreshPorts();
    observer.Poll();
    owners.CloseUnclaimed();
    supervision.ShowStatus(directory.health());
    // While the directory is away, only its own back-off tries to reach it.
    if (directory.health().ok()) RDMAD_RETURN_IF_ERROR(Announce(node, announced));
    return unsettled || !announced.ok();
  };
  RDMAD_RETURN_IF_ERROR(
      RunUntilStopped(events, poll, [&] { return predecessor.Accept(successors); }));
  spdlog::info("stopping");
  return absl::OkStatus();
}

}  // namespace

absl::Status RunDaemon(const Options& options, int stop_descriptor) {
  std::unique_ptr<handover::Successor> successor;
  os::Descriptor lock;
  if (options.take_over) {
    RDMAD_ASSIGN_OR_RETURN(successor, handover::Successor::Greet(options, lock));
  } else {
    RDMAD_ASSIGN_OR_RETURN(lock, LockRunDirectory(options.run_directory));
  }
  absl::Status status = Serve(options, stop_descriptor, lock, successor);
  if (successor != nullptr) successor->GiveUp(status);
  return status;
}

}  // namespace rdmad::server
