// The two long calls of the Directory service.
#pragma once

#include "rdmad/v1/directory.grpc.pb.h"
#include "server/access/group_rules.h"
#include "server/rpc/support/long_calls.h"

namespace rdmad::rpc {

// What they act on, which outlives them. Wake the calls when the rules change.
struct Watchable {
  directory::Directory& directory;
  const access::GroupRules& rules;
  LongCalls& calls;
};

grpc::ServerWriteReactor<v1::WatchResponse>* StartWatch(const Watchable& source,
                                                        grpc::CallbackServerContext& context,
                                                        absl::StatusOr<access::Principal> caller,
                                                        const v1::WatchRequest& request);

grpc::ServerUnaryReactor* StartWait(const Watchable& source,
                                    absl::StatusOr<access::Principal> caller,
                                    const v1::WaitRequest& request, v1::WaitResponse& response);

}  // namespace rdmad::rpc
