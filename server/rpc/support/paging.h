#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"

namespace rdmad::rpc {

// A full page of the largest members stays well under gRPC's limit of 4 MiB a message.
inline constexpr size_t kMaxPageSize = 1000;
inline constexpr size_t kMaxBatchSize = 10'000;

// The size to use for a request's page_size.
size_t PageSize(uint32_t requested);

absl::Status CheckBatchSize(size_t items);

}  // namespace rdmad::rpc
