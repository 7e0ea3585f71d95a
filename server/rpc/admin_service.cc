#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "common/doctor/gid_report.h"
#include "dataplane/probe/limits.h"
#include "rdmad/v1/admin.grpc.pb.h"
#include "server/rpc/services.h"
#include "server/rpc/support/authenticator.h"
#include "server/rpc/support/convert.h"

namespace rdmad::rpc {
namespace {

using grpc::ServerContext;
using Seconds = std::chrono::duration<double>;

void Describe(const resources::PortReport& port, GidQuery query, v1::Device& device) {
  device.set_name(port.info.name);
  device.set_port(port.info.port);
  device.set_kind(port.info.kind);
  device.set_driver(port.info.driver);
  device.set_hardware(port.info.hardware);
  device.set_rail(port.rail);
  device.set_numa_node(port.info.numa_node);
  device.set_usable(port.problem.ok());
  device.set_problem(std::string(port.problem.message()));
  if (port.state.mtu == 0) return;  // It has never been read.

  const bool ethernet = port.state.gids.link_layer == LinkLayer::kEthernet;
  device.set_link(!port.info.has_rc ? "ud" : port.info.has_ud ? "ud+rc" : "rc");
  device.set_link_layer(ethernet ? "Ethernet" : "InfiniBand");
  device.set_mtu(port.state.mtu);
  device.set_lid(port.state.lid);
  device.set_speed_mbps(port.state.speed_mbps);
  device.set_traffic_class(port.state.gids.defaults.traffic_class);
  device.set_sl(port.state.gids.defaults.service_level);
  device.set_pkey(port.state.pkey);
  query.netdev = port.netdev;
  const GidChoice choice = ChooseGid(port.state.gids, query);
  if (choice.chosen.ok()) {
    device.set_gid(ToString(choice.chosen->gid));
  } else if (port.problem.ok()) {
    device.set_problem(std::string(choice.chosen.status().message()));
  }
  doctor::AddVerdicts(choice, device);
}

absl::StatusOr<probe::Plan> PlanOf(const v1::BenchmarkRequest& request) {
  if (!(request.seconds() > 0 && request.seconds() <= probe::kMaxSeconds)) {
    return absl::InvalidArgumentError(absl::StrCat("a benchmark cannot last ", request.seconds(),
                                                   " seconds; choose up to ", probe::kMaxSeconds));
  }
  const bool latency = request.kind() == v1::BenchmarkRequest::KIND_LATENCY;
  if (!latency && request.kind() != v1::BenchmarkRequest::KIND_THROUGHPUT) {
    return absl::InvalidArgumentError(
        "the benchmark has no kind; set KIND_LATENCY or KIND_THROUGHPUT");
  }
  return probe::Plan{
      .kind = latency ? probe::Plan::Kind::kEcho : probe::Plan::Kind::kStream,
      .size = request.size(),
      .duration = std::chrono::duration_cast<probe::Clock::duration>(Seconds(request.seconds()))};
}

absl::StatusOr<probe::Plan> PlanOf(const v1::PingRequest& request) {
  constexpr uint32_t kMaxCount = 1000;
  constexpr double kMinInterval = 0.001;
  const double interval = request.interval_seconds();
  if (request.count() == 0 || request.count() > kMaxCount || !(interval >= kMinInterval) ||
      interval * request.count() > probe::kMaxSeconds) {
    return absl::InvalidArgumentError(
        absl::StrCat("a daemon pings 1 to ", kMaxCount, " times, at least ", kMinInterval,
                     " s apart and for at ", "most ", probe::kMaxSeconds,
                     " s in all; change the count or the interval"));
  }
  return probe::Plan{.size = request.size(),
                     .count = request.count(),
                     .interval = std::chrono::ceil<probe::Clock::duration>(Seconds(interval)),
                     .needs_greeting = false};
}

absl::Status Summarize(const absl::StatusOr<endpoints::BenchmarkOutcome>& outcome,
                       v1::BenchmarkResult& response) {
  RDMAD_RETURN_IF_ERROR(outcome.status());
  probe::Summarize(outcome->result, response);
  response.set_device_kind(outcome->device.kind);
  return absl::OkStatus();
}

class AdminService final : public v1::Admin::Service {
 public:
  AdminService(const Backends& backends, const Authenticator& authenticator)
      : backends_(backends), authenticator_(authenticator) {}

