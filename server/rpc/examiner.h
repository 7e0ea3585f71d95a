// The daemon's side of `rdmactl doctor`.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/doctor/facts.h"
#include "rdmad/v1/doctor.pb.h"
#include "server/access/group_rules.h"
#include "server/directory/directory.h"
#include "server/objects/resources.h"
#include "server/peer_rpc/peer_rpc.h"

namespace rdmad::rpc {

// Examines this host for its own callers and for other nodes. Safe from any thread.
class Examiner {
 public:
  struct Setup {
    std::string node;
    std::string version;
    std::string directory;
    std::chrono::milliseconds lease{};
    bool ports_named = false;
    bool always_spins = false;
    bool reaches_other_hosts = false;
    std::function<std::vector<doctor::Certificate>()> certificates;
    std::function<std::vector<access::GroupRule>()> rules;
    std::function<std::string(bool with_cause)> config_problem;
  };

  Examiner(Setup setup, resources::Resources& resources, directory::Directory& directory,
           peer_rpc::PeerRpc& peers);

  // Without the number of nodes it counts them.
  v1::DoctorReport Examine(bool for_admin, std::optional<uint64_t> nodes = std::nullopt) const;

  absl::StatusOr<v1::DoctorComparison> Compare(const std::set<std::string>& expected,
                                               std::chrono::milliseconds timeout,
                                               const std::function<bool()>& cancelled) const;

 private:
  doctor::Daemon DescribeDaemon(std::optional<uint64_t> nodes) const;

  const Setup setup_;
  resources::Resources& resources_;
  directory::Directory& directory_;
  peer_rpc::PeerRpc& peers_;
  const std::unique_ptr<directory::Subscription> service_;
};

}  // namespace rdmad::rpc
