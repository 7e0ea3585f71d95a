#include "server/directory/etcd/history.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"

namespace rdmad::etcd {

void History::SawRevision(int64_t revision) {
  const std::lock_guard lock(mutex_);
  evidence_.revision = std::max(evidence_.revision, revision);
}

void History::SawWrite(const std::string& key, int64_t revision) {
  const std::lock_guard lock(mutex_);
  if (revision <= evidence_.written) return;
  evidence_.revision = std::max(evidence_.revision, revision);
  evidence_.key = key;
  evidence_.written = revision;
}

History::Evidence History::evidence() {
  const std::lock_guard lock(mutex_);
  return evidence_;
}

uint64_t History::Settle(uint64_t cluster_id, const std::string& token, bool rewound) {
  const std::lock_guard lock(mutex_);
  const bool replaced = !token_.empty() && token != token_;
  if (rewound && !replaced) {
    ++rewinds_;
    doubt_ends_ = std::chrono::steady_clock::now() + 2 * longest_lease_;
    distrusted_.merge(trusted_);
  }
  if (rewound || replaced) evidence_ = {};
  token_ = token;
  connected_ = true;
  return std::hash<std::string>()(absl::StrCat(cluster_id, " ", rewinds_, " ", token));
}

void History::Disconnect() {
  const std::lock_guard lock(mutex_);
  connected_ = false;
}

void History::SawLease(std::chrono::seconds period) {
  const std::lock_guard lock(mutex_);
  longest_lease_ = std::max(longest_lease_, period);
}

bool History::InDoubt() {
  const std::lock_guard lock(mutex_);
  return !connected_ || std::chrono::steady_clock::now() < doubt_ends_;
}

bool History::Trust(uint64_t lease) {
  const std::lock_guard lock(mutex_);
  if (distrusted_.contains(lease)) return false;
  trusted_.insert(lease);
  return true;
}

void History::Forget(uint64_t lease) {
  const std::lock_guard lock(mutex_);
  trusted_.erase(lease);
  distrusted_.erase(lease);
}

}  // namespace rdmad::etcd
