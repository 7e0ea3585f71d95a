#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/access/group_rules.h"
#include "server/endpoints/benchmarks.h"
#include "server/endpoints/endpoints.h"
#include "server/endpoints/owners.h"

namespace grpc {
class Service;
}

namespace rdmad::rpc {

class Authenticator;
class OpenStreams;

// As in DaemonStatus.
struct CertificateReport {
  std::string expires;
  std::string problem;
};

// What the services act on. All of it outlives them.
struct Backends {
  std::string node;
  std::string version;
  std::string directory_location;
  std::string listen;
  std::function<CertificateReport()> certificate;
  os::Clock::time_point started = os::Clock::now();
  const access::GroupRules& rules;
  OpenStreams& watches;  // Directory.Watch and Wait.
  resources::Manager& manager;
  directory::Directory& directory;
  directory::Memberships& memberships;
  endpoints::Owners& owners;
  endpoints::Endpoints& endpoints;
  endpoints::Benchmarks& benchmarks;
};

// One of each for every server, since each knows its callers in its own way.
std::unique_ptr<grpc::Service> MakeAdminService(const Backends&, const Authenticator&);
std::unique_ptr<grpc::Service> MakeEndpointsService(const Backends&, const Authenticator&);
std::unique_ptr<grpc::Service> MakeResourcesService(const Backends&, const Authenticator&);
std::unique_ptr<grpc::Service> MakeMessagesService(const Backends&, const Authenticator&);

}  // namespace rdmad::rpc
