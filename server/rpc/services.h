#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/access/group_rules.h"
#include "server/endpoints/benchmarks.h"
#include "server/endpoints/endpoints.h"
#include "server/endpoints/owners.h"
#include "server/gateway/messages_service.h"
#include "server/gateway/work_service.h"
#include "server/peer_rpc/peer_rpc.h"
#include "server/rpc/call_gate.h"

namespace grpc {
class Service;
}

namespace rdmad::monitor {
class Monitor;
}

namespace rdmad::rpc {

class Authenticator;
class Examiner;
class Renewals;

// As in DaemonStatus.
struct CertificateReport {
  std::string expires;
  std::string problem;
};

// As in ReloadResponse.
struct ReloadReport {
  std::vector<std::string> changes;
  std::vector<std::string> waiting;
};

// What the services act on. All of it outlives them.
struct Backends {
  std::string node;
  std::string version;
  std::string directory_location;
  std::string listen;
  std::function<CertificateReport()> certificate;
  std::function<absl::StatusOr<ReloadReport>()> reload;  // Without it there is no Config service.
  std::function<absl::StatusOr<std::string>()> export_objects;
  std::function<std::string(bool with_cause)> config_problem;
  std::function<absl::StatusOr<pid_t>()> upgrade;
  os::Clock::time_point started = os::Clock::now();
  const access::GroupRules& rules;
  LongCalls& watches;  // Directory.Watch and Wait, and Monitor.
  LongCalls& sessions;
  Renewals& renewals;
  CallGate& gate;
  resources::Resources& resources;
  directory::Directory& directory;
  endpoints::Memberships& memberships;
  endpoints::Owners& owners;
  endpoints::Endpoints& endpoints;
  endpoints::Benchmarks& benchmarks;
  monitor::Monitor* monitor = nullptr;  // Without one there is no Monitor service.
  const Examiner* examiner = nullptr;   // Without one there is no Doctor service.
  peer_rpc::PeerRpc& peers;
  const Gateway gateway;
};

// One of each for every server, since each knows its callers in its own way.
std::unique_ptr<grpc::Service> MakeAdminService(const Backends&, const Authenticator&);
std::unique_ptr<grpc::Service> MakeDoctorService(const Backends&, const Authenticator&);
std::unique_ptr<grpc::Service> MakeConfigService(const Backends&, const Authenticator&);
std::unique_ptr<grpc::Service> MakeEndpointsService(const Backends&, const Authenticator&);
std::unique_ptr<grpc::Service> MakeFabricService(const Backends&, const Authenticator&);
std::unique_ptr<grpc::Service> MakeResourcesService(const Backends&, const Authenticator&);
std::unique_ptr<grpc::Service> MakeMonitorService(const Backends&, const Authenticator&);

}  // namespace rdmad::rpc
