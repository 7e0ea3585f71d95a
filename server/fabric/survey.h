#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "rdmad/v1/fabric.pb.h"
#include "server/fabric/measurements.h"
#include "server/peer_rpc/peer_rpc.h"

namespace rdmad::fabric {

struct SurveyPlan {
  v1::ProbeOptions options;  // Complete.
  std::set<std::pair<std::string, std::string>> pairs;
  bool messages = false;  // In place of datagrams, since a port has no UD.
  // With one pair of nodes: the first's port by name and the second's by GID, and no others.
  std::optional<std::pair<std::string, Gid>> only_ports;
};

// Leads the nodes through a run. Those that fail to take part are in the result, and no error.
absl::StatusOr<Measurements> Survey(peer_rpc::PeerRpc& peers, const SurveyPlan& plan,
                                    const std::function<bool()>& cancelled);

}  // namespace rdmad::fabric
