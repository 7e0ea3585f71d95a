// Between this SDK's types and those of the C library.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "common/address/packed.h"
#include "rdmad/client.h"
#include "rdmad/rdmad.h"

namespace rdmad::sdk {

// What a call of the C library has just returned on this thread.
absl::Status FromC(int result);
// The same, for ReasonOf.
absl::Status FromCWithReason(int result);
absl::Status NeedsSharedMemoryError(const std::string& what);

int64_t NanosecondsUntil(Deadline deadline);
int64_t Nanoseconds(Deadline::duration time);

inline std::string CopyAndRelease(rdmad_endpoint* endpoint, rdmad_message& message) {
  std::string data(static_cast<const char*>(message.data), message.size);
  rdmad_message_release(endpoint, &message);
  return data;
}

inline rdmad_address ToC(const Address& address) {
  return std::bit_cast<rdmad_address>(Pack(address));
}
inline Address FromC(const rdmad_address& address) {
  return Unpack(std::bit_cast<rings::PackedAddress>(address));
}

}  // namespace rdmad::sdk
