#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <stop_token>
#include <string>

#include "dataplane/probe/sweeper.h"
#include "rdmad/v1/fabric.pb.h"
#include "server/endpoints/probe_endpoint.h"

namespace rdmad::fabric {

inline constexpr char kProbeMethod[] = "probe";
inline constexpr uint32_t kMaxPeers = 64;
inline constexpr uint32_t kMaxProbeCount = 1000;
// A node's links times their paths; more would not fit in one answer between daemons.
inline constexpr uint32_t kMaxPathsOfNode = 3072;
// A port sends this many probes at a time, or one for each link, and then pauses.
inline constexpr uint32_t kBurstOfPort = 32;
inline constexpr std::chrono::milliseconds kShortestPause{40};

// The parts of a daemon that probing uses. They outlive it.
struct Host {
  resources::Resources& resources;
  endpoints::Endpoints& endpoints;
  directory::Directory& directory;
};

// With the defaults filled in.
absl::StatusOr<v1::ProbeOptions> CompleteOptions(v1::ProbeOptions options);

// A GID as tasks and answers carry it.
inline std::string BytesOf(const Gid& gid) { return {gid.bytes.begin(), gid.bytes.end()}; }

// This node's part in one run. Its tasks are untrusted. One thread at a time.
class Participant {
 public:
  explicit Participant(Host host) : host_(host) {}

  absl::StatusOr<v1::ProbeAnswer> Do(const v1::ProbeTask& task, const std::stop_token& stop);

 private:
  struct Port {
    resources::PortReport report;
    std::unique_ptr<probe::Sweeper> sweeper;
    std::unique_ptr<endpoints::ProbeEndpoint> endpoint;  // Goes first, which stops the sweeper.
    probe::SweepPlan plan;
  };
  struct Link {
    Port* port = nullptr;
    size_t slot = 0;
  };

  absl::StatusOr<v1::ProbeAnswer> Open(const v1::ProbeTask& task);
  absl::Status OpenPort(const resources::PortReport& report, const Gid& gid,
                        uint32_t traffic_class);
  void Pair(const directory::Member& peer, v1::ProbeAnswer& answer) const;
  absl::Status Connect(const v1::ProbeTask& task);
  absl::Status AddLink(const v1::ProbeTask::Link& link, const v1::ProbeOptions& options);
  absl::Status Send(const v1::ProbeTask& task, const std::stop_token& stop);
  void AwaitStragglers(const std::stop_token& stop);
  absl::StatusOr<v1::ProbeAnswer> Collect(const std::stop_token& stop);
  uint64_t SocketOverflows() const;

  Host host_;
  int done_ = v1::ProbeTask::STEP_UNSPECIFIED;
  bool messages_ = false;
  std::map<std::string, Port> ports_;  // By the GID that `nodes` lists.
  std::map<std::string, std::vector<PortAddress>> peers_;
  std::vector<Link> links_;
  uint64_t overflows_before_ = 0;
};

}  // namespace rdmad::fabric
