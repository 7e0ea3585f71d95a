// Checks that every back end makes before it creates a queue.
#pragma once

#include "dataplane/device/device.h"

namespace rdmad::device {

// For address handles and datagrams.
absl::Status CheckHasUd(const Info& info);
absl::Status ValidateQueuePair(const Info& info, const QueuePairOptions& options);
absl::Status ValidateCompletionQueue(const Info& info, size_t engines, size_t engine,
                                     uint32_t depth);

// Gives a port the traffic class and service level that the operator has set.
absl::Status ApplyOptions(const Options& options, GidTable& table);

}  // namespace rdmad::device
