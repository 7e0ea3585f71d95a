#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace rdmad::rpc {

// A full page of the largest members stays well under gRPC's limit of 4 MiB a message.
inline constexpr size_t kMaxPageSize = 1000;
inline constexpr size_t kMaxBatchSize = 10'000;

// The size to use for a request's page_size.
size_t PageSize(uint32_t requested);

absl::Status CheckBatchSize(size_t items);

// For lists whose page token is the handle or peer id that the page before ended with.
absl::StatusOr<uint64_t> PageStart(const std::string& token);

// Gives the next token. `found` has one item more than `size` if there is a next page.
template <typename Info, typename Items, typename Id, typename Convert>
std::string FillPage(const std::vector<Info>& found, size_t size, Items& items, Id id,
                     Convert convert) {
  for (size_t i = 0; i < std::min(found.size(), size); ++i) *items.Add() = convert(found[i]);
  return found.size() > size ? std::to_string(found[size - 1].*id) : "";
}

}  // namespace rdmad::rpc
