#include "server/fabric/background_probes.h"

#include <pthread.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>

#include "server/endpoints/member_path.h"
#include "server/fabric/background_peers.h"
#include "server/fabric/port_pairs.h"

namespace rdmad::fabric {
namespace {

// Each peer's probes wake an engine, which then spins, and each port adds packets. So that the cost
// stays the same, more of either makes the rounds longer.
constexpr std::chrono::milliseconds kShortestRound{1000};
constexpr std::chrono::milliseconds kRoundForEachPeer{200};
constexpr std::chrono::milliseconds kRoundForEachLink{50};
// Between two readings of the directory: with losses or too few peers, and otherwise.
constexpr uint32_t kFewestRoundsToRefresh = 2;
constexpr uint32_t kMostRoundsToRefresh = 30;
// Long enough to take each path a few times.
constexpr uint32_t kRoundsToWander = 120;

// What lasts from one round to the next.
class ProbeRounds {
 public:
  ProbeRounds(Host host, uint32_t peers, OnProbeLoss on_loss)
      : host_(host),
        wanted_(peers),
        on_loss_(std::move(on_loss)),
        peers_(host.directory.node(), peers,
               std::bind_front(&directory::Directory::ListMembers, &host.directory,
                               std::string(directory::kNodesGroup))) {}

  const BackgroundProbes::Totals& totals() const { return totals_; }

  std::chrono::milliseconds interval() const {
    const auto ports = static_cast<uint32_t>(ports_.size());
    return std::max(kShortestRound, wanted_ * (kRoundForEachPeer + ports * kRoundForEachLink));
  }

  void Next() {
    bool losing = false;
    for (const auto& [name, port] : ports_) losing |= port->NextRound();
    // The peers stay while probes are lost, so that the fault stays in view.
    rounds_without_loss_ = losing ? 0 : rounds_without_loss_ + 1;
    const uint32_t due = losing || lacks_peers_ ? kFewestRoundsToRefresh : kMostRoundsToRefresh;
    // While the directory is away, only its own back-off tries to reach it.
    if (++rounds_since_refresh_ < due || !host_.directory.health().ok()) return;
    rounds_since_refresh_ = 0;
    const absl::Status status = Refresh();
    if (std::exchange(problem_, status) != status && !status.ok()) {
      spdlog::warn("background probing leaves out some peers for now: {}",
                   std::string(status.message()));
    }
  }

 private:
  absl::Status Refresh() {
    if (rounds_without_loss_ >= kRoundsToWander) {
      RDMAD_RETURN_IF_ERROR(peers_.Wander());
      rounds_without_loss_ = 0;
    }
    RDMAD_ASSIGN_OR_RETURN(const auto nodes, peers_.Choose());
    lacks_peers_ = nodes.size() < wanted_;

    absl::Status status;
    std::vector<resources::PortReport> reports = host_.resources.ports().ListPorts();
    std::erase_if(reports, [&](const resources::PortReport& report) {
      status.Update(FollowPort(report));
      return !ports_.contains(resources::PortName(report.info));
    });
    const std::vector<BackgroundPort::Responders> responders = FindResponders(reports, nodes);
    for (size_t i = 0; i < reports.size(); ++i) {
      status.Update(
          ports_.at(resources::PortName(reports[i].info))->Follow(responders[i], on_loss_));
    }
    return status;
  }

  // A port that has gone down or changed starts afresh: its losses were no fault of the fabric.
  absl::Status FollowPort(const resources::PortReport& report) {
    const std::string name = resources::PortName(report.info);
    std::unique_ptr<BackgroundPort> port = std::move(ports_[name]);
    ports_.erase(name);
    if (!report.problem.ok() || !report.info.can_answer_datagrams()) return absl::OkStatus();
    RDMAD_ASSIGN_OR_RETURN(const auto path, host_.resources.ports().SelectPath(name, {}, {}));
    if (port == nullptr || port->address() != path.address) {
      port = nullptr;
      RDMAD_ASSIGN_OR_RETURN(
          port, BackgroundPort::Open(host_.resources, host_.endpoints, path, totals_[name]));
    }
    ports_[name] = std::move(port);
    return absl::OkStatus();
  }

  // For each of `ports`.
  static std::vector<BackgroundPort::Responders> FindResponders(
      const std::vector<resources::PortReport>& ports,
      const std::vector<directory::Member>& nodes) {
    std::vector<LocalPort> local;
    local.reserve(ports.size());
    for (const auto& port : ports) local.push_back({&port.state.gids, port.netdev, port.rail});
    std::vector<BackgroundPort::Responders> responders(ports.size());
    for (const directory::Member& node : nodes) {
      if (!node.problem.empty()) continue;
      for (const Pairing& pairing : PairEachPort(local, endpoints::PortsOf(node))) {
        if (!IsRcOnly(pairing.address.qpn)) responders[pairing.local][node.name] = pairing.address;
      }
    }
    return responders;
  }

  const Host host_;
  const uint32_t wanted_;
  const OnProbeLoss on_loss_;
  BackgroundPeers peers_;
  BackgroundProbes::Totals totals_;  // Before the ports, which refer to it.
  std::map<std::string, std::unique_ptr<BackgroundPort>> ports_;
  bool lacks_peers_ = true;
  uint32_t rounds_since_refresh_ = kMostRoundsToRefresh;
  uint32_t rounds_without_loss_ = 0;
  absl::Status problem_;
};

}  // namespace

bool BackgroundProbes::SetPeers(uint32_t peers) {
  if (std::exchange(peers_, peers) == peers) return false;
  thread_ = {};
  Publish({});
  if (peers != 0)
    thread_ = std::jthread([this, peers](const std::stop_token& stop) { Run(stop, peers); });
  return true;
}

BackgroundProbes::Totals BackgroundProbes::totals() const {
  const std::lock_guard lock(mutex_);
  return totals_;
}

void BackgroundProbes::Publish(Totals totals) {
  const std::lock_guard lock(mutex_);
  totals_ = std::move(totals);
}

void BackgroundProbes::Run(const std::stop_token& stop, uint32_t peers) {
  pthread_setname_np(pthread_self(), "rdmad-pinger");
  ProbeRounds rounds(host_, peers, on_loss_);
  std::condition_variable_any stopped;
  while (!stop.stop_requested()) {
    rounds.Next();
    Publish(rounds.totals());
    // It never hurries to make up for a delay, which would leave the answers too little time.
    std::unique_lock lock(mutex_);
    stopped.wait_for(lock, stop, rounds.interval(), [] { return false; });
  }
}

}  // namespace rdmad::fabric
