// Reads the requests of attach.sock, which are untrusted. It is all here, for the fuzzer to link.
#pragma once

#include <cstring>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/os/descriptor.h"
#include "common/rings/attach.h"

namespace rdmad::rpc {

inline constexpr size_t kMaxAttachRequestBytes =
    sizeof(rings::AttachRequest) + sizeof(rings::OpenRequest);

struct ParsedAttachRequest : rings::AttachRequest {
  rings::OpenRequest open;               // For kOpen.
  rings::PeerRecord peer;                // For kFindPeer and kAwaitPeer.
  std::shared_ptr<os::Descriptor> file;  // For kAdopt. It came beside the bytes.
};

template <size_t Capacity>
bool Fits(const rings::FixedText<Capacity>& text) {
  return text.size <= Capacity;
}

inline bool WellFormed(const rings::OpenRequest& open) {
  const auto number_or_unset = [](int64_t value) { return value >= -1 && value <= UINT32_MAX; };
  return Fits(open.group) && Fits(open.name) && Fits(open.device) && Fits(open.blob) &&
         number_or_unset(open.qkey) && number_or_unset(open.completion_vector) &&
         number_or_unset(open.service_level) && number_or_unset(open.gid_index);
}

inline absl::StatusOr<ParsedAttachRequest> ParseAttachRequest(std::span<const std::byte> bytes) {
  using rings::AttachKind;
  ParsedAttachRequest request;
  rings::AttachRequest& head = request;
  if (bytes.size() >= sizeof head.version) {
    std::memcpy(static_cast<void*>(&head), bytes.data(), std::min(bytes.size(), sizeof head));
  }
  if (head.version != rings::kVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("the client speaks ring version ", head.version, " and the daemon version ",
                     rings::kVersion, "; use the client library of the daemon's release"));
  }
  const auto malformed = [&](const std::string& fault) {
    return absl::InvalidArgumentError(absl::StrCat("an attach request of kind ",
                                                   static_cast<uint32_t>(head.kind), " ", fault,
                                                   "; use the client library to send one"));
  };
  if (head.kind < AttachKind::kHello || head.kind > AttachKind::kAdopt)
    return malformed("is unknown");

  std::span<std::byte> body;
  if (head.kind == AttachKind::kOpen) body = std::as_writable_bytes(std::span(&request.open, 1));
  if (head.kind == AttachKind::kFindPeer || head.kind == AttachKind::kAwaitPeer)
    body = std::as_writable_bytes(std::span(&request.peer, 1));
  if (bytes.size() != sizeof head + body.size()) {
    return malformed(absl::StrCat("has ", sizeof head + body.size(), " bytes"));
  }
  std::copy(bytes.begin() + sizeof head, bytes.end(), body.begin());
  if (!WellFormed(request.open) || !Fits(request.peer.name)) {
    return malformed("has a field out of range");
  }
  return request;
}

}  // namespace rdmad::rpc
