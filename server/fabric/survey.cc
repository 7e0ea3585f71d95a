#include "server/fabric/survey.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "dataplane/probe/limits.h"
#include "server/fabric/participant.h"

namespace rdmad::fabric {
namespace {

using std::chrono::milliseconds;
using Task = v1::ProbeTask;

// A node that has answered once is alive, and is given time.
constexpr std::chrono::seconds kStepTime{20};
constexpr std::chrono::seconds kLongestSending{120};

using PortId = std::pair<std::string, std::string>;  // The node, and the GID's bytes.
using LinkId = std::pair<uint32_t, uint32_t>;        // From and to.

// What lasts from one attempt to the next.
struct Findings {
  Measurements measurements;
  std::map<PortId, uint32_t> port_numbers;
};

// The four steps, once.
class Attempt {
 public:
  Attempt(peer_rpc::PeerRpc& peers, const SurveyPlan& plan, milliseconds pause,
          const std::function<bool()>& cancelled, Findings& findings)
      : peers_(peers),
        plan_(plan),
        pause_(pause),
        cancelled_(cancelled),
        found_(findings.measurements),
        numbers_(findings.port_numbers) {}

  absl::StatusOr<std::map<LinkId, MeasuredLink>> Run() {
    RDMAD_RETURN_IF_ERROR(Open());
    const absl::StatusOr<milliseconds> sending = Connect();
    RDMAD_RETURN_IF_ERROR(sending.status());
    RDMAD_RETURN_IF_ERROR(Step(Task::STEP_SEND, kStepTime + *sending * 2));
    RDMAD_RETURN_IF_ERROR(Step(Task::STEP_COLLECT, kStepTime));
    return Combine();
  }

 private:
  struct Node {
    Task task;
    v1::ProbeAnswer answer;
    std::vector<LinkId> links;  // In the order of the task's.
  };
  struct OpenPort {
    std::string gid;
    uint32_t qpn = 0;
    uint64_t incarnation = 0;
    uint32_t links = 0;
  };

  // Nodes that fail drop out.
  absl::Status Step(Task::Step step, milliseconds timeout) {
    std::map<std::string, std::string> tasks;
    for (auto& [name, node] : nodes_) {
      node.task.set_run(run_);
      node.task.set_step(step);
      *node.task.mutable_options() = plan_.options;
      tasks[name] = std::exchange(node.task, {}).SerializeAsString();
    }
    RDMAD_ASSIGN_OR_RETURN(const auto answers,
                           peers_.Ask(kProbeMethod, tasks, timeout, cancelled_));
    for (const auto& [name, answer] : answers) {
      if (answer.ok() && nodes_.at(name).answer.ParseFromString(*answer)) continue;
      found_.absent[name] = answer.ok() ? "its answer cannot be read; upgrade its daemon"
                                        : std::string(answer.status().message());
      nodes_.erase(name);
    }
    return absl::OkStatus();
  }

  absl::Status Open() {
    for (const auto& [a, b] : plan_.pairs) {
      nodes_[a].task.add_peers(b);
      if (a != b) nodes_[b].task.add_peers(a);
    }
    for (auto& [name, node] : nodes_) node.task.set_messages(plan_.messages);
    const std::chrono::duration<double> timeout(plan_.options.timeout_seconds());
    RDMAD_RETURN_IF_ERROR(Step(Task::STEP_OPEN, std::chrono::ceil<milliseconds>(timeout)));
    for (const auto& [name, node] : nodes_) {
      for (const v1::ProbeAnswer::Port& port : node.answer.ports()) AddPort(name, port);
    }
    if (plan_.only_ports) {
      if (open_.size() == 2) AddLinks(open_.begin()->first, open_.rbegin()->first);
      if (open_.size() == 1 && plan_.pairs.begin()->first == plan_.pairs.begin()->second) {
        AddLinks(open_.begin()->first, open_.begin()->first);
      }
      return absl::OkStatus();
    }
    for (const auto& [name, node] : nodes_) {
      for (const v1::ProbeAnswer::Pair& pair : node.answer.pairs()) AddPair(name, pair);
    }
    return absl::OkStatus();
  }

