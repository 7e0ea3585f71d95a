#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/directory/directory.h"
#include "server/monitor/event_log.h"
#include "server/objects/resources.h"

namespace rdmad::monitor {

class NodeEvents;

struct Certificate {
  absl::Time expires;
  std::string problem;
};

struct PortHistory : resources::PortReport {
  uint64_t flaps = 0;  // Times that it stopped being usable.
};

// Turns the changes in and around a daemon into events. Safe from any thread.
class Monitor {
 public:
  // Gives nothing if the daemon has no certificate.
  using CertificateSource = std::function<std::optional<Certificate>()>;

  Monitor(resources::Resources& resources, directory::Directory& directory,
          CertificateSource certificate);
  ~Monitor();

  // Compares the ports, the directory and the certificate with the last look. Call it after each
  // Resources::RefreshPorts.
  void Poll();

  // Nodes are logged only while one of these is held: were every daemon to watch them always, a
  // cluster's start would cost the directory the square of its size.
  std::shared_ptr<NodeEvents> FollowNodes();

  void OnProbeLoss(const std::string& node, const std::string& detail);

  EventLog& events() { return events_; }
  // As of the last Poll.
  std::vector<PortHistory> ports() const;

  resources::Resources& resources() const { return resources_; }
  directory::Directory& directory() const { return directory_; }
  std::optional<Certificate> certificate() const { return certificate_source_(); }

 private:
  void ComparePort(PortHistory& before, const resources::PortReport& now);
  void CompareCertificate(const Certificate& before, const Certificate& now);
  void OnPeerEvent(const resources::PeerEvent& peer);

  resources::Resources& resources_;
  directory::Directory& directory_;
  const CertificateSource certificate_source_;
  EventLog events_;

  mutable std::mutex mutex_;
  std::vector<PortHistory> ports_;
  bool directory_up_ = true;
  std::optional<Certificate> certificate_;

  std::mutex nodes_mutex_;
  std::weak_ptr<NodeEvents> nodes_;

  // Control thread only. Every vector that has a peer reports it.
  std::set<std::string> recent_peers_;
  os::Clock::time_point forget_peers_at_;
};

// The counters whose names start with `prefix`, by the rest of their names.
std::map<std::string, uint64_t> ByReason(const std::map<std::string, uint64_t>& counters,
                                         const std::string& prefix);

}  // namespace rdmad::monitor
