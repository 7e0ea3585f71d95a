#pragma once

#include "server/access/quotas.h"

namespace rdmad::rpc {

// Of one uid to one socket; more are closed at once. It leaves room to be told of the session
// quota.
inline uint64_t MaxConnections(const access::Accounts& accounts) {
  constexpr uint64_t kSpare = 1024;
  constexpr uint64_t kFewest = 16;
  return std::min(std::min(accounts.quota(access::Quota::kSessions), UINT64_MAX - kSpare) + kSpare,
                  std::max(accounts.quota(access::Quota::kDescriptors) / 4, kFewest));
}

}  // namespace rdmad::rpc
