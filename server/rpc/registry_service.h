#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>
#include <string>

#include "server/directory/backend.h"

namespace rdmad::rpc {

// Serves `backend`, which must outlive it, as the Registry of registry.proto.
std::unique_ptr<grpc::Service> NewRegistryService(directory::Backend& backend);

// For a daemon that uses the directory at `where`: every call is answered with that place.
std::unique_ptr<grpc::Service> NewRegistryReferral(const std::string& node,
                                                   const std::string& where);

}  // namespace rdmad::rpc
