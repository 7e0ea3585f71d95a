#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/tls/connection.h"

namespace rdmad::etcd {

inline constexpr size_t kMaxUrls = 16;

struct Urls {
  bool https = false;
  std::vector<tls::HostPort> members;  // At least one, and no two alike.
};

// URL[,URL...], as people type them.
absl::StatusOr<Urls> ParseUrls(const std::string& text);

}  // namespace rdmad::etcd
