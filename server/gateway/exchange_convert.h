// Between the client core's types and those of messages.proto.
#pragma once

#include "absl/status/statusor.h"
#include "common/address/packed.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "rdmad/v1/messages.pb.h"
#include "sdk/core/error.h"
#include "sdk/core/peer.h"
#include "sdk/core/status_codes.h"
#include "server/rpc/support/convert.h"

namespace rdmad::rpc {

// docs/grpc-messages.md lists the codes.
inline absl::Status ToStatus(const core::Error& error) {
  using Code = absl::StatusCode;
  auto code = static_cast<Code>(core::GrpcCodeOf(error.status));
  if (error.status == RDMAD_PEER_CLOSED || error.status == RDMAD_PEER_RESTARTED) {
    code = Code::kUnavailable;
  }
  if (error.status == RDMAD_PEER_NO_MEMORY) code = Code::kOutOfRange;
  if (error.status == RDMAD_DEVICE_ERROR) code = Code::kAborted;
  if (error.cause == rings::Cause::kTimedOut) code = Code::kDeadlineExceeded;
  if (error.cause == rings::Cause::kWrongService) code = Code::kFailedPrecondition;
  return {code, error.text};
}

inline core::Error ToError(const absl::Status& status) {
  return {core::StatusOfGrpcCode(status.raw_code()), std::string(status.message())};
}

inline v1::Peer ToProto(const rdmad_peer& peer) {
  v1::Peer message;
  message.set_name(peer.name);
  *message.mutable_address() = ToProto(Unpack(std::bit_cast<rings::PackedAddress>(peer.address)));
  return message;
}

// A name wins over an address.
inline absl::StatusOr<core::Peer> FromProto(const v1::Peer& message) {
  if (!message.name().empty()) {
    RDMAD_RETURN_IF_ERROR(ValidateName("peer name", message.name()));
    return core::Peer{message.name()};
  }
  RDMAD_ASSIGN_OR_RETURN(const Address address, FromProto(message.address()));
  return core::Peer{.address = std::bit_cast<rdmad_address>(Pack(address))};
}

}  // namespace rdmad::rpc
