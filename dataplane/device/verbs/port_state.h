#pragma once

#include "dataplane/device/device.h"
#include "dataplane/device/verbs/handles.h"

namespace rdmad::device::verbs {

// The GID table leaves out empty slots. NOT_FOUND means that the device has been removed.
absl::StatusOr<PortState> ReadPortState(ibv_context& context, uint32_t port,
                                        const Options& options = {});

// The place in a P_Key table of the `wanted` partition, or else of any. A key of full membership
// comes first, since two limited members cannot talk.
std::optional<uint16_t> ChoosePkey(uint16_t length, absl::FunctionRef<uint16_t(uint16_t)> key_at,
                                   std::optional<uint16_t> wanted);

// It has one GID, no LID and no interface, so it is addressed as RoCE v1 is.
inline bool IsEfa(const ibv_context& context) {
  return context.device->transport_type == IBV_TRANSPORT_UNSPECIFIED;
}

absl::Status RemovedError(const std::string& name);

// One slot of the table, without its netdev. Its GID is zero if it is empty or cannot be read.
GidEntry ReadGidSlot(ibv_context& context, uint32_t port, LinkLayer link_layer, uint32_t index);

}  // namespace rdmad::device::verbs
