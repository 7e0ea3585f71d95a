#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "dataplane/device/device.h"

namespace rdmad::device {

// Opens RoCEv2 over UDP sockets on `where`: a local IP address, or an interface name.
// ALREADY_EXISTS means that the address's RoCEv2 port is taken.
absl::StatusOr<std::unique_ptr<Device>> OpenSoftDevice(const std::string& where,
                                                       const EngineCounters& counters);

}  // namespace rdmad::device
