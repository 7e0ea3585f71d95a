// What particular adapters and their providers need. docs/devices.md gives the sources.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace rdmad::device::verbs {

inline constexpr uint16_t kBroadcom = 0x14e4;

// The release of rdma-core that a file such as libibverbs.so.1.14.44.0 is from; 0 if it does not
// say.
int RdmaCoreRelease(const std::string& library);

// Refuses an adapter that this release of its provider opens, but cannot drive.
absl::Status CheckProvider(const std::string& name, uint32_t vendor, uint32_t part, int release);

// The same for the libibverbs that is loaded.
absl::Status CheckProvider(const std::string& name, uint32_t vendor, uint32_t part);

}  // namespace rdmad::device::verbs
