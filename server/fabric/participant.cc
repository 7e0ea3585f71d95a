#include "server/fabric/participant.h"

#include <algorithm>
#include <system_error>
#include <thread>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "dataplane/probe/limits.h"
#include "server/endpoints/member_path.h"
#include "server/fabric/measurements.h"
#include "server/fabric/port_pairs.h"

namespace rdmad::fabric {
namespace {

using endpoints::ProbeEndpoint;

// Probes and answers that are missing once every sender has finished may only be late.
constexpr int kQuietPauses = 12;
constexpr std::chrono::milliseconds kLongestPause{500};

absl::Status BadTask() {
  return absl::InvalidArgumentError(
      "the task of probing is not valid; run the same release of rdmad on all nodes");
}

// An adapter does not say, but follows the label. Soft-RoCE does neither.
uint16_t SourcePortOf(const resources::EntryInfo& entry, const device::Info& device) {
  const bool follows = device.hardware && entry.route && entry.route->protocol == Protocol::kRoceV2;
  return follows ? UdpSourcePort(entry.route->flow_label) : entry.udp_source_port;
}

}  // namespace

absl::StatusOr<v1::ProbeOptions> CompleteOptions(v1::ProbeOptions options) {
  if (options.paths() == 0) options.set_paths(16);
  if (options.count() == 0) options.set_count(4);
  if (options.size() == 0) options.set_size(64);
  if (options.timeout_seconds() == 0) options.set_timeout_seconds(5);
  RDMAD_RETURN_IF_ERROR(CheckRange("paths", options.paths(), probe::kMaxSweepPaths));
  RDMAD_RETURN_IF_ERROR(CheckRange("count", options.count(), kMaxProbeCount));
  RDMAD_RETURN_IF_ERROR(CheckRange("traffic class", options.traffic_class(), UINT8_MAX));
  if (const auto problem = probe::CheckSize(options.size(), 4096)) {
    return absl::InvalidArgumentError(*problem);
  }
  if (!(options.timeout_seconds() > 0 && options.timeout_seconds() <= 60)) {
    return absl::InvalidArgumentError(absl::StrCat("a timeout of ", options.timeout_seconds(),
                                                   " s is out of range; give up to 60"));
  }
  return options;
}

absl::StatusOr<v1::ProbeAnswer> Participant::Do(const v1::ProbeTask& task,
                                                const std::stop_token& stop) {
  if (task.step() != ++done_) {
    return absl::AbortedError("its daemon restarted, or gave way to other tests; try again");
  }
  if (task.step() == v1::ProbeTask::STEP_OPEN) return Open(task);
  if (task.step() == v1::ProbeTask::STEP_COLLECT) return Collect(stop);
  RDMAD_RETURN_IF_ERROR(task.step() == v1::ProbeTask::STEP_CONNECT ? Connect(task)
                                                                   : Send(task, stop));
  return v1::ProbeAnswer();
}

absl::StatusOr<v1::ProbeAnswer> Participant::Open(const v1::ProbeTask& task) {
  if (task.peers_size() > int{kMaxPeers}) return BadTask();
  messages_ = task.messages();
  RDMAD_ASSIGN_OR_RETURN(const directory::Member self,
                         host_.directory.Resolve(directory::kNodesGroup, host_.directory.node()));
  host_.resources.ports().RefreshPorts();  // The operator may have changed one a moment ago.
  const std::vector<resources::PortReport> reports = host_.resources.ports().ListPorts();
  v1::ProbeAnswer answer;
  for (const PortAddress& published : endpoints::PortsOf(self)) {
    const Gid& gid = published.address.gid;
    v1::ProbeAnswer::Port& port = *answer.add_ports();
    port.set_gid(BytesOf(gid));
    port.set_name(ToIpString(gid));
    const auto report = std::find_if(reports.begin(), reports.end(), [&](const auto& each) {
      const std::vector<GidEntry>& gids = each.state.gids.entries;
      return std::any_of(gids.begin(), gids.end(),
                         [&](const GidEntry& entry) { return entry.gid == gid; });
    });
    if (report == reports.end()) {
      port.set_problem("no port has that address now; bring it back, or restart the daemon");
      continue;
    }
    port.set_name(resources::PortName(report->info));
    port.set_device_kind(report->info.kind);
    port.set_hardware(report->info.hardware);
    port.set_rail(report->rail);
    port.set_mtu(report->state.mtu);
    port.set_problem(std::string(OpenPort(*report, gid, task.options().traffic_class()).message()));
    if (!port.problem().empty()) continue;
    const Address& address = ports_.at(port.gid()).endpoint->info().queue_pair.address;
    port.set_qpn(address.qpn);
    port.set_incarnation(address.incarnation);
  }
  for (const std::string& name : task.peers()) {
    const auto peer = host_.directory.Resolve(directory::kNodesGroup, name);
    if (absl::IsNotFound(peer.status())) continue;  // It has just left, and so will not answer.
    RDMAD_RETURN_IF_ERROR(peer.status());
    peers_[name] = endpoints::PortsOf(*peer);
    Pair(*peer, answer);
  }
  return answer;
}

absl::Status Participant::OpenPort(const resources::PortReport& report, const Gid& gid,
                                   uint32_t traffic_class) {
  if (messages_ && traffic_class != 0) {
    return absl::InvalidArgumentError(
        "a port has no UD, and messages have the daemon's traffic class; leave that out");
  }
  RDMAD_ASSIGN_OR_RETURN(const resources::Path path, host_.resources.ports().SelectPath(
                                                         resources::PortName(report.info), {}, {}));
  probe::Layout layout = probe::ResponderLayout(false, path.device.kind, path.address.mtu);
  layout.receive_depth = 8 * kBurstOfPort;
  layout.signal_all = true;
  layout.messages = messages_;
  RDMAD_ASSIGN_OR_RETURN(auto endpoint,
                         ProbeEndpoint::Open(host_.resources, host_.endpoints, path, layout, false,
                                             {.traffic_class = traffic_class}));
  auto sweeper = std::make_unique<probe::Sweeper>(endpoint->MakeStation());
  const auto [port, is_new] =
      ports_.try_emplace(BytesOf(gid), Port{report, std::move(sweeper), std::move(endpoint)});
  if (!is_new) return absl::AlreadyExistsError("another port has its GID; give each an address");
  port->second.endpoint->Start([&client = *port->second.sweeper] {
    return client.Poll() ? engine::Activity::kWorked : engine::Activity::kIdle;
  });
  return absl::OkStatus();
}

void Participant::Pair(const directory::Member& peer, v1::ProbeAnswer& answer) const {
  if (!peer.problem.empty()) {
    v1::ProbeAnswer::Pair& pair = *answer.add_pairs();
    pair.set_peer(peer.name);
    pair.set_problem(peer.problem);
    return;
  }
  const std::vector<PortAddress>& remote = peers_.at(peer.name);
  std::vector<std::string> gids;
  std::vector<LocalPort> local;
  for (const auto& [gid, port] : ports_) {
    gids.push_back(gid);
    local.push_back({&port.report.state.gids, port.report.netdev, port.report.rail});
  }
  for (const Pairing& pairing : PairEachPort(local, remote)) {
    v1::ProbeAnswer::Pair& pair = *answer.add_pairs();
    pair.set_gid(gids[pairing.local]);
    pair.set_peer(peer.name);
    pair.set_peer_gid(BytesOf(remote[pairing.remote].address.gid));
  }
}

absl::Status Participant::Connect(const v1::ProbeTask& task) {
  RDMAD_ASSIGN_OR_RETURN(const v1::ProbeOptions options, CompleteOptions(task.options()));
  if (task.links_size() * options.paths() > kMaxPathsOfNode) return BadTask();
  for (const v1::ProbeTask::Link& link : task.links()) {
    RDMAD_RETURN_IF_ERROR(AddLink(link, options));
  }
  for (auto& entry : ports_) {
    Port& port = entry.second;
    port.plan.run = static_cast<uint16_t>(task.run());
    port.plan.count = options.count();
    port.plan.small_size = options.size();
    port.endpoint->Call([&] { port.sweeper->Begin(port.plan); });
  }
  overflows_before_ = SocketOverflows();
  return absl::OkStatus();
}

absl::Status Participant::AddLink(const v1::ProbeTask::Link& link,
                                  const v1::ProbeOptions& options) {
  const auto own = ports_.find(link.gid());
  if (own == ports_.end()) return BadTask();
  Port& port = own->second;
  if (port.plan.links.size() == probe::kMaxSweepLinks || link.full_size() < options.size() ||
      link.full_size() > port.endpoint->info().queue_pair.address.mtu) {
    return BadTask();
  }
  const std::vector<PortAddress>& remote = peers_[link.peer()];
  const auto found = std::find_if(remote.begin(), remote.end(), [&](const PortAddress& each) {
    return BytesOf(each.address.gid) == link.peer_gid();
  });
  if (found == remote.end()) {
    return absl::AbortedError(
        absl::StrCat("it does not see that port of ", Quote(link.peer()), "; try again"));
  }
  const LocalPort local{&port.report.state.gids, port.report.netdev};
  RDMAD_ASSIGN_OR_RETURN(const Pairing pairing, PairPorts({&local, 1}, {&*found, 1}));
  std::vector<resources::NewEntry> entries(options.paths(), {.address = pairing.address});
  for (size_t path = 0; path < entries.size(); ++path) {
    entries[path].address.qpn = link.peer_qpn();
    entries[path].address.mtu = link.full_size();
    entries[path].flow_label = FlowLabelOfPath(path);
    if (!messages_) continue;
    entries[path].address.qkey = kTransportQkey;
    entries[path].address.incarnation = link.peer_incarnation();
  }
  RDMAD_ASSIGN_OR_RETURN(
      const auto results,
      host_.resources.addresses().Insert(ProbeEndpoint::kCaller, port.endpoint->vector(), entries));
  probe::SweepPlan::Link planned{.peer_slot = link.peer_slot(), .full_size = link.full_size()};
  for (const auto& result : results) {
    RDMAD_RETURN_IF_ERROR(result.status());
    planned.peers.push_back(result->id);
  }
  links_.push_back({&port, port.plan.links.size()});
  port.plan.links.push_back(std::move(planned));
  return absl::OkStatus();
}

// It never hurries to make up for a delay, which would give the receivers a burst.
absl::Status Participant::Send(const v1::ProbeTask& task, const std::stop_token& stop) {
  const auto pause =
      std::clamp(std::chrono::milliseconds(task.pause_ms()), kShortestPause, kLongestPause);
  while (!stop.stop_requested()) {
    const auto next = std::chrono::steady_clock::now() + pause;
    bool finished = true;
    for (auto& entry : ports_) {
      Port& port = entry.second;
      if (port.plan.links.empty()) continue;
      const uint32_t most = kBurstOfPort / port.plan.links.size();
      port.endpoint->Call([&] {
        finished &= port.sweeper->sent_all();
        port.sweeper->Allow(std::max(std::min(task.burst(), most), 1U));
      });
    }
    if (finished) return absl::OkStatus();
    std::this_thread::sleep_until(next);
  }
  return absl::CancelledError("the test was cancelled");
}

void Participant::AwaitStragglers(const std::stop_token& stop) {
  uint64_t last = 0;
  for (int quiet = 0; quiet < kQuietPauses && !stop.stop_requested(); ++quiet) {
    uint64_t missing = 0;
    for (auto& entry : ports_) {
      entry.second.endpoint->Call([&] { missing += entry.second.sweeper->missing(); });
    }
    if (missing == 0) return;
    if (std::exchange(last, missing) != missing) quiet = 0;
    std::this_thread::sleep_for(kShortestPause);
  }
}

absl::StatusOr<v1::ProbeAnswer> Participant::Collect(const std::stop_token& stop) {
  AwaitStragglers(stop);
  for (auto& [gid, port] : ports_) port.endpoint->Stop();
  const bool overflowed = SocketOverflows() != overflows_before_;
  v1::ProbeAnswer answer;
  for (const auto& [port, slot] : links_) {
    const probe::Sweeper::Outcome outcome = port->sweeper->OutcomeOf(slot);
    v1::ProbeAnswer::Link& link = *answer.add_links();
    link.mutable_arrived()->Add(outcome.arrived.begin(), outcome.arrived.end());
    link.mutable_rtt_ns()->Add(outcome.round_trip_ns.begin(), outcome.round_trip_ns.end());
    link.set_overrun(overflowed || port->sweeper->fell_behind());
    const std::vector<uint64_t>& ids = port->plan.links[slot].peers;
    const std::vector<resources::EntryKey> keys(ids.begin(), ids.end());
    RDMAD_ASSIGN_OR_RETURN(
        const auto entries,
        host_.resources.addresses().Lookup(ProbeEndpoint::kCaller, port->endpoint->vector(), keys));
    for (const auto& entry : entries) {
      RDMAD_RETURN_IF_ERROR(entry.status());
      link.add_udp_source_ports(SourcePortOf(*entry, port->report.info));
      if (outcome.failure && outcome.failure->peer == entry->id) {
        link.set_problem(endpoints::WhyNotSent(*outcome.failure, *entry, port->report.info));
      }
    }
  }
  return answer;
}

uint64_t Participant::SocketOverflows() const {
  uint64_t sum = 0;
  for (const Counters* counters : host_.resources.engine_counters()) {
    sum += counters->Get(Counter::kDropSocketOverflow);
  }
  return sum;
}

}  // namespace rdmad::fabric
