#pragma once

#include <memory>
#include <string>

#include "rdmad/v1/registry.grpc.pb.h"
#include "server/access/group_rules.h"
#include "server/directory/embedded/store.h"

namespace rdmad::rpc {

inline constexpr size_t kMaxFeeds = 16'384;

class Registry : public v1::Registry::WithCallbackMethod_Feed<v1::Registry::Service> {
 public:
  // After the rules have changed: takes from each node the members and watches that it may no
  // longer have.
  virtual void ApplyRules() = 0;
  // Which node has which lease.
  virtual void Carry(Archive& archive) = 0;
};

// Serves `store`, which must outlive it, as the Registry of registry.proto. It knows its callers
// by IdentifyByConnection, so one service does for both admin.sock and TCP.
std::unique_ptr<Registry> NewRegistryService(directory::Store& store, access::GroupRules rules = {},
                                             size_t max_feeds = kMaxFeeds);

// For a daemon that uses the directory at `where`: every call is answered with that place.
std::unique_ptr<Registry> NewRegistryReferral(const std::string& node, const std::string& where);

}  // namespace rdmad::rpc
