// Finds RDMA devices in sysfs, and says why one cannot be used.
#pragma once

#include <string>

#include "dataplane/device/device.h"
#include "dataplane/device/verbs/handles.h"
#include "dataplane/device/verbs/obstacle.h"

namespace rdmad::device::verbs {

// No attribute says which kinds of queue pair a device has, so this tries to make one.
absl::StatusOr<bool> Offers(ibv_context& context, ibv_qp_type type);

// `name` must match exactly. Fails unless the port exists and has UD or RC.
absl::StatusOr<Owned<ibv_context>> OpenContext(const std::string& name, uint32_t port);

// Opens the port for a moment and reads it. `obstacle` says at which step that failed.
absl::StatusOr<PortState> TryPort(const std::string& name, uint32_t port, Obstacle& obstacle);

// `rdma link delete` raises no event, and leaves sysfs alone until every user has closed the
// device.
bool IsBeingRemoved(const std::string& name);

int NumaNode(const std::string& name);
// These two give 0 if the port does not say.
uint8_t PortTrafficClass(const std::string& name, uint32_t port);
uint32_t PortSpeedMbps(const std::string& name, uint32_t port);

// The kernel driver of the adapter; empty for a software device, which has no adapter.
std::string AdapterDriver(const std::string& name);

}  // namespace rdmad::device::verbs
