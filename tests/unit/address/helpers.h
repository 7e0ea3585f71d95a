#pragma once

#include <gmock/gmock.h>

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/address/gid_choice.h"

namespace rdmad {

inline Gid GidOf(std::string_view text) { return ParseGid(text).value(); }

// Empty for success, so that it matches no expected message.
template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return std::string(result.status().message());
}
inline std::string ErrorOf(const absl::Status& status) { return std::string(status.message()); }

inline GidEntry V2(uint32_t index, std::string_view gid, const std::string& netdev = "eth0",
                   std::optional<int> prefix_length = std::nullopt) {
  return {index, GidOf(gid), Protocol::kRoceV2, netdev, prefix_length};
}

inline GidEntry V1(uint32_t index, std::string_view gid) {
  return {index, GidOf(gid), Protocol::kRoceV1, "eth0"};
}

inline GidTable Ethernet(std::vector<GidEntry> entries) {
  return {"mlx5_0:1", LinkLayer::kEthernet, std::move(entries)};
}

}  // namespace rdmad
