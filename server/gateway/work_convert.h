#pragma once

#include "rdmad/v1/work.pb.h"
#include "server/objects/polling.h"
#include "server/objects/posting.h"

namespace rdmad::rpc {

absl::StatusOr<resources::WorkRequest> FromProto(const v1::WorkRequest& request);
absl::StatusOr<resources::SendRequest> FromProto(const v1::PostSendsRequest::Send& send);

v1::Completions ToProto(std::span<const resources::CompletionInfo> completions);
v1::QueuePairState ToProto(const resources::QueuePairStateInfo& state);
v1::CompletionQueueState ToProto(const resources::CompletionQueueStateInfo& state);

}  // namespace rdmad::rpc
