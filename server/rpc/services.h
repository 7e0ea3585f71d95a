#pragma once

#include <memory>
#include <string>

#include "server/endpoints/benchmarks.h"
#include "server/endpoints/endpoints.h"
#include "server/endpoints/owners.h"

namespace grpc {
class Service;
}

namespace rdmad::rpc {

class Authenticator;

// What the services act on. All of it outlives them.
struct Backends {
  std::string node;
  std::string version;
  std::string directory_location;
  resources::Manager& manager;
  directory::Directory& directory;
  directory::Memberships& memberships;
  endpoints::Owners& owners;
  endpoints::Endpoints& endpoints;
  endpoints::Benchmarks& benchmarks;
};

// One of each for every socket, since the socket decides what a caller may do.
std::unique_ptr<grpc::Service> MakeAdminService(const Backends&, const Authenticator&);
std::unique_ptr<grpc::Service> MakeEndpointsService(const Backends&, const Authenticator&);
std::unique_ptr<grpc::Service> MakeResourcesService(const Backends&, const Authenticator&);
// It needs no authenticator, since each call has a session of its own.
std::unique_ptr<grpc::Service> MakeMessagesService(const Backends&);

}  // namespace rdmad::rpc
