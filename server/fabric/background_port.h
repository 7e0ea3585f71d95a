#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "dataplane/probe/pinger.h"
#include "server/endpoints/probe_endpoint.h"

namespace rdmad::fabric {

// Hears of a node to which probes are lost, with the circumstances in words.
using OnProbeLoss = std::function<void(const std::string& node, const std::string& detail)>;

// One port's part in background probing. One thread at a time, which may block.
class BackgroundPort {
 public:
  using Responders = std::map<std::string, Address>;  // By node.

  // `totals` must outlive it.
  static absl::StatusOr<std::unique_ptr<BackgroundPort>> Open(resources::Resources& resources,
                                                              endpoints::Endpoints& endpoints,
                                                              const resources::Path& path,
                                                              probe::PingTotals& totals);
  ~BackgroundPort();

  // The port's, when it was opened.
  const Address& address() const { return address_; }

  // True if losses wait for Follow.
  bool NextRound();

  // `responders` must have been read from the directory since the last round. A daemon leaves there
  // before it stops answering, so only the losses to responders that are still listed are counted.
  absl::Status Follow(const Responders& responders, const OnProbeLoss& on_loss);

 private:
  struct Link {
    Address responder;
    uint16_t id = 0;
    std::vector<resources::EntryKey> entries;
    std::chrono::steady_clock::time_point next_report;
  };

  BackgroundPort(resources::Resources& resources, const resources::Path& path,
                 std::unique_ptr<endpoints::ProbeEndpoint> endpoint, probe::PingTotals& totals);

  absl::Status AddLink(const std::string& node, const Address& responder);
  void RemoveEntries(const Link& link);
  void CountLosses(const std::string& node, Link& link, const OnProbeLoss& on_loss);

  resources::Resources& resources_;
  const std::string name_;
  const Address address_;
  const std::unique_ptr<endpoints::ProbeEndpoint> endpoint_;
  probe::Pinger pinger_;  // Its engine's.
  probe::PingTotals& totals_;
  std::map<std::string, Link> links_;  // By node.
};

}  // namespace rdmad::fabric
