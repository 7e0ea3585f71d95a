#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/sync_stream.h>

#include "absl/functional/function_ref.h"
#include "rdmad/v1/registry.pb.h"
#include "server/directory/backend.h"

namespace rdmad::rpc {

inline constexpr size_t kMaxFeedWatches = 16'384;

using FeedStream = grpc::ServerReaderWriter<v1::FeedResponse, v1::FeedRequest>;

// Serves one Registry.Feed call to its end, on this thread and one more. A watch of a group that
// fails `check` is refused, and the others go on.
absl::Status ServeFeed(directory::Backend& backend, grpc::ServerContext& context,
                       FeedStream& stream,
                       absl::FunctionRef<absl::Status(const std::string& group)> check);

}  // namespace rdmad::rpc
