#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "server/directory/backend.h"
#include "server/directory/etcd/cluster.h"
#include "server/directory/etcd/record.h"

namespace rdmad::etcd {

// etcd keeps nothing of a record whose lease has ended, and no daemon is sure to have been
// watching. So each node also has a key on the roster, under a long lease of its own, and removes
// it when it leaves. A node that is on the roster and not in kNodesGroup has vanished. Safe from
// any thread.
class Roster {
 public:
  Roster(Cluster& cluster, const Keys& keys) : cluster_(cluster), keys_(keys) {}

  // For members of kNodesGroup. In this order, a node that comes or goes never seems to vanish.
  void AfterJoin(std::span<const directory::Member> nodes, std::span<const absl::Status> results);
  absl::Status BeforeLeave(std::span<const directory::Member> nodes);

  // Renews our keys when that is due, and writes those that could not be written before.
  void Maintain();

  // As in Directory.
  absl::StatusOr<std::vector<std::string>> ListVanished();
  absl::Status ForgetVanished(std::span<const std::string> nodes);

 private:
  struct Entry {
    uint64_t incarnation = 0;
    directory::TimePoint renewal_due;
  };

  void WriteDueKeys();  // Needs mutex_.
  absl::Status WriteKey(const std::string& node);
  absl::Status RemoveKey(const std::string& node);
  absl::StatusOr<wire::LeaseRequest> LeaseOf(const std::string& node);  // Its id is 0 if none.

  Cluster& cluster_;
  const Keys& keys_;
  std::mutex mutex_;                   // Held over the writes of our keys.
  std::map<std::string, Entry> ours_;  // By node.
};

}  // namespace rdmad::etcd
