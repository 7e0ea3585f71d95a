// Between rdmad_status and the status codes of gRPC and Abseil.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "rdmad/rings.h"

namespace rdmad::core {

enum GrpcCode : int {
  kCancelled = 1,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kAlreadyExists = 6,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kAborted = 10,
  kOutOfRange = 11,
  kInternal = 13,
  kUnavailable = 14,
  kUnauthenticated = 16,
};

// A status stands for its first code here, and a code for its first status.
inline constexpr auto kStatusCodes = std::to_array<std::pair<rdmad_status, GrpcCode>>({
    {RDMAD_INTERRUPTED, kCancelled},
    {RDMAD_INVALID_ARGUMENT, kInvalidArgument},
    {RDMAD_INVALID_ARGUMENT, kOutOfRange},
    {RDMAD_TOO_LONG, kInvalidArgument},
    {RDMAD_TIMED_OUT, kDeadlineExceeded},
    {RDMAD_NOT_FOUND, kNotFound},
    {RDMAD_UNKNOWN_PEER, kNotFound},
    {RDMAD_NAME_TAKEN, kAlreadyExists},
    {RDMAD_PERMISSION_DENIED, kPermissionDenied},
    {RDMAD_PERMISSION_DENIED, kUnauthenticated},
    {RDMAD_NO_RESOURCES, kResourceExhausted},
    {RDMAD_RING_FULL, kResourceExhausted},
    {RDMAD_PEER_NO_MEMORY, kResourceExhausted},
    {RDMAD_RINGS_FAILED, kAborted},
    {RDMAD_PEER_RESTARTED, kAborted},
    {RDMAD_ABANDONED, kAborted},
    {RDMAD_FLUSHED, kAborted},
    {RDMAD_REFUSED, kOutOfRange},
    {RDMAD_OUT_OF_RANGE, kOutOfRange},
    {RDMAD_BAD_TOKEN, kInvalidArgument},
    {RDMAD_ACCESS_DENIED, kPermissionDenied},
    {RDMAD_REVOKED, kAborted},
    {RDMAD_CANCELLED, kCancelled},
    {RDMAD_DEVICE_ERROR, kInternal},
    {RDMAD_UNAVAILABLE, kUnavailable},
    {RDMAD_NOT_RUNNING, kUnavailable},
    {RDMAD_DAEMON_GONE, kUnavailable},
    {RDMAD_PEER_UNREACHABLE, kUnavailable},
});

// What is not in the table is a failed precondition.
constexpr int GrpcCodeOf(int status) {
  if (status >= 0) return 0;
  const auto* found =
      std::ranges::find(kStatusCodes, status, [](auto pair) { return +pair.first; });
  return found != kStatusCodes.end() ? found->second : kFailedPrecondition;
}

constexpr rdmad_status StatusOfGrpcCode(int code) {
  if (code == 0) return RDMAD_OK;
  const auto* found = std::ranges::find(kStatusCodes, code, [](auto pair) { return +pair.second; });
  return found != kStatusCodes.end() ? found->first : RDMAD_FAILED_PRECONDITION;
}

}  // namespace rdmad::core
