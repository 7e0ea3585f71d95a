#pragma once

#include "rdmad/v1/registry.grpc.pb.h"
#include "server/access/group_rules.h"
#include "server/directory/embedded/store.h"
#include "server/rpc/support/long_calls.h"

namespace rdmad::rpc {

inline constexpr size_t kMaxFeedWatches = 16'384;

// Serves one Registry.Feed call. A watch that the rules forbid is refused, and the others go on.
// `store` may be null only if `caller` is an error.
grpc::ServerBidiReactor<v1::FeedRequest, v1::FeedResponse>* StartFeed(
    directory::Store* store, const access::GroupRules& rules, LongCalls& feeds,
    grpc::CallbackServerContext& context, absl::StatusOr<access::Principal> caller);

}  // namespace rdmad::rpc