  void AddPort(const std::string& node, const v1::ProbeAnswer::Port& port) {
    Gid gid;
    if (port.gid().size() != gid.bytes.size()) return;
    std::copy(port.gid().begin(), port.gid().end(), gid.bytes.begin());
    if (const auto& only = plan_.only_ports) {
      const auto& [first, second] = *plan_.pairs.begin();
      const bool wanted =
          (node == first && port.name() == only->first) || (node == second && gid == only->second);
      if (!wanted) return;
    }
    const auto [entry, is_new] = numbers_.try_emplace({node, port.gid()}, found_.ports.size());
    if (is_new) found_.ports.emplace_back();
    found_.ports[entry->second] = {
        node,        port.name(), ToIpString(gid), port.device_kind(), port.hardware(),
        port.rail(), port.mtu(),  port.problem()};
    if (port.problem().empty()) open_[entry->second] = {port.gid(), port.qpn(), port.incarnation()};
  }

  void AddPair(const std::string& node, const v1::ProbeAnswer::Pair& pair) {
    if (!plan_.pairs.contains({node, pair.peer()}) && !plan_.pairs.contains({pair.peer(), node})) {
      return;
    }
    if (!pair.problem().empty()) found_.absent[pair.peer()] = pair.problem();
    const auto a = numbers_.find({node, pair.gid()});
    const auto b = numbers_.find({pair.peer(), pair.peer_gid()});
    if (a == numbers_.end() || b == numbers_.end()) return;
    if (open_.contains(a->second) && open_.contains(b->second)) AddLinks(a->second, b->second);
  }

  void AddLinks(uint32_t a, uint32_t b) {
    slots_[{a, b}];
    slots_[{b, a}];
  }

  uint32_t FullSize(const LinkId& link) const {
    return std::min(found_.ports[link.first].mtu, found_.ports[link.second].mtu);
  }

  // Gives the time that sending will take.
  absl::StatusOr<milliseconds> Connect() {
    std::erase_if(slots_, [this](const auto& entry) {
      return found_.absent.contains(found_.ports[entry.first.first].node) ||
             found_.absent.contains(found_.ports[entry.first.second].node);
    });
    uint32_t most_links = 1;
    for (auto& [link, slot] : slots_) {
      slot = open_.at(link.first).links++;
      most_links = std::max(most_links, slot + 1);
    }
    const uint32_t paths = plan_.options.paths();
    const uint32_t burst = std::clamp(kBurstOfPort / most_links, 1U, paths);
    const uint32_t bursts = paths * (1 + 2 * plan_.options.count()) / burst + 1;
    absl::Status refusal = PlanLinks();
    if (most_links > probe::kMaxSweepLinks || kShortestPause * bursts > kLongestSending) {
      refusal = absl::InvalidArgumentError(
          absl::StrCat("that many probes would take over ", kLongestSending.count(),
                       " s, or too many links; lower the count, the paths or the peers"));
    }
    if (!refusal.ok()) {
      // A step out of turn makes the nodes close what they have opened.
      for (auto& [name, node] : nodes_) node.task.Clear();
      Step(Task::STEP_UNSPECIFIED, kStepTime).IgnoreError();
      return refusal;
    }
    RDMAD_RETURN_IF_ERROR(Step(Task::STEP_CONNECT, kStepTime));
    for (auto& [name, node] : nodes_) {
      node.task.set_burst(burst);
      node.task.set_pause_ms(pause_.count());
    }
    return pause_ * bursts;
  }

  absl::Status PlanLinks() {
    for (const auto& [id, slot] : slots_) {
      const auto [from, to] = id;
      if (const auto problem = probe::CheckSize(plan_.options.size(), FullSize(id))) {
        return absl::InvalidArgumentError(*problem);
      }
      Node& node = nodes_.at(found_.ports[from].node);
      node.links.push_back(id);
      if (node.links.size() * plan_.options.paths() > kMaxPathsOfNode) {
        return absl::InvalidArgumentError(
            absl::StrCat("node ", Quote(found_.ports[from].node), " would probe more than ",
                         kMaxPathsOfNode, " paths in all; lower the paths or the peers"));
      }
      Task::Link& link = *node.task.add_links();
      link.set_gid(open_.at(from).gid);
      link.set_peer(found_.ports[to].node);
      link.set_peer_gid(open_.at(to).gid);
      link.set_peer_qpn(open_.at(to).qpn);
      link.set_peer_incarnation(open_.at(to).incarnation);
      link.set_peer_slot(slots_.at({to, from}));
      link.set_full_size(FullSize(id));
    }
    return absl::OkStatus();
  }

