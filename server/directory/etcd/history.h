#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <set>
#include <string>

namespace rdmad::etcd {

// Tells whether etcd still has the history that this daemon has seen. A wiped cluster lacks the
// epoch key. A restored one has it, and may have the same id and have passed its old revision, but
// it lacks the newest write. Safe from any thread.
class History {
 public:
  struct Evidence {
    int64_t revision = 0;  // The highest that was seen.
    std::string key;       // The newest write that was seen, and its revision.
    int64_t written = 0;
  };

  void SawRevision(int64_t revision);
  void SawWrite(const std::string& key, int64_t revision);
  Evidence evidence();

  // The epoch for cursors. `token` is the value of the epoch key, and `rewound` says that etcd has
  // contradicted the evidence.
  uint64_t Settle(uint64_t cluster_id, const std::string& token, bool rewound);

  // Until the next Settle, nothing is known of what has happened to etcd.
  void Disconnect();
  void SawLease(std::chrono::seconds period);
  // Whether leases that a backup has brought back may have yet to end.
  bool InDoubt();

  // A backup brings back a lease, but not what was done with it since, so its holder must start
  // again. False if etcd has been rewound since the first call for this lease.
  bool Trust(uint64_t lease);
  void Forget(uint64_t lease);

 private:
  std::mutex mutex_;
  Evidence evidence_;
  std::string token_;
  uint64_t rewinds_ = 0;
  bool connected_ = false;
  std::chrono::seconds longest_lease_{};
  std::chrono::steady_clock::time_point doubt_ends_;
  std::set<uint64_t> trusted_;
  std::set<uint64_t> distrusted_;
};

}  // namespace rdmad::etcd
