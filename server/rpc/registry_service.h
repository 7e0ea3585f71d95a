#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>
#include <string>

#include "server/access/group_rules.h"
#include "server/directory/backend.h"

namespace rdmad::rpc {

// Each costs the holder two threads.
inline constexpr size_t kMaxFeeds = 4096;

// Serves `backend`, which must outlive it, as the Registry of registry.proto. It knows its callers
// by IdentifyByConnection, so one service does for both admin.sock and TCP.
std::unique_ptr<grpc::Service> NewRegistryService(directory::Backend& backend,
                                                  access::GroupRules rules = {},
                                                  size_t max_feeds = kMaxFeeds);

// For a daemon that uses the directory at `where`: every call is answered with that place.
std::unique_ptr<grpc::Service> NewRegistryReferral(const std::string& node,
                                                   const std::string& where);

}  // namespace rdmad::rpc
