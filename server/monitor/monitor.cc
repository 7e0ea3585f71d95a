#include "server/monitor/monitor.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/monitor/node_events.h"

namespace rdmad::monitor {
namespace {

// RoCE lists a GID once for each protocol; that is one address.
std::map<std::string, std::string> InterfacesByGid(const resources::PortReport& port) {
  std::map<std::string, std::string> gids;
  for (const GidEntry& entry : port.state.gids.entries) {
    if (!entry.gid.IsZero()) gids[ToIpString(entry.gid)] = entry.netdev;
  }
  return gids;
}

std::pair<const char*, const char*> WordsFor(resources::PeerEvent::Kind kind) {
  using Kind = resources::PeerEvent::Kind;
  if (kind == Kind::kTimedOut) return {"timed_out", "it does not answer messages"};
  if (kind == Kind::kUnreachable) return {"unreachable", "no path leads to it"};
  if (kind == Kind::kExpired) return {"lapsed", "its daemon died or is cut off"};
  return {"restarted", "a new endpoint has its name"};
}

}  // namespace

Monitor::Monitor(resources::Resources& resources, directory::Directory& directory,
                 CertificateSource certificate)
    : resources_(resources), directory_(directory), certificate_source_(std::move(certificate)) {
  Poll();
  resources_.addresses().OnPeerEvent(
      [this](const resources::PeerEvent& peer) { OnPeerEvent(peer); });
}

Monitor::~Monitor() { resources_.addresses().OnPeerEvent(nullptr); }

void Monitor::Poll() {
  const std::lock_guard lock(mutex_);
  const std::vector<resources::PortReport> ports = resources_.ports().ListPorts();
  for (size_t i = 0; i < ports.size(); ++i) {
    const resources::PortReport& port = ports[i];
    if (i < ports_.size()) {
      ComparePort(ports_[i], port);
      continue;
    }
    ports_.push_back({port});
    events_.Add({EventKind::kPort, resources::PortName(port.info),
                 port.problem.ok() ? "up" : "down", std::string(port.problem.message())});
  }

  const absl::Status health = directory_.health();
  if (std::exchange(directory_up_, health.ok()) != health.ok()) {
    events_.Add(
        {EventKind::kDirectory, "", health.ok() ? "up" : "down", std::string(health.message())});
  }

  const std::optional<Certificate> now = certificate();
  if (now && certificate_) CompareCertificate(*certificate_, *now);
  certificate_ = now;
}

void Monitor::ComparePort(PortHistory& before, const resources::PortReport& now) {
  const std::string name = resources::PortName(now.info);
  if (before.problem.ok() != now.problem.ok()) {
    if (!now.problem.ok()) ++before.flaps;
    events_.Add({EventKind::kPort, name, now.problem.ok() ? "up" : "down",
                 std::string(now.problem.message())});
  }
  if (before.state.mtu != now.state.mtu) {
    events_.Add({EventKind::kMtu, name, "changed",
                 absl::StrCat("from ", before.state.mtu, " to ", now.state.mtu)});
  }
  const auto log_missing = [&](const auto& from, const auto& in, const char* change) {
    for (const auto& [gid, netdev] : from) {
      if (in.contains(gid)) continue;
      events_.Add({EventKind::kGid, name, change,
                   netdev.empty() ? gid : absl::StrCat(gid, " on ", netdev)});
    }
  };
  const auto old_gids = InterfacesByGid(before);
  const auto new_gids = InterfacesByGid(now);
  log_missing(old_gids, new_gids, "removed");
  log_missing(new_gids, old_gids, "added");
  static_cast<resources::PortReport&>(before) = now;
}

void Monitor::CompareCertificate(const Certificate& before, const Certificate& now) {
  if (before.expires != now.expires) {
    events_.Add(
        {EventKind::kCertificate, "", "replaced",
         absl::FormatTime("it expires at %Y-%m-%dT%H:%M:%SZ", now.expires, absl::UTCTimeZone())});
  }
  if (before.problem != now.problem) {
    events_.Add(
        {EventKind::kCertificate, "", now.problem.empty() ? "usable" : "unusable", now.problem});
  }
}

void Monitor::OnPeerEvent(const resources::PeerEvent& peer) {
  if (const auto now = os::Clock::now(); now >= forget_peers_at_) {
    recent_peers_.clear();
    forget_peers_at_ = now + std::chrono::seconds(1);
  }
  const std::string where = ToIpString(peer.address.gid);
  // The name of an entry that was inserted by hand is its owner's business.
  const std::string subject = peer.group.empty() ? where : peer.group + "/" + peer.name;
  const auto [change, detail] = WordsFor(peer.kind);
  if (!recent_peers_.insert(absl::StrCat(change, " ", subject, " ", peer.owner)).second) return;
  events_.Add({EventKind::kPeer, subject, change, absl::StrCat(detail, "; last at ", where),
               peer.group, peer.owner});
}

void Monitor::OnProbeLoss(const std::string& node, const std::string& detail) {
  events_.Add({EventKind::kPeer, absl::StrCat(directory::kNodesGroup, "/", node), "probes_lost",
               detail, directory::kNodesGroup});
}

std::shared_ptr<NodeEvents> Monitor::FollowNodes() {
  const std::lock_guard lock(nodes_mutex_);
  std::shared_ptr<NodeEvents> nodes = nodes_.lock();
  if (nodes == nullptr) nodes_ = nodes = std::make_shared<NodeEvents>(directory_, events_);
  return nodes;
}

std::vector<PortHistory> Monitor::ports() const {
  const std::lock_guard lock(mutex_);
  return ports_;
}

std::map<std::string, uint64_t> ByReason(const std::map<std::string, uint64_t>& counters,
                                         const std::string& prefix) {
  std::map<std::string, uint64_t> reasons;
  for (const auto& [name, count] : counters) {
    if (name.starts_with(prefix)) reasons[name.substr(prefix.size())] = count;
  }
  return reasons;
}

}  // namespace rdmad::monitor
