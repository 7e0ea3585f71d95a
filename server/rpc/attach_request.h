#pragma once

#include <cstring>
#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/rings/attach.h"

namespace rdmad::rpc {

inline absl::StatusOr<rings::AttachRequest> ParseAttachRequest(std::span<const std::byte> bytes) {
  rings::AttachRequest request;
  if (bytes.size() >= sizeof request.version) {
    std::memcpy(static_cast<void*>(&request), bytes.data(), std::min(bytes.size(), sizeof request));
  }
  if (request.version != rings::kVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("the client speaks ring version ", request.version, " and the daemon version ",
                     rings::kVersion, "; use the client library of the daemon's release"));
  }
  if (bytes.size() == sizeof request) return request;
  return absl::InvalidArgumentError(absl::StrCat("an attach request has ", sizeof request,
                                                 " bytes; use the client library to send one"));
}

}  // namespace rdmad::rpc
