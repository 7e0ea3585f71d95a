#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "server/access/principal.h"

namespace rdmad::rpc {

// Lets a session outlast the certificate that opened it. Any call with its token and a newer
// certificate of the same name and role extends all the calls that have that token. So a stolen
// certificate gains nothing when its rightful holder renews. Safe from any thread.
class Renewals {
 public:
  void Add(const std::string& token, access::Principal& opener) {
    if (opener.certificate.empty()) return;
    const auto until = std::make_shared<std::atomic<int64_t>>(absl::ToUnixSeconds(opener.expires));
    opener.renewed_until = until;
    const std::lock_guard lock(mutex_);
    sessions_[token] = {ToString(opener), until};
  }
  void Remove(const std::string& token) {
    const std::lock_guard lock(mutex_);
    sessions_.erase(token);
  }

  void Extend(const std::string& token, access::Principal& caller) {
    if (caller.certificate.empty()) return;
    const std::lock_guard lock(mutex_);
    const auto found = sessions_.find(token);
    if (found == sessions_.end() || found->second.opener != ToString(caller)) return;
    std::atomic<int64_t>& until = *found->second.until;
    until = std::max(until.load(), absl::ToUnixSeconds(caller.expires));
    caller.renewed_until = found->second.until;
  }

 private:
  struct Session {
    std::string opener;
    std::shared_ptr<std::atomic<int64_t>> until;
  };

  std::mutex mutex_;
  std::map<std::string, Session> sessions_;
};

}  // namespace rdmad::rpc
