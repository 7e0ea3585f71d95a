#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "dataplane/device/device.h"

namespace rdmad::device {

// Opens RoCEv2 over UDP sockets on `where`: a local IP address, or all those of an interface.
// ALREADY_EXISTS means that the address's RoCEv2 port is taken. Unless the link mode is kUd, it has
// RC over the TCP port of the same number, if that is free.
absl::StatusOr<std::unique_ptr<Device>> OpenSoftDevice(const std::string& where,
                                                       const EngineCounters& counters,
                                                       const Options& options = {});

}  // namespace rdmad::device