  grpc::Status GetStatus(ServerContext* context, const v1::GetStatusRequest*,
                         v1::DaemonStatus* status) override {
    const absl::StatusOr<access::Principal> who = authenticator_.Identify(*context);
    if (!who.ok()) return ToGrpc(who.status());
    status->set_config_problem(backends_.config_problem(who->admin()));
    const resources::Report report = backends_.resources.statistics().Status();
    status->set_node(backends_.node);
    status->set_version(backends_.version);
    status->set_pid(getpid());
    status->set_uptime_seconds((os::Clock::now() - backends_.started) / std::chrono::seconds(1));
    status->set_directory(backends_.directory_location);
    status->set_directory_problem(std::string(backends_.directory.health().message()));
    status->set_listen(backends_.listen);
    const CertificateReport certificate = backends_.certificate();
    status->set_certificate_expires(certificate.expires);
    status->set_certificate_problem(certificate.problem);
    for (const resources::EngineReport& source : report.engines) {
      v1::DaemonStatus::Engine& engine = *status->add_engines();
      engine.set_index(status->engines_size() - 1);
      engine.set_cpu(source.cpu);
      engine.set_queue_pairs(source.queue_pairs);
      engine.set_active_queue_pairs(source.active_queue_pairs);
      engine.mutable_counters()->insert(source.counters.begin(), source.counters.end());
    }
    status->mutable_counters()->insert(report.counters.begin(), report.counters.end());
    status->mutable_objects()->insert(report.objects.begin(), report.objects.end());
    (*status->mutable_objects())["sessions"] = backends_.owners.sessions().size();
    return grpc::Status::OK;
  }

  grpc::Status ListDevices(ServerContext* context, const v1::ListDevicesRequest* request,
                           v1::ListDevicesResponse* response) override {
    if (const auto who = authenticator_.Identify(*context); !who.ok()) return ToGrpc(who.status());
    GidQuery query;
    if (request->has_peer()) {
      const absl::StatusOr<Address> peer = FromProto(request->peer());
      if (!peer.ok()) return ToGrpc(peer.status());
      query = {peer->gid, peer->protocol};
    }
    for (const resources::PortReport& port : backends_.resources.ports().ListPorts()) {
      Describe(port, query, *response->add_devices());
    }
    return grpc::Status::OK;
  }

  grpc::Status RunBenchmark(ServerContext* context, const v1::BenchmarkRequest* request,
                            v1::BenchmarkResult* response) override {
    return ToGrpc(RunBenchmark(*context, *request, *response));
  }

  grpc::Status Ping(ServerContext* context, const v1::PingRequest* request,
                    v1::BenchmarkResult* response) override {
    return ToGrpc(Ping(*context, *request, *response));
  }

  grpc::Status Upgrade(ServerContext* context, const v1::UpgradeRequest*,
                       v1::UpgradeResponse* response) override {
    if (const absl::Status admin = authenticator_.RequireAdmin(*context, "upgrade the daemon");
        !admin.ok())
      return ToGrpc(admin);
    const absl::StatusOr<pid_t> successor = backends_.upgrade();
    response->set_pid(successor.value_or(0));
    return ToGrpc(successor.status());
  }

 private:
  absl::Status Ping(ServerContext& context, const v1::PingRequest& request,
                    v1::BenchmarkResult& response) {
    RDMAD_RETURN_IF_ERROR(authenticator_.RequireAdminOrNode(context, "have the engine ping"));
    RDMAD_ASSIGN_OR_RETURN(const probe::Plan plan, PlanOf(request));
    endpoints::ProbeTarget target{request.node(), request.device()};
    if (request.has_address()) {
      RDMAD_RETURN_IF_ERROR(authenticator_.RequireAdmin(context, "ping a raw address"));
      RDMAD_ASSIGN_OR_RETURN(target.address, FromProto(request.address()));
    }
    return Summarize(backends_.benchmarks.Ping(target, plan, [&] { return context.IsCancelled(); }),
                     response);
  }

  absl::Status RunBenchmark(ServerContext& context, const v1::BenchmarkRequest& request,
                            v1::BenchmarkResult& response) {
    RDMAD_RETURN_IF_ERROR(authenticator_.RequireAdmin(context, "have the engine generate traffic"));
    RDMAD_ASSIGN_OR_RETURN(const probe::Plan plan, PlanOf(request));
    return Summarize(
        backends_.benchmarks.Run({request.node(), request.device()}, !request.datagram(), plan,
                                 [&] { return context.IsCancelled(); }),
        response);
  }

  const Backends& backends_;
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeAdminService(const Backends& backends,
                                                const Authenticator& authenticator) {
  return std::make_unique<AdminService>(backends, authenticator);
}

}  // namespace rdmad::rpc