  // A link's sender has its times, and the sender of the opposite link has its counts.
  std::map<LinkId, MeasuredLink> Combine() {
    const int paths = static_cast<int>(plan_.options.paths());
    const auto complete = [&](const v1::ProbeAnswer::Link& link) {
      return link.udp_source_ports_size() == paths && link.arrived_size() == 2 * paths &&
             link.rtt_ns_size() == 2 * paths;
    };
    std::map<LinkId, const v1::ProbeAnswer::Link*> reports;
    for (const auto& [name, node] : nodes_) {
      const auto& links = node.answer.links();
      if (std::ssize(node.links) != links.size() ||
          !std::all_of(links.begin(), links.end(), complete)) {
        found_.absent[name] = "its answer is incomplete; upgrade its daemon";
        continue;
      }
      for (int i = 0; i < links.size(); ++i) reports[node.links[i]] = &links[i];
    }
    const uint32_t count = plan_.options.count();
    std::map<LinkId, MeasuredLink> links;
    for (const auto& [id, sender] : reports) {
      const auto opposite = reports.find({id.second, id.first});
      if (opposite == reports.end()) continue;
      const v1::ProbeAnswer::Link& receiver = *opposite->second;
      MeasuredLink& link = links[id] = {.from = id.first,
                                        .to = id.second,
                                        .full_size = FullSize(id),
                                        .overrun = receiver.overrun(),
                                        .problem = sender->problem()};
      for (int path = 0; path < paths; ++path) {
        link.paths.push_back({static_cast<uint16_t>(sender->udp_source_ports(path)),
                              count - std::min(count, receiver.arrived(2 * path)),
                              count - std::min(count, receiver.arrived(2 * path + 1)),
                              sender->rtt_ns(2 * path), sender->rtt_ns(2 * path + 1)});
      }
    }
    return links;
  }

  peer_rpc::PeerRpc& peers_;
  const SurveyPlan& plan_;
  const milliseconds pause_;
  const std::function<bool()>& cancelled_;
  Measurements& found_;
  std::map<PortId, uint32_t>& numbers_;
  const uint64_t run_ = NewIncarnation();
  std::map<std::string, Node> nodes_;
  std::map<uint32_t, OpenPort> open_;
  std::map<LinkId, uint32_t> slots_;  // A link's place among those of its sender's port.
};

bool InDoubt(const MeasuredLink& link) { return link.overrun && link.lost() != 0; }

}  // namespace

absl::StatusOr<Measurements> Survey(peer_rpc::PeerRpc& peers, const SurveyPlan& plan,
                                    const std::function<bool()>& cancelled) {
  Findings findings{{.count = plan.options.count()}};
  Measurements& found = findings.measurements;
  std::map<LinkId, MeasuredLink> links;
  SurveyPlan remaining = plan;
  // Links whose receiver fell behind are measured again, more slowly.
  for (const int slowness : {1, 2, 4}) {
    Attempt attempt(peers, remaining, kShortestPause * slowness, cancelled, findings);
    RDMAD_ASSIGN_OR_RETURN(auto measured, attempt.Run());
    std::erase_if(links, [&](const auto& entry) {
      return InDoubt(entry.second) && measured.contains(entry.first);
    });
    links.merge(measured);
    remaining.pairs.clear();
    for (const auto& [id, link] : links) {
      std::pair pair(found.ports[link.from].node, found.ports[link.to].node);
      if (!InDoubt(link) || found.absent.contains(pair.first) ||
          found.absent.contains(pair.second)) {
        continue;
      }
      if (!plan.pairs.contains(pair)) std::swap(pair.first, pair.second);
      remaining.pairs.insert(std::move(pair));
    }
    if (remaining.pairs.empty()) break;
  }
  for (auto& [id, link] : links) found.links.push_back(std::move(link));
  return std::move(found);
}

}  // namespace rdmad::fabric
